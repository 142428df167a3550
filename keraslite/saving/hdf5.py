"""Writing and reading HDF5 files that hold plain arrays and nothing else."""

import contextlib
import io
import math
import zlib
from collections.abc import Callable, Iterator, Mapping
from typing import IO, Any, NamedTuple

import h5py
import numpy as np
from numpy.typing import NDArray

from keraslite.backend import dtypes
from keraslite.saving import files, guards

SIGNATURE = b"\x89HDF\r\n\x1a\n"
# HDF5 has no checksum, so ours follows the file's end. Other readers ignore it there, and an edit
# through the HDF5 library removes it.
_SEAL = b"keraslite crc32 "
_SEAL_SIZE = len(_SEAL) + 4
# Any other filter would make the library load a plugin.
_FILTERS = (
    h5py.h5z.FILTER_DEFLATE,
    h5py.h5z.FILTER_SHUFFLE,
    h5py.h5z.FILTER_FLETCHER32,
    h5py.h5z.FILTER_LZF,
)
_STREAMED_BYTES = 1 << 16


def pieces(
    arrays: Mapping[str, NDArray[Any]], attributes: Mapping[str, Mapping[str, Any]]
) -> Iterator[Any]:
    """The bytes of a file with these arrays, and these groups with their attributes.

    The library lays out a sparse file with holes for the large arrays, which are never copied.
    """
    holes: dict[int, NDArray[Any]] = {}
    reserve = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    reserve.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
    with files.scratch_file() as layout:
        sparse = not isinstance(layout, io.BytesIO)
        with h5py.File(layout, "w") as root:
            for path, values in attributes.items():
                root.require_group(path).attrs.update(values)
            for path, array in arrays.items():
                if array.nbytes < _STREAMED_BYTES or not sparse:
                    dataset = root.create_dataset(path, data=array)
                else:
                    dataset = root.create_dataset(path, array.shape, array.dtype, dcpl=reserve)
                    holes[dataset.id.get_offset()] = array
                if array.dtype.name == "bfloat16":
                    dataset.attrs["dtype"] = "bfloat16"
        position = 0
        for offset in sorted(holes):
            yield from files.chunks(layout, position, offset)
            data = np.ascontiguousarray(holes[offset]).reshape(-1).view(np.uint8).data
            yield from (data[i : i + files.CHUNK] for i in range(0, len(data), files.CHUNK))
            position = offset + len(data)
        yield from files.chunks(layout, position, files.size_of(layout))


def write_sealed(stream: IO[bytes], parts: Iterator[Any]) -> None:
    checksum = 0
    for part in parts:
        checksum = zlib.crc32(part, checksum)
        stream.write(part)
    stream.write(_SEAL + checksum.to_bytes(4))


def _check_whole(stream: IO[bytes]) -> None:
    size, head = files.size_of(stream), files.read_at(stream, 0, 48)
    end = size - _SEAL_SIZE
    # The usual superblock, version 0 with 8-byte addresses, says here where the file ends.
    usual = head[8:9] == b"\0" and head[13:14] == b"\x08"
    stated = int.from_bytes(head[40:48], "little") if usual else 0
    seal = files.read_at(stream, max(end, 0), _SEAL_SIZE)
    if seal.startswith(_SEAL) or 0 < stated == end:
        checksum = 0
        for chunk in files.chunks(stream, 0, end):
            checksum = zlib.crc32(chunk, checksum)
        if seal != _SEAL + checksum.to_bytes(4):
            raise guards.damaged("its checksum does not match its contents")
    elif size < max(stated, 96):
        raise guards.truncated(f"it has {size:,} bytes of at least {max(stated, 96):,}")


@contextlib.contextmanager
def _library_errors() -> Iterator[None]:
    try:
        yield
    except guards.ModelFileError:
        raise
    except (OSError, KeyError, RuntimeError, ValueError, TypeError, OverflowError) as error:
        raise guards.damaged(f"its HDF5 data cannot be read ({error})") from error


class Stored(NamedTuple):
    """An array that has not been read yet."""

    shape: tuple[int, ...]
    read: Callable[[], NDArray[Any]]

    def then(self, convert: Callable[..., NDArray[Any]], *args: Any) -> "Stored":
        return Stored(self.shape, lambda: convert(self.read(), *args))


class Store:
    """The arrays of an HDF5 file by path. All of the file is checked before any array is read."""

    def __init__(self, stream: IO[bytes], file_size: int | None = None) -> None:
        """`file_size` is that of the archive around the stream, if there is one."""
        _check_whole(stream)
        self._file_size = file_size or files.size_of(stream)
        self._objects: dict[str, Any] = {}
        self._bytes = 0
        self.shapes: dict[str, tuple[int, ...]] = {}
        with _library_errors():
            self._root = h5py.File(stream, "r")
            try:
                self._index(self._root, "", 0)
            except BaseException:
                self.close()
                raise

    def close(self) -> None:
        self._root.close()

    def _index(self, group: Any, prefix: str, depth: int) -> None:
        guards.check_limit("the nesting of its groups", depth, guards.MAX_NESTING)
        self._objects[prefix.removesuffix("/")] = group
        for name in group:
            # On Windows, Keras 2 put backslashes between the parts of a path.
            path = prefix + name.replace("\\", "/")
            guards.check_limit("its number of entries", len(self._objects), guards.MAX_ENTRIES)
            if group.id.links.get_info(name.encode()).type != h5py.h5l.TYPE_HARD:
                raise guards.unsafe(f"an external or soft link at {path!r}")
            item = group[name]
            if isinstance(item, h5py.Group):
                if h5py.h5o.get_info(item.id).rc > 1:
                    raise guards.damaged(f"the group {path!r} has more than one link to it")
                self._index(item, f"{path}/", depth + 1)
            elif isinstance(item, h5py.Dataset):
                self._admit(item, path)

    def _admit(self, dataset: Any, path: str) -> None:
        storage = dataset.id.get_create_plist()
        if storage.get_layout() == h5py.h5d.VIRTUAL or storage.get_external_count():
            raise guards.unsafe(f"external storage or a virtual dataset at {path!r}")
        if any(storage.get_filter(i)[0] not in _FILTERS for i in range(storage.get_nfilters())):
            raise guards.unsafe(f"a compression plugin at {path!r}")
        count = max(math.prod(dataset.shape), math.prod(dataset.chunks or ()))
        self._bytes += count * dataset.dtype.itemsize
        guards.check_unpacked_size(self._bytes, self._file_size)
        self._objects[path], self.shapes[path] = dataset, dataset.shape

    def __contains__(self, path: str) -> bool:
        return path in self._objects

    @property
    def value_count(self) -> int:
        return sum(map(math.prod, self.shapes.values()))

    def array(self, path: str) -> Stored:
        return Stored(self.shapes[path], lambda: self.read(path))

    def read(self, path: str) -> NDArray[Any]:
        """A new array, which the caller owns."""
        with _library_errors():
            dataset = self._objects[path]
            if dataset.dtype.kind in "biufS":
                return np.asarray(dataset[...])
            if dataset.dtype.itemsize == 2 and self.attribute(path, "dtype") == "bfloat16":
                return np.asarray(dataset[...]).view(dtypes.as_dtype("bfloat16"))
            raise guards.damaged(f"{path!r} holds {dataset.dtype}, not numbers")

    def attribute(self, path: str, name: str) -> Any:
        """An attribute as Python data, with text as str; None if there is none."""
        with _library_errors():
            value = self._objects[path].attrs.get(name) if path in self else None
            return _decoded(value.tolist() if isinstance(value, np.ndarray | np.generic) else value)


def _decoded(value: Any) -> Any:
    if isinstance(value, list):
        return [_decoded(item) for item in value]
    return value.decode() if isinstance(value, bytes) else value
