"""Write api.md from the docstrings: `python docs/generate_api.py`."""

import collections
import importlib
import inspect
import operator
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import keraslite
from keraslite import docstrings, public

PAGE = Path(__file__).with_name("api.md")
WITH_METHODS = """Layer Model Sequential Variable optimizers.Optimizer metrics.Metric
    callbacks.Callback callbacks.History data.Dataset utils.FeatureSpace"""
# An argument that so many entries of a section describe alike is shown once, at its start.
FEWEST_SHARING = 3
INTRODUCTION = """# API reference

Generated from the docstrings by `python docs/generate_api.py`. An entry gives the first paragraph
and the arguments; `help()` has the rest. An argument that an entry leaves out is in the table at
the start of its section.
"""


def one_line(text: str) -> str:
    return " ".join(text.split())


def arguments(item: Any) -> dict[str, str]:
    return {name: one_line(text) for name, text in docstrings.section(item.__doc__).entries.items()}


def shared_arguments(items: list[Any]) -> dict[str, str]:
    """For each name, its commonest description, if enough of the items have that."""
    counts = collections.Counter(pair for item in items for pair in arguments(item).items())
    shared: dict[str, str] = {}
    for (name, text), count in counts.most_common():
        if count >= FEWEST_SHARING:
            shared.setdefault(name, text)
    return shared


def entry(name: str, item: Any, shared: dict[str, str]) -> str:
    signature = inspect.signature(item.__init__ if inspect.isclass(item) else item)
    parameters = [
        p.replace(annotation=p.empty)
        for p in signature.parameters.values()
        if p.name not in ("self", "cls")
    ]
    shown = re.sub(r"<[^>]*>", "...", str(inspect.Signature(parameters)))
    summary = one_line((inspect.getdoc(item) or "").split("\n\n")[0])
    names_by_text = collections.defaultdict(list)
    for argument, text in arguments(item).items():
        if shared.get(argument) != text:
            names_by_text[text].append(f"`{argument}`")
    lines = [f"  - {', '.join(names)}: {text}" for text, names in names_by_text.items()]
    return "\n".join([f"- **`{name}`**`{shown}`<br>{summary}", *lines])


def section(title: str, members: list[tuple[str, Any]]) -> str:
    """The entries of `members`, each under its own name if it has aliases."""
    names: dict[Any, str] = {}
    for name, item in sorted(members, key=operator.itemgetter(0)):
        names[item] = name if name == item.__name__ else names.get(item, name)
    items = sorted(names, key=lambda item: names[item].lower())
    shared = shared_arguments(items)
    escaped = {name: text.replace("|", r"\|") for name, text in sorted(shared.items())}
    rows = "".join(f"| `{name}` | {text} |\n" for name, text in escaped.items())
    table = f"| Shared argument | Meaning |\n|---|---|\n{rows}\n" if rows else ""
    return f"## {title}\n\n{table}" + "".join(f"{entry(names[x], x, shared)}\n" for x in items)


def module_sections() -> Iterator[str]:
    """What several modules offer is described in the one nearest to its source."""
    exports = {}
    for name in sorted((*public.MODULES, *public.INNER_MODULES)):
        module = importlib.import_module(name)
        inspect.getmembers(module)  # This loads the names that wait for their first use.
        exports[name] = dict(public.exports(module))

    def home(item: Any) -> str:
        offering = [name for name in exports if item in exports[name].values()]
        return max(offering, key=lambda name: len(name) * item.__module__.startswith(name))

    for name, members in exports.items():
        own, others = [], collections.defaultdict(list)
        for member, item in sorted(members.items()):
            if home(item) == name:
                own.append((member, item))
            else:
                others[home(item)].append(f"`{member}`")
        notes = [f"\nAlso here, from `{x}`: {', '.join(others[x])}.\n" for x in sorted(others)]
        if members:
            yield (section(name, own) + "".join(notes)).replace("\n\n\n", "\n\n")


def method_sections() -> Iterator[str]:
    listed: set[Any] = set()
    for owner in WITH_METHODS.split():
        found = {}
        for cls in reversed(docstrings.own_lineage(operator.attrgetter(owner)(keraslite))):
            found |= {name: x for name, x in docstrings.methods(cls) if x.__doc__}
        methods = [(name, method) for name, method in found.items() if method not in listed]
        listed |= set(found.values())
        yield section(f"Methods of {owner}", methods)


def page() -> str:
    return "\n".join([INTRODUCTION, *module_sections(), *method_sections()])


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
