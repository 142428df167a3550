"""Where downloads are kept."""

import functools
import os
import stat
from collections.abc import Callable
from pathlib import Path

from keraslite import filesystem
from keraslite.backend import settings


def default_folder(subfolder: str | os.PathLike[str], has_file: Callable[[Path], bool]) -> Path:
    """`subfolder` of Keras's folder or, without a usable home, of a temporary folder.

    A home that cannot be written to still serves if `has_file` finds what is wanted there.
    """
    home = settings.keras_home()
    if home is not None:
        folder = Path(filesystem.local_path(home), subfolder)
        # A folder that the user named is never replaced by another, and a home is never created.
        if settings.named_home() or (os.path.isdir(home.parent) and _is_writable(folder)):
            return folder
        if has_file(folder):
            return folder
    return _temporary_home() / subfolder


def _is_writable(folder: Path) -> bool:
    """Tried, since `os.access` knows nothing of Windows's access lists or of sandboxes."""
    trial = folder / f".{os.urandom(8).hex()}"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        trial.touch()
        trial.unlink()
    except OSError:
        return False
    return True


def _temporary_home() -> Path:
    """A folder that is the same from run to run, and that no other user can put files in."""
    import tempfile

    if not hasattr(os, "geteuid"):  # Windows gives each user a temporary folder of their own.
        return Path(tempfile.gettempdir(), "keraslite")
    folder = Path(tempfile.gettempdir(), f"keraslite-{os.geteuid()}")
    try:
        folder.mkdir(stat.S_IRWXU)
    except FileExistsError:
        found = folder.lstat()
        open_to_others = found.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
        if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.geteuid() or open_to_others:
            return _new_folder(folder)
    return folder


@functools.cache
def _new_folder(taken: Path) -> Path:
    """A private folder for this process alone, beside one that cannot be trusted."""
    import tempfile

    return Path(tempfile.mkdtemp(prefix=f"{taken.name}-", dir=taken.parent))
