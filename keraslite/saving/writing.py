"""Saving a model, or only its weights."""

import json
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from keraslite.saving import archive, files, hdf5, paths, resume, weights


def _weights_file(model: Any, owners: dict[str, Any], progress: Any) -> tuple[Iterator[Any], int]:
    arrays, groups = weights.collect(model, owners)
    arrays |= resume.collect(model, owners, progress)
    size = sum(array.nbytes for array in arrays.values())
    return hdf5.pieces(arrays, groups | resume.ATTRIBUTES), size


def write_model(model: Any, config: dict[str, Any], place: Any, overwrite: bool = True) -> None:
    """A `.keras` file. The optimizer is saved if `config` has the training setup."""
    uncompiled = "compile_config" not in config
    owners = paths.walk(model, skip=[getattr(model, "optimizer", None)] if uncompiled else ())
    with files.replacing(place, overwrite) as stream, tempfile.TemporaryDirectory() as assets:
        weights.save_assets(owners, Path(assets))
        archive.write(stream, json.dumps(config), Path(assets), *_weights_file(model, owners, None))


def write_weights(
    model: Any, place: Any, overwrite: bool = True, skip: Any = (), progress: Any = None
) -> None:
    """A `.weights.h5` file, which may also record the `progress` of a training run."""
    with files.replacing(place, overwrite) as stream:
        hdf5.write_sealed(stream, _weights_file(model, paths.walk(model, skip=skip), progress)[0])
