"""Write api.md from the docstrings: `python docs/generate_api.py`."""

import importlib
import inspect
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from keraslite.public import MODULES

PAGE = Path(__file__).with_name("api.md")
WITH_METHODS = ("Layer", "Model", "Sequential", "Variable")
INTRODUCTION = """# API reference

Generated from the docstrings by `python docs/generate_api.py`. Each entry gives the first
paragraph; `help()` has the rest.
"""


def entry(name: str, item: Any) -> str:
    signature = inspect.signature(item.__init__ if inspect.isclass(item) else item)
    parameters = [
        p.replace(annotation=p.empty)
        for p in signature.parameters.values()
        if p.name not in ("self", "cls")
    ]
    shown = re.sub(r"<[^>]*>", "...", str(inspect.Signature(parameters)))
    summary = " ".join((inspect.getdoc(item) or "").split("\n\n")[0].split())
    return f"- **`{name}`**`{shown}`" + (f"<br>{summary}" if summary else "")


def public(owner: Any) -> Iterator[tuple[str, Any]]:
    """What keraslite defines, each under its own name if it has aliases."""
    found: dict[Any, str] = {}
    for name, item in inspect.getmembers(owner):
        defined = inspect.isfunction(item) or inspect.isclass(item)
        if defined and not name.startswith("_") and item.__module__.startswith("keraslite"):
            found[item] = name if name == item.__name__ else found.get(item, name)
    return iter(
        sorted(((name, item) for item, name in found.items()), key=lambda pair: pair[0].lower())
    )


def page() -> str:
    sections, listed = [INTRODUCTION], set()
    root = importlib.import_module("keraslite")
    datasets = importlib.import_module("keraslite.datasets")
    loaders = [
        f"keraslite.datasets.{name}"
        for name, item in vars(datasets).items()
        if hasattr(item, "load_data")
    ]
    for module in (*MODULES, "keraslite.applications.imagenet_utils", *loaders):
        exports = list(public(importlib.import_module(module)))
        exported = getattr(importlib.import_module(module), "__all__", None)
        is_package = hasattr(importlib.import_module(module), "__path__")
        lines = [
            entry(name, item)
            for name, item in exports
            if (name in exported if exported else is_package or item.__module__ == module)
        ]
        if lines:
            sections.append(f"## {module}\n\n" + "\n".join(lines) + "\n")
    for owner in WITH_METHODS:
        methods = [
            (name, item)
            for name, item in public(getattr(root, owner))
            if item not in listed and item.__doc__
        ]
        listed |= {item for _, item in methods}
        sections.append(
            f"## Methods of {owner}\n\n" + "\n".join(entry(*pair) for pair in methods) + "\n"
        )
    return "\n".join(sections)


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
