"""Telling users' code from libraries', and finding the names that it may read."""

import dis
import functools
import inspect
import itertools
import sys
from collections.abc import Iterable, Iterator
from types import CodeType, FunctionType
from typing import Literal, NamedTuple

from keraslite.backend.bytecode import ATTRIBUTE_LOADS, instructions, is_first_argument

# Installed packages that define layers, losses and their like, and so count as users' code.
_extensions: set[str] = set()

# Code that mentions one of these may read attributes whose names it does not spell out. The first
# read one attribute at a time, and the others all of an object's at once.
LOOKUPS = frozenset({"getattr", "attrgetter"})
LISTINGS = frozenset({"vars", "__dict__", "asdict", "astuple"})

# What an array or a data frame tells of itself without its values being read.
_ARRAY_FACTS = ("shape", "ndim", "size", "dtype", "columns")
_GLOBAL_LOADS = ("LOAD_GLOBAL", "LOAD_NAME")
_LOCAL_LOADS = ("LOAD_FAST", "LOAD_FAST_BORROW", "LOAD_DEREF")
_CONSTANT_LOADS = ("LOAD_CONST", "LOAD_SMALL_INT")


def is_built_in(cls: type) -> bool:
    """Whether keraslite defines this class."""
    return cls.__module__.partition(".")[0] == "keraslite"


def note_extension(cls: type) -> None:
    """Count the package of `cls`, which extends keraslite, as users' code."""
    if not is_built_in(cls):
        _extensions.add(cls.__module__.partition(".")[0])


def is_library(module_name: object) -> bool:
    """Whether a module belongs to Python, to keraslite or to an installed package."""
    package = str(module_name).partition(".")[0]
    if package in _extensions:
        return False
    file = str(getattr(sys.modules.get(package), "__file__", None))
    is_installed = package != "__main__" and ("site-packages" in file or "dist-packages" in file)
    return is_installed or package == "keraslite" or package in sys.stdlib_module_names


class Use(NamedTuple):
    """How much code reads of `x`: all of it, `len(x)`, a fact such as `x.shape`, or `x["key"]`.

    "taken" is for `ops.take(x, ...)`, with the dotted name of that function as its key. "lookup"
    is for `getattr` itself, with the dotted name of its first argument as the key.
    """

    kind: Literal["whole", "length", "fact", "item", "taken", "lookup"]
    key: str = ""


WHOLE = Use("whole")


class Names(NamedTuple):
    """What a function, with the functions within it, refers to, and how it uses each."""

    globals: frozenset[tuple[str, Use]]
    cells: frozenset[tuple[str, Use]]
    attributes: frozenset[tuple[str, Use]]
    modules: frozenset[tuple[str, Use]]


@functools.lru_cache(maxsize=4096)
def names_in(code: CodeType) -> Names:
    """The names that `code` loads. Its strings count too, since `hasattr` may be given them."""
    every = instructions(code)
    steps = [x for x in every if x.opname != "PRECALL"]
    firsts = {x.offset for i, x in enumerate(every) if _loads(x) and is_first_argument(every, i)}
    global_names, cells = set(), set()
    attributes = {(x, WHOLE) for x in code.co_consts if isinstance(x, str) and x.isidentifier()}
    for position, step in enumerate(steps):
        if step.opname in ATTRIBUTE_LOADS:
            attributes.add((step.argval, _use_at(steps, position, firsts)))
        elif step.opname == "IMPORT_FROM":
            attributes.add((step.argval, WHOLE))
        elif step.opname in _GLOBAL_LOADS and not _gets_named_attribute(steps, position):
            global_names.add((step.argval, _use_at(steps, position, firsts)))
        elif step.opname.startswith("LOAD") and step.opname.endswith("DEREF"):
            cells.add((step.argval, _use_at(steps, position, firsts)))
    modules = {(step.argval, WHOLE) for step in steps if step.opname == "IMPORT_NAME"}
    own = (global_names, cells, attributes, modules)
    inner = [_from_within(names_in(x)) for x in code.co_consts if isinstance(x, CodeType)]
    return Names(*(frozenset(itertools.chain(*sets)) for sets in zip(own, *inner, strict=True)))


def imported_by(function: FunctionType) -> list[object]:
    """The loaded modules that an `import` within `function` may name, absolutely or relatively."""
    package = function.__globals__.get("__package__") or ""
    outer = itertools.accumulate(package.split("."), "{}.{}".format)
    names = [name for name, _ in names_in(function.__code__).modules]
    names += [f"{prefix}.{name}".strip(".") for prefix in outer for name in names]
    return [sys.modules.get(name) for name in names]


def _from_within(names: Names) -> list[set[tuple[str, Use]]]:
    """A function within another may be a gradient's rule, in which no rows can be marked."""
    return [{(name, WHOLE if use.kind == "taken" else use) for name, use in x} for x in names]


def _loads(step: dis.Instruction) -> bool:
    return step.opname in (*ATTRIBUTE_LOADS, *_GLOBAL_LOADS, *_LOCAL_LOADS)


def _dotted_name(steps: list[dis.Instruction], end: int) -> tuple[int, str]:
    """Where the expression `a.b.c` that ends at `end` starts, and its text. "" for any other."""
    start = end
    while steps[start].opname in ATTRIBUTE_LOADS and not steps[start].is_jump_target:
        start -= 1
    if steps[start].opname not in (*_GLOBAL_LOADS, *_LOCAL_LOADS):
        return start, ""
    return start, ".".join(step.argval for step in steps[start : end + 1])


def _lookup_at(steps: list[dis.Instruction], position: int, firsts: set[int]) -> Use:
    """The use of the `getattr` at `position`. Its key is for `self`, or starts with a global."""
    end = position + 1
    while end + 1 < len(steps) and steps[end + 1].opname in ATTRIBUTE_LOADS:
        end += 1
    name = _dotted_name(steps, end)[1] if steps[end].offset in firsts else ""
    is_known = name == "self" or steps[position + 1].opname in _GLOBAL_LOADS
    return Use("lookup", name if is_known else "")


def _taker(steps: list[dis.Instruction], position: int) -> str:
    """The dotted name of the global function `take` whose first argument ends at `position`."""
    start, operand = _dotted_name(steps, position)
    if not operand or steps[start].is_jump_target:
        return ""
    # From Python 3.13, a placeholder follows the function on the stack.
    start, function = _dotted_name(steps, start - 1 - (steps[start - 1].opname == "PUSH_NULL"))
    is_take = function.rpartition(".")[2] == "take" and steps[start].opname in _GLOBAL_LOADS
    return function if is_take else ""


def _use_at(steps: list[dis.Instruction], position: int, firsts: set[int]) -> Use:
    """What the code does with the value that it loads at `position`.

    `firsts` has the offsets of the instructions that load the first argument of a call.
    """
    if steps[position].argval == "getattr" and steps[position].opname in _GLOBAL_LOADS:
        return _lookup_at(steps, position, firsts)
    if steps[position].offset in firsts and (taker := _taker(steps, position)):
        return Use("taken", taker)
    following = steps[position + 1]
    if following.opname == "LOAD_ATTR" and following.argval in _ARRAY_FACTS:
        return Use("fact", following.argval)
    is_get = following.opname in ATTRIBUTE_LOADS and following.argval == "get"
    if is_get and (key := _literal_argument(steps[position + 2 :], 0)) is not None:
        return Use("item", key)
    if following.opname == "LOAD_CONST" and isinstance(following.argval, str):
        operation = steps[position + 2]
        is_item = operation.opname == "BINARY_SUBSCR" or (
            (operation.opname, operation.argrepr) == ("BINARY_OP", "[]")  # From Python 3.14.
        )
        return Use("item", following.argval) if is_item else WHOLE
    if steps[position].opname in ATTRIBUTE_LOADS:  # The argument starts at the `a` of `a.b`.
        position -= 1
        if steps[position].opname not in _LOCAL_LOADS:
            return WHOLE
    function = steps[position - 1]
    is_length = (function.opname, function.argval) == ("LOAD_GLOBAL", "len")
    is_called = (following.opname, following.argval) == ("CALL", 1)
    return Use("length") if is_length and is_called else WHOLE


def _gets_named_attribute(steps: list[dis.Instruction], position: int) -> bool:
    """Whether `getattr(x, "name")` starts at `position`. It reads no more than `x.name` does."""
    if steps[position].argval != "getattr":
        return False
    owner, rest = steps[position + 1], steps[position + 2 :]
    return owner.opname in _LOCAL_LOADS and _literal_argument(rest, 1) is not None


def _literal_argument(steps: list[dis.Instruction], earlier: int) -> str | None:
    """The string with which `steps` end a call, as in `"key")` or `"key", 0)`, if they do.

    `earlier` is the number of arguments before it.
    """
    constants = list(itertools.takewhile(lambda x: x.opname in _CONSTANT_LOADS, steps))
    if not constants or not isinstance(constants[0].argval, str):
        return None
    end = steps[len(constants)]
    is_call = (end.opname, end.argval) == ("CALL", earlier + len(constants))
    return constants[0].argval if is_call else None


def methods(cls: type) -> Iterator[tuple[str, FunctionType]]:
    """The methods and properties' getters that users wrote for `cls` and its bases, by name."""
    for base in cls.__mro__:
        for name, member in () if is_library(base.__module__) else list(vars(base).items()):
            function = getattr(member, "fget", None) or getattr(member, "__func__", member)
            if isinstance(function, FunctionType):
                yield name, inspect.unwrap(function)


def names_in_methods(cls: type, start: Iterable[str] | None = None) -> set[str]:
    """The attributes that the users' methods of `cls` name, also to assign them.

    With `start`, only the methods of those names count, and those that they lead to.
    """
    codes = [(name, function.__code__) for name, function in methods(cls)]
    pending = {name for name, _ in codes} if start is None else set(start)
    found: set[str] = set()
    while pending:
        reached = [code for name, code in codes if name in pending]
        named = {name for code in reached for name, _ in names_in(code).attributes}
        pending = named.union(*(code.co_names for code in reached)) - found
        found |= pending
    return found


def built_in_arguments(cls: type) -> frozenset[str]:
    """The names of the constructor arguments of the built-in classes among the bases of `cls`."""
    return _built_in_arguments(cls.__mro__)


@functools.lru_cache(maxsize=1024)
def _built_in_arguments(bases: tuple[type, ...]) -> frozenset[str]:
    constructors = [vars(base).get("__init__") for base in bases if is_built_in(base)]
    codes = [code for x in constructors if (code := getattr(x, "__code__", None))]
    return frozenset(
        name for x in codes for name in x.co_varnames[1 : x.co_argcount + x.co_kwonlyargcount]
    )
