"""Saving a model, or only its weights."""

import json
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

from keraslite.backend import processes
from keraslite.saving import archive, files, hdf5, paths, resume, weights


def _weights_file(model: Any, owners: dict[str, Any], progress: Any) -> tuple[Iterator[Any], int]:
    arrays, groups = weights.collect(model, owners)
    arrays |= resume.collect(model, owners, progress)
    size = sum(array.nbytes for array in arrays.values())
    return hdf5.pieces(arrays, groups | resume.ATTRIBUTES), size


def _write(place: Any, overwrite: bool, fill: Callable[[IO[bytes]], Any]) -> None:
    """Of several processes, one writes a file for all. A stream is each one's own."""

    def write() -> None:
        with files.replacing(place, overwrite) as stream:
            fill(stream)

    if files.is_stream(place):
        write()
    else:
        processes.by_first(write)


def write_model(model: Any, config: dict[str, Any], place: Any, overwrite: bool = True) -> None:
    """A `.keras` file. The optimizer is saved if `config` has the training setup."""
    uncompiled = "compile_config" not in config
    owners = paths.walk(model, skip=[getattr(model, "optimizer", None)] if uncompiled else ())

    def fill(stream: IO[bytes]) -> None:
        with tempfile.TemporaryDirectory() as assets:
            weights.save_assets(owners, Path(assets))
            contents = _weights_file(model, owners, None)
            archive.write(stream, json.dumps(config), Path(assets), *contents)

    _write(place, overwrite, fill)


def write_weights(
    model: Any, place: Any, overwrite: bool = True, skip: Any = (), progress: Any = None
) -> None:
    """A `.weights.h5` file, which may also record the `progress` of a training run."""

    def fill(stream: IO[bytes]) -> None:
        hdf5.write_sealed(stream, _weights_file(model, paths.walk(model, skip=skip), progress)[0])

    _write(place, overwrite, fill)
