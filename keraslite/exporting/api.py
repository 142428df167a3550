"""`Model.export`: record the model, have an exporter write it, and check the file."""

import contextlib
import errno
import importlib
import os
import shutil
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, cast

from keraslite import arguments, console, filesystem
from keraslite.backend.contract.program import ExportError, Node, Program, everything
from keraslite.backend.variables import detached
from keraslite.exporting.checking import Check, Runner
from keraslite.exporting.signature import Signature, signature_of
from keraslite.exporting.sizes import ExportScope
from keraslite.exporting.tracing import Recording, record
from keraslite.saving import files

if TYPE_CHECKING:
    from keraslite.models.model import Model

FORMATS = ("onnx",)
# A file with such a name would not open, and might take the place of the saved model.
_OTHER_FORMATS_SUFFIXES = (".keras", ".h5", ".hdf5", ".tflite", ".ort")


class Exporter(Protocol):
    """The package `keraslite_<format>`, in `backends/`."""

    def write(
        self, program: Program, path: Path, version: int | None, repeatable: bool = False
    ) -> list[Path]:
        """Write and validate the file, and return it and any others that it needs beside it.

        If `repeatable`, each run draws the random numbers that the model would draw next.
        """

    def load(self, path: Path) -> contextlib.AbstractContextManager[Runner]:
        """A function from the inputs to the outputs, which the format's own runtime computes."""


def _exporter(format: str) -> Exporter:
    format = arguments.one_of("format", format, FORMATS)
    try:
        return cast(Exporter, importlib.import_module(f"keraslite_{format}"))
    except ImportError as error:
        raise ImportError(
            f'Exporting needs the extra "{format}": pip install ".[{format}]" in the checkout of '
            f"keraslite. {error}."
        ) from error


def _target(filepath: filesystem.FilePath) -> Path:
    target = Path(text := filesystem.writable_path(filepath))
    if not target.parent.is_dir():
        raise FileNotFoundError(errno.ENOENT, "Cannot export into a missing folder", text)
    if target.is_dir() or not os.path.basename(text):
        raise IsADirectoryError(errno.EISDIR, "The path of an export is a folder", text)
    if target.suffix.lower() in _OTHER_FORMATS_SUFFIXES:
        raise ValueError(
            f"`export` writes an ONNX file, but {text!r} ends as another format's does. End it in "
            ".onnx, or use `save` for a .keras file."
        )
    return target


@detached
def export_model(
    model: "Model",
    filepath: filesystem.FilePath,
    format: str,
    input_signature: Any,
    verbose: bool | None,
    version: int | None,
) -> None:
    """See `Model.export`."""
    exporter, target = _exporter(format), _target(filepath)
    signature = signature_of(model, input_signature)
    # Beside the target, since the usual temporary folder may be too small for the weights.
    scratch = tempfile.TemporaryDirectory(files.PARTIAL, ".export.", target.parent, True)
    with scratch as folder, ExportScope() as scope:
        try:
            recording = record(model, signature, scope)
        except ExportError:
            # A model whose Input states a batch size may rely on it.
            stated = signature_of(model, input_signature, fixed_batch=True)
            if model._keras_graph is None or stated.symbols == signature.symbols:
                raise
            recording = record(model, signature := stated, scope)
        written = _checked(
            exporter, Path(folder, target.name), version, model, signature, recording
        )
        # No file is replaced before all are whole, and the one that names the others is last.
        with contextlib.ExitStack() as stack:
            for path in written:
                stream = stack.enter_context(files.replacing(target.with_name(path.name)))
                with path.open("rb") as source:
                    shutil.copyfileobj(source, stream, files.CHUNK)
        if verbose or verbose is None:
            _report(recording.program, [target.with_name(path.name) for path in written])


def _checked(
    exporter: Exporter,
    path: Path,
    version: int | None,
    model: "Model",
    signature: Signature,
    recording: Recording,
) -> list[Path]:
    """The files, once they have given what `predict` does."""
    program = recording.program
    if not program.outputs:
        raise ExportError(f"Model {model.name!r} has no outputs to export.")
    written = exporter.write(program, path, version, repeatable=True)
    with exporter.load(path) as run:
        Check(model, signature, recording, run).require_agreement()
    if any(node.op == "seed" for node in everything(program.outputs.values())):
        written = exporter.write(program, path, version)
    return written


def _report(program: Program, paths: list[Path]) -> None:
    def described(node: Node) -> str:
        return f"{'string' if node.dtype == object else node.dtype} {node.shape}"

    console.say(f"Exported {' and '.join(map(os.fspath, paths))}, checked against `predict`.")
    for noun, nodes in (("Input", program.inputs), ("Output", program.outputs)):
        for name, node in nodes.items():
            console.say(f"  {noun} {name!r}: {described(node)}")
