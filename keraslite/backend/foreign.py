"""Running inside a transform of the backend's own library, such as a user's `jax.grad`.

Such a transform knows nothing of frames, and wants its own arrays back. So a call that it traces
runs in a frame of its own, and returns bare arrays in place of Tensors.
"""

import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from keraslite.backend import selection, tree
from keraslite.backend.checks import ALL_PASSED
from keraslite.backend.contract import Array, is_float
from keraslite.backend.contract.extras import ARRAY_HOLDERS, TRACERS, ArrayHolder, Nested
from keraslite.backend.frames import Frame, Mode, current_frame
from keraslite.backend.interruptions import isolated
from keraslite.backend.selection import active
from keraslite.backend.tensor import HasValue, Tensor, primitive
from keraslite.backend.variables import Variable

ARRAY_HOLDERS.append(ArrayHolder(Tensor, Tensor.on, Tensor))
ARRAY_HOLDERS.append(ArrayHolder(Variable, lambda x, backend: x.read().on(backend), Tensor))

# The mask and the logits of each bare array that was handed out, by its id, for when it comes back.
_attachments: dict[int, tuple[Any, Any]] = {}


def is_tracing() -> bool:
    """Whether the backend is recording even operations on constants, as it does under `jax.jit`."""
    backend = active()
    return bool(TRACERS) and backend.is_traced(backend.negative(np.zeros((), "float32")))


def _is_foreign(leaf: Any) -> bool:
    return hasattr(leaf, "__array_namespace__") and not isinstance(leaf, np.ndarray | np.generic)


def has_tracers(args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """Whether a foreign transform is tracing any of these."""
    if not TRACERS:
        # A backend names its tracers once it is loaded, and this may be the first use of it.
        if selection.is_chosen() or not any(map(_is_foreign, tree.flatten((args, kwargs)))):
            return False
        active()
    if current_frame.get() is not None:
        return False
    kinds = tuple(TRACERS)
    for value in (*args, *kwargs.values()) if kwargs else args:
        if isinstance(value.raw if type(value) is Tensor else value, kinds):
            return True
        if isinstance(value, (list, tuple, dict)) and has_tracers(tuple(tree.flatten(value)), {}):
            return True
    return False


def wrapped(value: Nested) -> Nested:
    """`value` with each array that is being traced as a Tensor."""

    def wrap(leaf: Any) -> Any:
        if not isinstance(leaf, tuple(TRACERS)):
            return leaf
        tensor = Tensor(leaf, active())
        tensor._keras_mask, tensor.logits = _attachments.get(id(leaf), (None, None))
        return tensor

    return tree.map_structure(wrap, value)


def bare(value: Nested, passed: Tensor | None = None) -> Nested:
    """`value` with each tensor as the backend's array. Floats are NaN unless the checks `passed`.

    Traced code cannot raise, and here nobody runs it again eagerly to find the error.
    """

    def unwrap(leaf: Any) -> Array:
        if not isinstance(leaf, HasValue):
            return leaf
        tensor = leaf.value
        array = _checked(tensor, passed).on(active())
        has_attachments = tensor._keras_mask is not None or tensor.logits is not None
        if has_attachments and isinstance(array, tuple(TRACERS)):
            logits = tensor.logits and (*tensor.logits[:2], _checked(tensor.logits[2], passed))
            _attachments[id(array)] = tensor._keras_mask, logits
            weakref.finalize(array, _attachments.pop, id(array), None)
        return array

    return tree.map_structure(unwrap, value)


def _checked(tensor: Tensor, passed: Tensor | None) -> Tensor:
    if passed is None or not is_float(tensor.dtype):
        return tensor
    return primitive("where", passed, tensor, Tensor(np.array(np.nan, tensor.dtype)))


@isolated
def call(fn: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """`fn` of arguments for which `has_tracers` holds."""
    with Frame(Mode.STAGED) as frame:
        args, kwargs = wrapped((args, kwargs))
        result = bare(fn(*args, **kwargs), frame.writes.pop(ALL_PASSED, None))
    if frame.writes:
        raise TypeError(
            f"This call assigns the variables {[x.path for x in frame.writes]}, which cannot be "
            "done inside a transform of JAX's. Use `stateless_call`, `stateless_apply` or "
            "`stateless_update_state`, and return the new values."
        )
    return result
