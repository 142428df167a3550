"""Saving a model, or only its weights."""

import contextlib
import json
from collections.abc import Callable, Iterator, Sequence
from typing import IO, Any, NamedTuple

from numpy.typing import NDArray

from keraslite.backend import processes
from keraslite.backend.frames import Frame
from keraslite.backend.variables import Variable, detached, snapshot
from keraslite.saving import archive, files, hdf5, paths, resume, weights
from keraslite.serialization import edits
from keraslite.serialization.writing import meeting

# Another thread may be building the model or its optimizer, which happens once to each.
_ATTEMPTS = 5


class _Contents(NamedTuple):
    """What a file will hold: the model as it was between two steps."""

    config: dict[str, Any] | None
    owners: dict[str, Any]
    arrays: dict[str, NDArray[Any]]
    groups: dict[str, dict[str, Any]]

    def weights_file(self) -> Iterator[Any]:
        return hdf5.pieces(self.arrays, self.groups | resume.ATTRIBUTES)


def _variables(owners: dict[str, Any]) -> dict[Variable, None]:
    return dict.fromkeys([*weights.variables(owners), *resume.variables(owners)])


@detached
def _gather(
    model: Any,
    describe: Callable[[], dict[str, Any]] | None,
    skip: Sequence[Any] = (),
    progress: Any = None,
) -> _Contents:
    """Read all Variables at one moment. If the model grew meanwhile, start again."""
    for _ in range(_ATTEMPTS):
        built = [layer.built for layer in model._flatten_layers()]
        with meeting() as described:
            config = describe() if describe else None
        if config is not None:
            # A file with weights that its config has no place for could not be loaded.
            skip = [*set(model._flatten_layers()) - edits.made_with([model, *described])]
            skip += [] if "compile_config" in config else [getattr(model, "optimizer", None)]
        owners = paths.walk(model, skip=skip)
        variables = _variables(owners)
        with Frame(values=snapshot(variables)):
            arrays, groups = weights.collect(model, owners)
            arrays |= resume.collect(model, owners, progress)
        same_variables = _variables(owners).keys() == variables.keys()
        if same_variables and built == [layer.built for layer in model._flatten_layers()]:
            break
    return _Contents(config, owners, arrays, groups)


def _write(place: Any, overwrite: bool, fill: Callable[[IO[bytes]], Any]) -> None:
    """Of several processes, one writes a file for all. A stream is each one's own."""

    def write() -> None:
        with files.replacing(place, overwrite) as stream:
            fill(stream)

    if files.is_stream(place):
        write()
    else:
        processes.by_first(write)


def write_archive(
    model: Any, describe: Callable[[], dict[str, Any]], place: Any, overwrite: bool = True
) -> None:
    """A `.keras` file with the config that `describe` gives, and the optimizer if that has it."""
    contents = _gather(model, describe)
    size = sum(array.nbytes for array in contents.arrays.values())

    def fill(stream: IO[bytes]) -> None:
        with contextlib.ExitStack() as cleanup:
            assets = None
            if weights.have_assets(contents.owners):
                assets = cleanup.enter_context(files.scratch_folder(place))
                weights.save_assets(contents.owners, assets)
            config = json.dumps(contents.config)
            archive.write(stream, config, assets, contents.weights_file(), size)

    _write(place, overwrite, fill)


def write_weights(
    model: Any, place: Any, overwrite: bool = True, skip: Any = (), progress: Any = None
) -> None:
    """A `.weights.h5` file, which may also record the `progress` of a training run."""
    contents = _gather(model, None, skip, progress)
    _write(place, overwrite, lambda stream: hdf5.write_sealed(stream, contents.weights_file()))
