"""Telling users' code from libraries', and finding the names that it may read."""

import dis
import functools
import itertools
import sys
from types import CodeType
from typing import NamedTuple

# Installed packages that define layers, losses and their like, and so count as users' code.
_extensions: set[str] = set()

# Code that mentions one of these may read attributes whose names it does not spell out.
REFLECTION = frozenset({"getattr", "vars", "__dict__", "asdict", "astuple", "attrgetter"})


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


class Names(NamedTuple):
    """What a function, with the functions within it, refers to."""

    globals: frozenset[str]
    attributes: frozenset[str]
    # Attributes of which it takes only the length, as in `len(self.vocabulary)`.
    measured: frozenset[str]


@functools.lru_cache(maxsize=4096)
def names_in(code: CodeType) -> Names:
    """The names that `code` loads. Its strings count too, since `hasattr` may be given them."""
    steps = [x for x in dis.get_instructions(code) if x.opname not in ("PRECALL", "EXTENDED_ARG")]
    global_names = {x.argval for x in steps if x.opname in ("LOAD_GLOBAL", "LOAD_NAME")}
    attributes = {x for x in code.co_consts if isinstance(x, str) and x.isidentifier()}
    measured: set[str] = set()
    for position, step in enumerate(steps):
        if step.opname in ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR"):
            (measured if _is_measured(steps, position) else attributes).add(step.argval)
    own = (global_names, attributes, measured)
    inner = [names_in(x) for x in code.co_consts if isinstance(x, CodeType)]
    return Names(*(frozenset(itertools.chain(*sets)) for sets in zip(own, *inner, strict=True)))


def _is_measured(steps: list[dis.Instruction], position: int) -> bool:
    """Whether the attribute that is loaded at `position` is `b` in `len(a.b)`."""
    if position < 2:
        return False
    function, owner, _, following = steps[position - 2 : position + 2]
    return (
        (function.opname, function.argval) == ("LOAD_GLOBAL", "len")
        and owner.opname.startswith(("LOAD_FAST", "LOAD_DEREF"))
        and (following.opname, following.argval) == ("CALL", 1)
    )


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
