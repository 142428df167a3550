"""The names that a function reads from outside itself, and who may assign them."""

import functools
import inspect
import sys
from collections.abc import Iterator, Sequence
from types import CellType, CodeType, FrameType, FunctionType
from typing import Any, NamedTuple

from keraslite.backend.bytecode import instructions
from keraslite.backend.user_code import methods

_UNSET: Any = object()


def _inner(code: CodeType) -> list[CodeType]:
    return [constant for constant in code.co_consts if isinstance(constant, CodeType)]


def _within(code: CodeType) -> list[CodeType]:
    return [code, *(member for inner in _inner(code) for member in _within(inner))]


@functools.lru_cache(1024)
def _names(code: CodeType, *operations: str) -> frozenset[str]:
    return frozenset(step.argval for step in instructions(code) if step.opname in operations)


def _is_def(code: CodeType) -> bool:
    """False for a module, and for a comprehension, whose `:=` assigns for the code around it."""
    return not code.co_name.startswith("<")


def _is_assigned_as_nonlocal(code: CodeType, name: str) -> bool:
    return any(
        (_is_def(inner) and name in _names(inner, "STORE_DEREF"))
        or _is_assigned_as_nonlocal(inner, name)
        for inner in _inner(code)
        if name in inner.co_freevars
    )


def _globals_read(code: CodeType) -> list[str]:
    """Empty for code that needs its module's own dict, and so cannot be given other values."""
    members = _within(code)
    read = sorted({name for member in members for name in _names(member, "LOAD_GLOBAL")})
    needs_module = any(_names(x, "STORE_GLOBAL", "DELETE_GLOBAL", "LOAD_NAME") for x in members)
    return [] if needs_module or {"globals", "eval", "exec"}.intersection(read) else read


def _contents(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return _UNSET


class OuterName(NamedTuple):
    """A global or an enclosing function's variable, with the value that it had when found."""

    # The function. Type checkers would take a field of that type for a method.
    reader: Any
    name: str
    value: Any
    # None for a global.
    cell: CellType | None
    # The running code that the name belongs to. Once that has ended, only functions assign it.
    owners: Sequence[CodeType]

    def has_changed(self) -> bool:
        if self.cell is None:
            return self.reader.__globals__.get(self.name, _UNSET) is not self.value
        return _contents(self.cell) is not self.value

    def is_state(self) -> bool:
        """Whether a function assigns it as `global` or `nonlocal`, other than the running ones."""
        if self.cell is not None:
            return not self.owners or _is_assigned_as_nonlocal(self.owners[0], self.name)
        codes = [*self.owners, *_codes_in(self.reader.__globals__)]
        functions = {member for code in codes for member in _within(code) if _is_def(member)}
        others = functions.difference(self.owners)
        return any(self.name in _names(x, "STORE_GLOBAL", "DELETE_GLOBAL") for x in others)


def _codes_in(module: dict[str, Any]) -> Iterator[CodeType]:
    """A notebook compiles each statement apart, so only its names lead to all of its functions."""
    for value in module.copy().values():
        functions = [inspect.unwrap(value)] if type(value) is FunctionType else []
        functions += [x for _, x in methods(value)] if issubclass(type(value), type) else []
        yield from (x.__code__ for x in functions if getattr(x, "__globals__", None) is module)


def _running_code(module: dict[str, Any]) -> Iterator[CodeType]:
    """The code of `module` that this thread is in the middle of, from the innermost."""
    frame: FrameType | None = inspect.currentframe()
    while frame := frame and frame.f_back:
        if frame.f_globals is module:
            yield frame.f_code


def outer_names(function: FunctionType) -> Iterator[OuterName]:
    """The variables that `function` encloses and, if its module is a script, its globals."""
    code, module = function.__code__, function.__globals__
    running = list(_running_code(module))
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        owners = [x for x in running if name in x.co_cellvars and code in _within(x)[1:]]
        if (value := _contents(cell)) is not _UNSET:
            yield OuterName(function, name, value, cell, owners)
    is_script = any(not x.co_flags & inspect.CO_OPTIMIZED for x in running)
    if is_script or module is vars(sys.modules["__main__"]):
        for name in _globals_read(code):
            if name in module:
                yield OuterName(function, name, module[name], None, running)
