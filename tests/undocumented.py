"""List what is public and leaves arguments undescribed: `python -m tests.undocumented [TEXT ...]`.

With TEXT, only the lines that contain one of the texts are shown, such as `ops/` or `Dense`.
"""

import importlib
import inspect
import sys

from keraslite import docstrings, public


def public_items():
    """Each public class, function and method, once."""
    found = {}
    for module in map(importlib.import_module, (*public.MODULES, *public.INNER_MODULES)):
        inspect.getmembers(module)  # This loads the names that wait for their first use.
        for _, item in public.exports(module):
            found[item] = None
            for cls in docstrings.own_lineage(item) if inspect.isclass(item) else ():
                found |= dict.fromkeys(method for _, method in docstrings.methods(cls))
    return list(found)


def undescribed(item):
    described = docstrings.section(item.__doc__).entries
    return [name for name in docstrings.argument_names(item) if name not in described]


def without_docstring():
    """What has no docstring, not even that of a method which it overrides."""
    return sorted(item.__qualname__ for item in public_items() if not inspect.getdoc(item))


def report():
    return sorted(
        f"{item.__module__.replace('.', '/')}: {item.__qualname__}({', '.join(names)})"
        + ("" if item.__doc__ else " has no docstring")
        for item in public_items()
        if (names := undescribed(item))
    )


if __name__ == "__main__":
    lines = [line for line in report() if any(text in line for text in sys.argv[1:] or [""])]
    print(*lines, f"{len(lines)} to do", sep="\n")
