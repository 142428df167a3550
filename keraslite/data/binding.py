"""Holding a function to the values that its outer names had when a dataset received it.

`tf.data` traces a function at once. So scripts reuse names freely, as in a `filter` for each class
in a loop, where Python alone would give every one of those functions the last class.
"""

import dis
import functools
import inspect
from collections.abc import Callable, Iterator
from types import CellType, CodeType, FunctionType
from typing import Any, NamedTuple

_UNSET: Any = object()


class _Scope(NamedTuple):
    """A module or a function, with all the code that is written within it."""

    members: set[int]
    globals_read: set[str]
    # What only its own statements assign. A name that an inner function assigns, as `global` or
    # `nonlocal`, is state that must stay shared.
    own_globals: set[str]
    own_cells: set[str]
    shared_globals: set[str]


def _within(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _within(constant)


@functools.lru_cache(128)
def _scope(code: CodeType, _identity: int) -> _Scope:
    """The cache needs the identity, since code that was compiled twice compares equal."""
    scope = _Scope(set(), set(), set(), set(code.co_cellvars), set())
    for member in _within(code):
        scope.members.add(id(member))
        for step in dis.get_instructions(member):
            if step.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
                scope.globals_read.add(step.argval)
            elif step.opname == "STORE_NAME" and member is code:
                scope.own_globals.add(step.argval)
            elif step.opname == "STORE_GLOBAL":
                scope.shared_globals.add(step.argval)
            elif step.opname == "STORE_DEREF" and step.argval in member.co_freevars:
                scope.own_cells.discard(step.argval)
    scope.own_globals.difference_update(scope.shared_globals)
    return scope


def _running_scopes_around(code: CodeType) -> Iterator[_Scope]:
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        if frame.f_code.co_filename == code.co_filename:
            scope = _scope(frame.f_code, id(frame.f_code))
            if id(code) in scope.members:
                yield scope


def _contents(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return _UNSET


class _Globals(dict[str, Any]):
    """Some names of a module. The others are looked up in it."""

    def __init__(self, module: dict[str, Any]) -> None:
        super().__init__({name: x for name, x in module.copy().items() if name.startswith("__")})
        self._module = module

    def __missing__(self, name: str) -> Any:
        return self._module[name]


class Bound:
    """Calls `function`, or a copy that kept its values once the script has reassigned a name.

    The script's functions that it calls by name are held too. Those of libraries are left alone.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        # For each held name, what reads it now, and the value that it had.
        self._held: list[tuple[Callable[[], Any], Any]] = []
        self._copy = self._copied(function, {})

    def __call__(self, *args: Any) -> Any:
        for read, value in self._held:
            if read() is not value:
                return self._copy(*args)
        return self._function(*args)

    def __repr__(self) -> str:
        return repr(self._function)

    def __reduce__(self) -> tuple[Any, ...]:
        return Bound, (self._function,)

    def _copied(self, function: Any, copies: dict[int, FunctionType]) -> Any:
        if not isinstance(function, FunctionType) or id(function) in copies:
            return copies.get(id(function), function)
        code, module = function.__code__, function.__globals__
        scopes = list(_running_scopes_around(code))
        # A copy would assign globals in a dict of its own.
        if not scopes or (own := _scope(code, id(code))).shared_globals:
            return function
        held_globals, cells = _Globals(module), function.__closure__ or ()
        closure = tuple(
            CellType()
            if any(name in x.own_cells for x in scopes) and _contents(cell) is not _UNSET
            else cell
            for name, cell in zip(code.co_freevars, cells, strict=True)
        )
        copy = FunctionType(code, held_globals, None, function.__defaults__, closure)
        copy.__kwdefaults__, copy.__dict__ = function.__kwdefaults__, function.__dict__
        copies[id(function)] = copy

        def hold(read: Callable[[], Any]) -> Any:
            self._held.append((read, value := read()))
            return self._copied(value, copies)

        for cell, held in zip(cells, closure, strict=True):
            if held is not cell:
                held.cell_contents = hold(functools.partial(_contents, cell))
        for name in own.globals_read & module.keys():
            if any(name in x.own_globals for x in scopes):
                held_globals[name] = hold(functools.partial(module.get, name, _UNSET))
        return copy
