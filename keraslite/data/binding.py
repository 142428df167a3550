"""Holding a function to the values that its outer names had when a dataset received it.

`tf.data` traces a function at once. So scripts reuse names freely, as in a `filter` for each class
in a loop, where Python alone would give every one of those functions the last class.
"""

import functools
import inspect
import pickle
from collections.abc import Callable, Iterator
from types import CellType, CodeType, FunctionType, MethodType
from typing import Any, NamedTuple

from keraslite.backend.bytecode import instructions

_UNSET: Any = object()


class _Scope(NamedTuple):
    """A module or a function, with all the code that is written within it."""

    members: set[int]
    # The globals that a copy may read from another dict. Some code needs the module's own.
    globals_read: set[str]
    # What only its own statements assign. A name that an inner function assigns, as `global` or
    # `nonlocal`, is state that must stay shared.
    own_globals: set[str]
    own_cells: set[str]


def _within(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _within(constant)


@functools.lru_cache(128)
def _scope(code: CodeType, _identity: int) -> _Scope:
    """The cache needs the identity, since code that was compiled twice compares equal."""
    members = list(_within(code))
    steps = [(member, step) for member in members for step in instructions(member)]

    def names(*operations: str) -> set[str]:
        return {step.argval for _, step in steps if step.opname in operations}

    read, shared = names("LOAD_GLOBAL"), names("STORE_GLOBAL", "DELETE_GLOBAL")
    needs_module = shared or names("LOAD_NAME") or read & {"globals", "eval", "exec"}
    assigned = {x.argval for member, x in steps if x.opname == "STORE_NAME" and member is code}
    nonlocals = {
        x.argval
        for member, x in steps
        if x.opname == "STORE_DEREF" and x.argval in member.co_freevars
    }
    return _Scope(
        set(map(id, members)),
        set() if needs_module else read,
        assigned - shared,
        set(code.co_cellvars) - nonlocals,
    )


def _running_scopes_around(code: CodeType) -> Iterator[_Scope]:
    """Only these can still assign the names that `code` reads. A library's have ended."""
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


class _Record:
    """The values that the outer names of one function have now."""

    def __init__(self, function: FunctionType) -> None:
        self._function, code = function, function.__code__
        self._cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        self._enclosed: dict[str, Any] = {}
        self._globals: dict[str, Any] = {}
        for scope in _running_scopes_around(code):
            for name in scope.own_cells & self._cells.keys():
                if (value := _contents(self._cells[name])) is not _UNSET:
                    self._enclosed[name] = value
            for name in scope.own_globals & _scope(code, id(code)).globals_read:
                if name in function.__globals__:
                    self._globals[name] = function.__globals__[name]
        self.values = [*self._enclosed.values(), *self._globals.values()]

    def is_outdated(self) -> bool:
        for name, value in self._enclosed.items():
            if _contents(self._cells[name]) is not value:
                return True
        for name, value in self._globals.items():
            if self._function.__globals__.get(name, _UNSET) is not value:
                return True
        return False

    def blank_copy(self) -> FunctionType:
        function, cells = self._function, self._cells.items()
        module = _Globals(function.__globals__) if self._globals else function.__globals__
        closure = tuple(CellType() if name in self._enclosed else cell for name, cell in cells)
        copy = FunctionType(function.__code__, module, None, function.__defaults__, closure)
        copy.__kwdefaults__, copy.__dict__ = function.__kwdefaults__, function.__dict__
        return copy

    def fill(self, copy: FunctionType, copies: dict[int, FunctionType]) -> None:
        for name, cell in zip(self._cells, copy.__closure__ or (), strict=True):
            if name in self._enclosed:
                cell.cell_contents = _replaced(self._enclosed[name], copies)
        copy.__globals__.update({name: _replaced(x, copies) for name, x in self._globals.items()})


def _underlying(value: Any) -> Any:
    if type(value) is functools.partial:
        return _underlying(value.func)
    return value.__func__ if isinstance(value, MethodType) else value


def _replaced(value: Any, copies: dict[int, FunctionType]) -> Any:
    """`value`, or the same kind of callable around the copy of its function."""
    if id(_underlying(value)) not in copies:
        return value
    if type(value) is functools.partial:
        return functools.partial(_replaced(value.func, copies), *value.args, **value.keywords)
    copy = copies[id(_underlying(value))]
    return MethodType(copy, value.__self__) if isinstance(value, MethodType) else copy


class _Bound:
    """Calls the function itself, until the script reassigns a name, and from then on a copy."""

    def __init__(self, function: Callable[..., Any], records: dict[int, _Record]) -> None:
        self._function, self._records = function, records
        self._versions: dict[tuple[int, ...], Callable[..., Any]] = {(): function}

    def _outdated(self) -> tuple[int, ...]:
        return tuple([key for key, record in self._records.items() if record.is_outdated()])

    def __call__(self, *args: Any) -> Any:
        if (outdated := self._outdated()) not in self._versions:
            self._versions[outdated] = self._restored(outdated)
        return self._versions[outdated](*args)

    def _restored(self, outdated: tuple[int, ...]) -> Any:
        """Only those functions and their callers are copied. The others keep their identity."""
        copies: dict[int, FunctionType] = {}
        while outdated:
            copies |= {key: self._records[key].blank_copy() for key in outdated}
            outdated = tuple(
                key
                for key, record in self._records.items()
                if key not in copies and any(id(_underlying(x)) in copies for x in record.values)
            )
        for key, copy in copies.items():
            self._records[key].fill(copy, copies)
        return _replaced(self._function, copies)

    def __repr__(self) -> str:
        return repr(self._function)

    def __deepcopy__(self, _: Any) -> "_Bound":
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        if self._outdated():
            raise pickle.PicklingError(f"{self!r} reads a name that has since been reassigned.")
        return bound, (self._function,)


def bound(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, held to the present values of its outer names and those of what it calls."""
    records: dict[int, _Record] = {}
    pending = [function]
    while pending:
        found = _underlying(pending.pop())
        if isinstance(found, FunctionType) and id(found) not in records:
            record = _Record(found)
            if record.values:
                records[id(found)] = record
                pending += record.values
    return _Bound(function, records) if records else function
