"""The zip archive of a `.keras` file."""

import contextlib
import json
import shutil
import struct
import time
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath
from typing import IO, Any, cast

from keraslite.saving import files, guards, paths

METADATA, CONFIG, WEIGHTS, ASSETS = "metadata.json", "config.json", "model.weights.h5", "assets"
SIGNATURE = b"PK\x03\x04"


def write(
    stream: IO[bytes], config: str, assets: Path | None, weights: Iterator[Any], size: int
) -> None:
    """`size` is about the number of bytes in `weights`."""
    metadata = {
        "keras_version": guards.KERAS_VERSION,
        "date_saved": time.strftime("%Y-%m-%d@%H:%M:%S"),
        "keraslite_format_version": guards.FORMAT_VERSION,
    }
    if len(config) > guards.MAX_CONFIG_BYTES:
        raise ValueError(
            f"The model's config has {len(config):,} bytes, and a file with more than "
            f"{guards.MAX_CONFIG_BYTES:,} could not be loaded. Keep large arrays in weights, and "
            "not in arguments or attributes. `save_weights` still works."
        )
    with zipfile.ZipFile(stream, "w", strict_timestamps=False) as archive:
        archive.writestr(METADATA, json.dumps(metadata))
        archive.writestr(CONFIG, config)
        if assets is not None:
            for path in filter(Path.is_file, sorted(assets.rglob("*"))):
                archive.write(path, f"{ASSETS}/{path.relative_to(assets).as_posix()}")
        # Last, so that a damaged directory cannot lose an entry without losing this one.
        with archive.open(WEIGHTS, "w", force_zip64=size > 1 << 30) as member:
            for part in weights:
                member.write(part)


@contextlib.contextmanager
def _zip_errors() -> Iterator[None]:
    try:
        yield
    except guards.ModelFileError:
        raise
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError, OSError) as error:
        raise guards.damaged(f"its zip archive cannot be read ({error})") from error


class Archive:
    """A `.keras` file whose names, sizes and checksums have all been checked."""

    def __init__(self, stream: IO[bytes], place: Any, cleanup: contextlib.ExitStack) -> None:
        self._stream, self._place, self._cleanup = stream, place, cleanup
        self.size = files.size_of(stream)
        with _zip_errors():
            if not zipfile.is_zipfile(stream):
                raise guards.truncated("the directory at the end of its zip archive is absent")
            self._zip = cleanup.enter_context(zipfile.ZipFile(stream))
            self._check_entries(self._zip.infolist())
            # Before any parser sees the contents.
            if name := self._zip.testzip():
                raise guards.damaged(f"{name!r} does not match its header or checksum")

    def _check_entries(self, entries: list[zipfile.ZipInfo]) -> None:
        guards.check_limit("its number of entries", len(entries), guards.MAX_ENTRIES)
        guards.check_unpacked_size(sum(entry.file_size for entry in entries), self.size)
        for entry in entries:
            # A Windows path takes both kinds of slash, and knows drives.
            path = PureWindowsPath(entry.filename)
            if path.anchor or ".." in path.parts or ":" in entry.filename:
                raise guards.unsafe(f"an entry with the path {entry.filename!r}")
            if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise guards.damaged(f"{entry.filename!r} has an unsupported kind of compression")
        names = {entry.filename for entry in entries}
        if len(names) < len(entries):
            raise guards.damaged("two of its entries have the same name")
        if lacking := sorted({METADATA, CONFIG, WEIGHTS} - names):
            raise guards.damaged(f"a `.keras` archive needs {' and '.join(lacking)}")

    def read(self, name: str) -> bytes:
        size = self._zip.getinfo(name).file_size
        guards.check_limit(f"the size of {name}", size, guards.MAX_CONFIG_BYTES)
        return self._zip.read(name)

    def weights(self) -> IO[bytes]:
        """The HDF5 file, read in place unless it is compressed."""
        entry = self._zip.getinfo(WEIGHTS)
        if entry.compress_type == zipfile.ZIP_STORED:
            # The data follows a header of 30 bytes, which ends in the lengths of two fields.
            fields = struct.unpack("<HH", files.read_at(self._stream, entry.header_offset + 26, 4))
            start = entry.header_offset + 30 + sum(fields)
            return cast(IO[bytes], files.Window(self._stream, start, entry.file_size))
        copy = self._cleanup.enter_context(files.scratch_file())
        with self._zip.open(entry) as member:
            shutil.copyfileobj(member, copy)
        return copy

    def assets(self, path: str, on_disk: bool) -> str | zipfile.Path:
        """The folder with the assets of the layer at `path`. It is unpacked only if `on_disk`."""
        within = paths.join(ASSETS, path) + "/"
        if not on_disk:
            return zipfile.Path(self._zip, within)
        folder = self._cleanup.enter_context(files.scratch_folder(self._place))
        self._zip.extractall(folder, [x for x in self._zip.namelist() if x.startswith(within)])
        return str(folder / within)
