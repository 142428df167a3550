"""Checks on the paths that users give, made before anything is read or written."""

import errno
import os
import re
from typing import TypeAlias

FilePath: TypeAlias = str | os.PathLike[str]

# A scheme has two letters or more, which tells it from a Windows drive. One slash is enough,
# because `pathlib` turns `gs://bucket` into `gs:/bucket`.
_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.:-]+:[/\\]")


def local_path(path: FilePath) -> str:
    """`path` as text, with `~` expanded. A URL is refused: it would name a local folder `gs:`."""
    text = os.fsdecode(path)
    if _URL.match(text):
        raise ValueError(
            f"{text!r} is a URL, and keraslite reads and writes only local paths. Use a local "
            "path and copy the files, or mount the remote storage as a folder."
        )
    return os.path.expanduser(text)


def is_protected(path: FilePath) -> bool:
    """Whether `path` is a write-protected file. The system itself would let root overwrite it."""
    try:
        return not (os.stat(path).st_mode & 0o222 and os.access(path, os.W_OK))
    except OSError:
        return False  # There is no such file, or else opening it will say what is wrong.


def writable_path(path: FilePath) -> str:
    """`local_path` for a file that is about to be written, which must not be write-protected."""
    text = local_path(path)
    if is_protected(text):
        raise PermissionError(errno.EACCES, "The file is write-protected, so it was kept", text)
    return text
