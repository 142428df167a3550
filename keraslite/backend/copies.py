"""Refusing an edit of a list that a property has just made, since it would change nothing.

`model.layers.pop()` edits a copy that nobody keeps. `layers = model.layers; layers.pop()` edits a
list of the user's own, and must work. Both get a plain list, so only the caller's code tells them
apart.
"""

import dis
import functools
import inspect
from collections.abc import Callable
from types import CodeType, FrameType
from typing import TypeVar

from keraslite.backend import bytecode

Owner = TypeVar("Owner")
T = TypeVar("T")

_EDITING_METHODS = frozenset({
    "append", "extend", "insert", "pop", "remove", "clear", "sort", "reverse", "__setitem__",
    "__delitem__", "__iadd__", "__imul__", "setdefault", "update",
})  # fmt: skip
# Instructions that edit a list, with the number of values that then lie above it on the stack.
_EDITING_STEPS = {("STORE_SUBSCR", 1), ("DELETE_SUBSCR", 1), ("STORE_SLICE", 2)}

_OF_WEIGHTS = (
    "Create a weight with `add_weight`, change one with `assign` or `set_weights`, and freeze one "
    "by setting `trainable`."
)
_OF_GRAPHS = "Make another model, as with `Model(model.inputs, model.layers[-2].output)`."
_OF_METRICS = "Give a metric to `compile`, or keep it in an attribute of a layer."
_REMEDIES = {
    "layers": f"A Sequential model has `add` and `pop`. For other changes: {_OF_GRAPHS}",
    "losses": "Call `add_loss` within a layer's `call`.",
    "weights": _OF_WEIGHTS,
    "variables": _OF_WEIGHTS,
    "metrics": _OF_METRICS,
    "metrics_names": _OF_METRICS,
}


def copied(getter: Callable[[Owner], T]) -> Callable[[Owner], T]:
    """For the getter of a property that makes a new list each time."""

    @functools.wraps(getter)
    def get(owner: Owner) -> T:
        refuse_edit(getter.__name__, inspect.currentframe())
        return getter(owner)

    return get


def refuse_edit(name: str, getter: FrameType | None) -> None:
    """Raise if the caller of `getter` is about to edit the list `name`, and then to drop it."""
    caller = getter and getter.f_back
    if caller is None or caller.f_globals.get("__name__", "").startswith("keraslite."):
        return
    if _edits_result(caller.f_code, caller.f_lasti):
        remedy = _REMEDIES.get(name) or _REMEDIES.get(name.rpartition("_")[2], _OF_GRAPHS)
        raise TypeError(
            f"`{name}` is a new list each time that it is read, so this edit would change "
            f"nothing. {remedy}"
        )


def edits_attribute(code: CodeType, name: str) -> bool:
    """Whether `code` edits the list or dict in an attribute `name`, as `x.name[key] = y` does."""
    return any(
        step.opname in bytecode.ATTRIBUTE_LOADS
        and step.argval == name
        and _edits_result(code, step.offset)
        for step in bytecode.instructions(code)
    )


@functools.lru_cache(maxsize=1024)
def _edits_result(code: CodeType, offset: int) -> bool:
    steps = bytecode.instructions(code)
    position = max(i for i, step in enumerate(steps) if step.offset <= offset)
    # Any other call that reads the property, such as `sorted` with a key, returns another value.
    is_getattr = "CALL" in steps[position].opname and "getattr" in code.co_names
    if not (is_getattr or steps[position].opname in bytecode.ATTRIBUTE_LOADS):
        return False
    position += steps[position].opname == "PRECALL"
    if (following := steps[position + 1]).opname in bytecode.ATTRIBUTE_LOADS:
        return following.argval in _EDITING_METHODS
    return any(_edits(step, above) for step, above in bytecode.while_on_stack(steps, position))


def _edits(step: dis.Instruction, above: int) -> bool:
    # `x[i] += y` starts by copying the list and the index.
    return (step.opname, above) in _EDITING_STEPS or (step.opname, step.arg, above) == (
        "COPY",
        2,
        1,
    )
