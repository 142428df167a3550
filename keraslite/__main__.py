"""Says which backend is in use and why, its devices and the versions; or converts a model file."""

import argparse
import importlib
import platform
import sys
from collections.abc import Sequence
from pathlib import Path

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


def convert(source: str, target: str, modules: Sequence[str] = ()) -> None:
    """Write the model in `source` as `target`, after importing the `modules` that it needs."""
    suffix = Path(target).suffix.lower()
    if suffix not in (".onnx", ".keras"):
        raise ValueError(f"The target must end in .onnx or .keras; received {target!r}.")
    for module in modules:
        importlib.import_module(module)
    if suffix == ".onnx":
        keraslite.models.load_model(source, compile=False).export(target)
    else:
        keraslite.models.load_model(source).save(target)
        console.say(f"Saved {target}.")


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m keraslite", description=__doc__)
    summary = "Write a saved model as an .onnx or a .keras file."
    command = parser.add_subparsers(dest="command").add_parser(
        "convert", help=summary, description=summary
    )
    command.add_argument("source", help="any file that load_model reads: .keras, .h5 or .hdf5")
    command.add_argument("target", help="the file to write; its ending chooses the format")
    command.add_argument(
        "--import",
        dest="modules",
        action="append",
        default=[],
        metavar="MODULE",
        help="a module of yours that registers the model's custom classes; may be repeated",
    )
    options = parser.parse_args(argv)
    try:
        if options.command:
            convert(options.source, options.target, options.modules)
        else:
            console.write(report() + "\n")
    except (ImportError, OSError, TypeError, ValueError) as error:
        lines = [*str(error).splitlines(), *getattr(error, "__notes__", ())]
        sys.exit("keraslite: " + "\n".join(map(console.printable, lines)))


if __name__ == "__main__":
    main()
