"""Unpacking archives that may not be trustworthy."""

import contextlib
import stat
from pathlib import Path
from typing import TYPE_CHECKING

from keraslite import arguments

if TYPE_CHECKING:
    from tarfile import TarInfo


def extract_archive(archive: Path, folder: Path, archive_format: str | list[str] = "auto") -> None:
    """Unpack a tar or zip file into `folder`, having checked that all of it stays there."""
    import tarfile
    import zipfile
    import zlib

    given = [archive_format] if isinstance(archive_format, str) else archive_format
    formats = {arguments.one_of("archive_format", name, ("auto", "tar", "zip")) for name in given}
    try:
        if formats & {"auto", "tar"} and tarfile.is_tarfile(archive):
            with tarfile.open(archive) as tar:
                _check(folder, [(member.name, member.size) for member in tar])
                for member in tar:
                    tarfile.data_filter(member, str(folder))
                tar.extractall(folder, filter=_without_mode)
                for member in tar:
                    if member.isfile() and member.mode & stat.S_IXUSR:
                        _make_executable(folder / member.name)
        elif formats & {"auto", "zip"} and zipfile.is_zipfile(archive):
            with zipfile.ZipFile(archive) as zipped:
                _check(folder, [(item.filename, item.file_size) for item in zipped.infolist()])
                zipped.extractall(folder)
        else:
            kinds = "tar or zip" if "auto" in formats else " or ".join(sorted(formats))
            raise ValueError(f"it is not a {kinds} archive")
    except (ValueError, EOFError, tarfile.TarError, zipfile.BadZipFile, zlib.error) as error:
        raise ValueError(f"Cannot extract {archive}: {error}.") from error


def _without_mode(member: "TarInfo", folder: str) -> "TarInfo":
    """The member made safe, with no permissions of its own, so that the umask decides them."""
    import tarfile

    return tarfile.data_filter(member, folder).replace(mode=None)  # type: ignore[arg-type]


def _make_executable(path: Path) -> None:
    """Let those who may read the file run it, where the file system has such permissions."""
    with contextlib.suppress(OSError):
        mode = path.stat().st_mode
        path.chmod(mode | (mode & 0o444) >> 2)


def _check(folder: Path, members: list[tuple[str, int]]) -> None:
    import shutil

    root = folder.resolve()
    for name, _ in members:
        if not (root / name).resolve().is_relative_to(root):
            raise ValueError(f"its member {name!r} would land outside {folder}")
    needed = sum(size for name, size in members if not (root / name).exists())
    free = shutil.disk_usage(root.parent).free
    if needed > free:
        raise ValueError(f"it unpacks to {needed:,} bytes, and the disk has {free:,} free")
