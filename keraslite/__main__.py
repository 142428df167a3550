"""`python -m keraslite`: which backend is in use and why, its devices, and the versions."""

import argparse
import platform
import sys

import keraslite
from keraslite import console
from keraslite.backend import selection, settings


def report() -> str:
    name, source, implementation = selection.choice()
    versions = {
        "keraslite": keraslite.__version__,
        "python": platform.python_version(),
        **implementation.versions(),
    }
    rows = {
        "backend": name,
        "chosen by": source,
        "installed": ", ".join(selection.installed()),
        "devices": ", ".join(implementation.devices()),
        "versions": ", ".join(map(" ".join, versions.items())),
        **settings.current(),
    }
    return "\n".join(f"{label}: {value}" for label, value in rows.items())


def main() -> None:
    argparse.ArgumentParser(prog="python -m keraslite", description=__doc__).parse_args()
    try:
        console.write(report() + "\n")
    except (ImportError, TypeError, ValueError) as error:
        sys.exit(f"keraslite: {error}")


if __name__ == "__main__":
    main()
