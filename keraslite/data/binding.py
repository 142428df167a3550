"""Holding a function to the values that its outer names had when a dataset received it.

`tf.data` traces a function at once. So scripts reuse names freely, as in a `filter` for each class
in a loop, where Python alone would give every one of those functions the last class.
"""

import functools
import pickle
from collections.abc import Callable, Sequence
from types import CellType, FunctionType, MethodType
from typing import Any, TypeAlias

from keraslite.data.outer_names import OuterName, outer_names

Copies: TypeAlias = dict[FunctionType, FunctionType]


class _Globals(dict[str, Any]):
    """Some names of a module. The others are looked up in it."""

    def __init__(self, module: dict[str, Any]) -> None:
        super().__init__({name: x for name, x in module.copy().items() if name.startswith("__")})
        self._module = module

    def __missing__(self, name: str) -> Any:
        return self._module[name]


def _functions_in(*values: Any) -> list[FunctionType]:
    """The Python functions among `values`, also within methods and partials."""
    found: list[FunctionType] = []
    for value in values:
        if type(value) is functools.partial:
            found += _functions_in(value.func, *value.args, *value.keywords.values())
        elif type(value) is MethodType:
            found += _functions_in(value.__func__)
        elif type(value) is FunctionType:
            found.append(value)
    return found


def _defaults(function: FunctionType) -> list[Any]:
    return [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]


def _replaced(value: Any, copies: Copies) -> Any:
    """`value`, or the same kind of callable around the copies of its functions."""
    if copies.keys().isdisjoint(_functions_in(value)):
        return value
    if type(value) is functools.partial:
        keywords = {name: _replaced(x, copies) for name, x in value.keywords.items()}
        args = [_replaced(x, copies) for x in value.args]
        return functools.partial(_replaced(value.func, copies), *args, **keywords)
    if type(value) is MethodType:
        return MethodType(_replaced(value.__func__, copies), value.__self__)
    return copies[value]


def _blank_copy(function: FunctionType, held: Sequence[OuterName]) -> FunctionType:
    """A copy with room of its own for the names in `held`. It shares the others."""
    own, code = [x for x in held if x.reader is function], function.__code__
    has_globals = any(x.cell is None for x in own)
    module = _Globals(function.__globals__) if has_globals else function.__globals__
    cells = [CellType() if any(x.cell is y for x in own) else y for y in function.__closure__ or ()]
    copy = FunctionType(code, module, None, None, tuple(cells))
    copy.__dict__ = function.__dict__
    return copy


def _fill(copies: Copies, held: Sequence[OuterName]) -> None:
    for x in held:
        copy, value = copies[x.reader], _replaced(x.value, copies)
        if x.cell is None:
            copy.__globals__[x.name] = value
        else:
            (copy.__closure__ or ())[copy.__code__.co_freevars.index(x.name)].cell_contents = value
    for function, copy in copies.items():
        copy.__defaults__ = tuple(_replaced(x, copies) for x in function.__defaults__ or ())
        keywords = (function.__kwdefaults__ or {}).items()
        copy.__kwdefaults__ = {name: _replaced(x, copies) for name, x in keywords}


class _Bound:
    """Calls the function itself, until the script reassigns a name, and from then on a copy."""

    def __init__(
        self, function: Callable[..., Any], reached: set[FunctionType], names: list[OuterName]
    ) -> None:
        self._function, self._reached, self._names = function, reached, names
        # For each choice of changed names, what to call and the old values that it sees.
        self._versions: dict[tuple[bool, ...], tuple[Callable[..., Any], list[str]]] = {}

    def _version(self) -> tuple[Callable[..., Any], list[str]]:
        changes = tuple([x.has_changed() for x in self._names])
        if changes not in self._versions:
            self._versions[changes] = self._restored(changes)
        return self._versions[changes]

    def __call__(self, *args: Any) -> Any:
        function, old_names = self._version()
        try:
            return function(*args)
        except Exception as error:
            if old_names:
                error.add_note(
                    f"The dataset keeps the values that {old_names} had when it received this "
                    "function. They have since been reassigned."
                )
            raise

    def _restored(self, changes: tuple[bool, ...]) -> tuple[Callable[..., Any], list[str]]:
        """Only the functions that read an old value, and their callers, are copied."""
        pairs = list(zip(self._names, changes, strict=True))
        old = [x for x, has_changed in pairs if has_changed and not x.is_state()]
        current = old + [x for x, has_changed in pairs if not has_changed]
        calls = [(x.reader, callee) for x in current for callee in _functions_in(x.value)]
        calls += [(x, callee) for x in self._reached for callee in _functions_in(*_defaults(x))]
        copied = {x.reader for x in old}
        while callers := {caller for caller, callee in calls if callee in copied} - copied:
            copied |= callers
        held = old + [x for x in current if copied.intersection(_functions_in(x.value))]
        copies = {function: _blank_copy(function, held) for function in copied}
        _fill(copies, held)
        return _replaced(self._function, copies), sorted({x.name for x in old})

    def __repr__(self) -> str:
        return repr(self._function)

    def __deepcopy__(self, _: Any) -> "_Bound":
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        if self._version()[1]:
            raise pickle.PicklingError(f"{self!r} reads a name that has since been reassigned.")
        return bound, (self._function,)


def bound(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, held to the present values of its outer names and those of what it calls."""
    reached: set[FunctionType] = set()
    names: list[OuterName] = []
    pending = _functions_in(function)
    while pending:
        if (found := pending.pop()) not in reached:
            reached.add(found)
            names += (own := list(outer_names(found)))
            pending += _functions_in(*_defaults(found), *(x.value for x in own))
    return _Bound(function, reached, names) if names else function
