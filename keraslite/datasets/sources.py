"""Finding a data set's files, in the cache or in a local folder, and reading them safely."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from keraslite import filesystem
from keraslite.utils.downloads import get_file

Pair: TypeAlias = tuple[NDArray[Any], NDArray[Any]]
Splits: TypeAlias = tuple[Pair, Pair]
Location: TypeAlias = str | os.PathLike[str]

ORIGIN = "https://storage.googleapis.com/tensorflow/tf-keras-datasets/"


def download(name: str, checksum: str, saved_as: str, subfolder: str = "") -> Path:
    """The cached copy of the file that Keras publishes under `name`."""
    folder = Path("datasets", subfolder)
    return Path(get_file(saved_as, ORIGIN + name, file_hash=checksum, cache_subdir=folder))


def find(folder: Location, name: str) -> Path | None:
    """The file in `folder` or one level below, however its name's case, dots and .gz are spelt."""

    def plain(spelling: str) -> str:
        return spelling.lower().removesuffix(".gz").replace(".", "-")

    root = Path(filesystem.local_path(folder))
    if not root.is_dir():
        raise FileNotFoundError(f"There is no folder {root}; it should hold {name}.")
    for pattern in ("*", "*/*"):
        found = sorted(
            p for p in root.glob(pattern) if plain(p.name) == plain(name) and p.is_file()
        )
        if len({path.parent for path in found}) > 1:
            raise ValueError(f"{name} is in both {found[0].parent} and {found[-1].parent}.")
        if found:
            return found[0]
    return None


def require(folder: Location, name: str) -> Path:
    path = find(folder, name)
    if path is None:
        raise FileNotFoundError(f"{name} is missing: put it in {Path(folder).absolute()}.")
    return path


def locate(name: str, checksum: str, path: Location, folder: Location | None) -> Path:
    """A data set's one file. `path` is its name in `folder` or the cache, or a local path."""
    local = Path(filesystem.local_path(path))
    if folder is not None:
        return require(folder, os.fspath(path))
    if local.is_dir():
        return require(local, name)
    return download(name, checksum, local.name) if local.name == os.fspath(path) else local


@contextlib.contextmanager
def reading(path: Path) -> Iterator[IO[bytes]]:
    """The open file. Whatever goes wrong in parsing it becomes an error that names it."""
    with path.open("rb") as file:
        try:
            yield file
        except Exception as error:
            raise ValueError(f"{path} is damaged or is not the expected file: {error}") from error


def unpickle_arrays(file: IO[bytes]) -> Any:
    """Read a pickle that holds only plain data and NumPy arrays. It can call nothing else."""
    import pickle

    reconstruct = np.empty(0).__reduce__()[0]
    allowed = {
        ("numpy", "ndarray"): np.ndarray,
        ("numpy", "dtype"): np.dtype,
        ("numpy.core.multiarray", "_reconstruct"): reconstruct,
        ("numpy._core.multiarray", "_reconstruct"): reconstruct,
    }

    class ArraysOnly(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> Any:
            if (module, name) not in allowed:
                raise pickle.UnpicklingError(f"it asks to run {module}.{name}")
            return allowed[module, name]

    return ArraysOnly(file, encoding="latin1").load()


def read_npz(path: Path, *names: str) -> list[NDArray[Any]]:
    """These arrays of an .npz file. Ragged ones, which NumPy stores as pickles, are read too."""
    import zipfile

    def read(member: IO[bytes]) -> Any:
        npy = np.lib.format
        old = npy.read_magic(member) == (1, 0)
        _, _, dtype = (npy.read_array_header_1_0 if old else npy.read_array_header_2_0)(member)
        if dtype.hasobject:
            return unpickle_arrays(member)
        member.seek(0)
        return npy.read_array(member)

    with reading(path) as file, zipfile.ZipFile(file) as archive:
        return [read(archive.open(f"{name}.npy")) for name in names]


def read_splits(path: Path) -> Splits:
    x_train, y_train, x_test, y_test = read_npz(path, "x_train", "y_train", "x_test", "y_test")
    return (x_train, y_train), (x_test, y_test)


def require_share(test_split: float) -> None:
    if not 0 <= test_split < 1:
        raise ValueError(f"`test_split` must be at least 0 and below 1; received {test_split!r}.")


def split(x: NDArray[Any], y: NDArray[Any], test_split: float) -> Splits:
    count = int(len(x) * (1 - test_split))
    return (x[:count], y[:count]), (x[count:], y[count:])
