"""Completing `Args:` sections, so that a family's shared arguments are described once.

A docstring describes the arguments that are particular to it. Each other argument takes the first
description that is found in:

1. for a method, the `Args:` of the methods that it overrides;
2. for a class, the `Args:` of its bases;
3. the `Common arguments:` of the class and its bases;
4. the `Common arguments:` of the defining module, and then of each package around it.

Both sections have entries `name: text`, or `name, other: text`, whose further lines are indented.
"""

import functools
import inspect
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from types import FunctionType
from typing import NamedTuple

Documented = type | FunctionType

_ENTRY = re.compile(r"^    ([\w*]+(?:, [\w*]+)*): (.*(?:\n     .*)*)", re.MULTILINE)
# `Args:` goes before the first of these, or else at the end.
_LATER_PART = re.compile(r"\n\n(?=>>>|(?:Returns|Yields|Raises|Examples?):)")
_completed: set[Documented] = set()


class Section(NamedTuple):
    """A docstring, cut around one of its sections."""

    before: str
    entries: dict[str, str]
    after: str


@functools.cache
def section(docstring: str | None, title: str = "Args") -> Section:
    """The section `title`. If there is none, the cut is where one belongs."""
    text = inspect.cleandoc(docstring or "")
    if found := re.search(rf"\n\n{title}:((?:\n    .*)+)", text):
        entries = {
            name: description
            for names, description in _ENTRY.findall(found[1])
            for name in names.split(", ")
        }
        return Section(text[: found.start()], entries, text[found.end() :])
    cut = found.start() if (found := _LATER_PART.search(text)) else len(text)
    return Section(text[:cut], {}, text[cut:])


def argument_names(item: Documented) -> list[str]:
    """The arguments of a function or a constructor, as `Args:` writes them: `x`, `**kwargs`."""
    function = item.__init__ if isinstance(item, type) else item  # type: ignore[misc]
    function = inspect.unwrap(function, stop=lambda x: hasattr(x, "__signature__"))
    if signature := getattr(function, "__signature__", None):
        stars = {inspect.Parameter.VAR_POSITIONAL: "*", inspect.Parameter.VAR_KEYWORD: "**"}
        names = [stars.get(x.kind, "") + x.name for x in signature.parameters.values()]
    elif isinstance(function, FunctionType):
        # This runs at import for the whole API, where `inspect.signature` would be too slow.
        positional, rest, keywords = inspect.getargs(function.__code__)
        count = function.__code__.co_argcount
        names = [*positional[:count], *([f"*{rest}"] if rest else []), *positional[count:]]
        names += [f"**{keywords}"] if keywords else []
    else:
        names = []
    return [name for name in names if name not in ("self", "cls")]


def methods(cls: type) -> Iterator[tuple[str, FunctionType]]:
    """The public methods that a class itself defines."""
    for name, member in vars(cls).items():
        if not name.startswith("_") or name == "__call__":
            function = getattr(member, "__func__", member)
            if isinstance(function, FunctionType):
                yield name, function


def own_lineage(cls: type) -> list[type]:
    """A class and its bases, without those of other libraries."""
    return [base for base in cls.__mro__ if base.__module__.startswith("keraslite.")]


def complete(item: Documented) -> None:
    """Fill in the `Args:` of a function, or of a class and its methods."""
    if item in _completed or sys.flags.optimize > 1:  # `python -OO` has no docstrings.
        return
    _completed.add(item)
    if not isinstance(item, type):
        _fill(item, [], lambda: _common_in_module(item.__module__))
        return
    bases = own_lineage(item)[1:]
    for base in bases:
        complete(base)
    common = functools.cache(lambda: _common_in_class(item))
    _fill(item, [base.__doc__ for base in bases], common)
    for name, method in methods(item):
        if method not in _completed:
            _completed.add(method)
            _fill(method, [getattr(x, name).__doc__ for x in bases if name in vars(x)], common)


def _fill(
    item: Documented, inherited: list[str | None], common: Callable[[], dict[str, str]]
) -> None:
    names = argument_names(item)
    docstring = item.__doc__ or next(filter(None, inherited), None)
    if not (names and docstring):
        return
    before, own, after = section(docstring)
    known = common() | _merged(section(x).entries for x in inherited) | own
    # A docstring may also describe what its `**kwargs` takes.
    names += [name for name in own if item.__doc__ and name not in names]
    if entries := "".join(f"\n    {name}: {known[name]}" for name in names if name in known):
        item.__doc__ = f"{before}\n\nArgs:{entries}{after}"


def _merged(tables: Iterable[dict[str, str]]) -> dict[str, str]:
    """All entries. For a name that several tables have, the first one's."""
    return {name: text for table in reversed(list(tables)) for name, text in table.items()}


def _common(docstring: str | None) -> dict[str, str]:
    has_any = docstring and "Common arguments:" in docstring
    return section(docstring, "Common arguments").entries if has_any else {}


def _common_in_class(cls: type) -> dict[str, str]:
    lineage = own_lineage(cls)
    return _merged([*(_common(x.__doc__) for x in lineage), _common_in_module(cls.__module__)])


@functools.cache
def _common_in_module(name: str) -> dict[str, str]:
    package = name.rpartition(".")[0]
    return (_common_in_module(package) if package else {}) | _common(sys.modules[name].__doc__)
