"""The one place where model files are opened, for writing and for reading."""

import contextlib
import errno
import glob
import io
import os
import stat
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from keraslite import filesystem
from keraslite.saving.guards import MissingFileError, ModelFileError

CHUNK = 1 << 20
PARTIAL = ".partial"


def is_stream(place: Any) -> bool:
    return hasattr(place, "read") or hasattr(place, "write")


@contextlib.contextmanager
def replacing(place: Any, overwrite: bool = True) -> Iterator[IO[bytes]]:
    """A stream that takes the place of the file only once it is whole and on the disk."""
    if is_stream(place):
        yield place
        return
    target = Path(os.path.realpath(filesystem.writable_path(place)))
    if not target.parent.is_dir():
        raise FileNotFoundError(errno.ENOENT, "Cannot save into a missing folder", str(place))
    if target.exists() and not (overwrite and target.is_file()):
        reason = "`overwrite` is False" if target.is_file() else "it is not a regular file"
        raise FileExistsError(errno.EEXIST, f"The path exists and {reason}", str(place))
    partial = target.with_name(f".{target.name[:50]}.{os.urandom(4).hex()}{PARTIAL}")
    try:
        with _created(partial, like=target) as stream:
            yield stream
            stream.flush()
            _sync(stream)
        os.replace(partial, target)
    except OSError as error:
        error.add_note(f"Saving {str(place)!r} failed. Any earlier file there is unchanged.")
        raise
    finally:
        partial.unlink(missing_ok=True)


def _created(path: Path, like: Path) -> IO[bytes]:
    """A new file with the permissions of `like`, or else with those that the umask leaves."""
    if not like.exists():
        return path.open("xb")
    mode = stat.S_IMODE(like.stat().st_mode)
    stream = open(path, "xb", opener=lambda name, flags: os.open(name, flags, mode))  # noqa: SIM115
    # This only adds the permissions that the umask took away, and many mounts refuse it.
    with contextlib.suppress(OSError):
        path.chmod(mode)
    return stream


def _sync(stream: IO[bytes]) -> None:
    try:
        os.fsync(stream.fileno())
    except OSError as error:
        # Some mounts cannot sync. Any other error means that the data may not be on the disk.
        if error.errno not in (errno.EINVAL, errno.ENOTSUP, errno.ENOSYS):
            raise


def scratch_file() -> IO[bytes]:
    """A temporary file, which is in memory if the machine has no usable temporary folder."""
    try:
        return tempfile.TemporaryFile()
    except OSError:
        return io.BytesIO()


@contextlib.contextmanager
def scratch_folder(place: Any) -> Iterator[Path]:
    """A temporary folder, which is beside the file `place` if the usual one cannot be made."""
    try:
        folder = tempfile.TemporaryDirectory()
    except OSError:
        if is_stream(place):
            raise
        beside = Path(filesystem.local_path(place)).parent
        folder = tempfile.TemporaryDirectory(PARTIAL, ".assets.", beside)
    with folder as name:
        yield Path(name)


def remove(path: Path) -> None:
    """Delete a file, unless it is write-protected, and whatever killed saves left beside it."""
    for found in (*path.parent.glob(f".{glob.escape(path.name[:50])}.*{PARTIAL}"), path):
        if not filesystem.is_protected(found):
            found.unlink(missing_ok=True)


@contextlib.contextmanager
def reading(place: Any) -> Iterator[IO[bytes]]:
    """The file as a stream that can seek."""
    if is_stream(place):
        yield place
        return
    path = Path(filesystem.local_path(place))
    try:
        if path.exists() and not path.is_file():
            raise ModelFileError("It is not a regular file.")
        stream = path.open("rb")
    except FileNotFoundError:
        raise MissingFileError(errno.ENOENT, "Model file not found", str(place)) from None
    except OSError as error:
        message = f"The model file is unreadable ({error.strerror})"
        raise OSError(error.errno, message, str(place)) from None
    with stream:
        yield stream


def size_of(stream: IO[bytes]) -> int:
    return stream.seek(0, os.SEEK_END)


def read_at(stream: IO[bytes], start: int, count: int) -> bytes:
    stream.seek(start)
    return stream.read(count)


def chunks(stream: IO[bytes], start: int, stop: int) -> Iterator[bytes]:
    for position in range(start, stop, CHUNK):
        yield read_at(stream, position, min(CHUNK, stop - position))


class Window(io.RawIOBase):
    """A stretch of a stream as a file of its own, read straight into the caller's buffer."""

    def __init__(self, stream: Any, start: int, size: int) -> None:
        self._stream, self._start, self._size, self._position = stream, start, size, 0

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        self._stream.seek(self._start + self._position)
        room = memoryview(buffer)[: max(self._size - self._position, 0)]
        count: int = self._stream.readinto(room)
        self._position += count
        return count
