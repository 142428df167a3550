"""A place where a backend may keep files from one run to the next."""

import os
import stat
from pathlib import Path

from keraslite.backend import settings


def private_folder(name: str, create: bool) -> Path | None:
    """The folder `name` in Keras's home. None if it is missing, or others can change it."""
    if (home := settings.keras_home()) is None:
        return None
    folder = home / name
    try:
        if create:
            home.mkdir(exist_ok=True)
            folder.mkdir(stat.S_IRWXU, exist_ok=True)
        if not hasattr(os, "geteuid"):  # Windows keeps other users out of a user's profile.
            return folder if folder.is_dir() and folder.is_relative_to(Path.home()) else None
        # Whoever can write to the home could swap the folder for one of their own.
        modes = [path.stat() for path in (home, folder)]
    except (OSError, RuntimeError):
        return None
    is_open = any(x.st_uid != os.geteuid() or x.st_mode & stat.S_IWOTH for x in modes)
    return None if is_open or modes[1].st_mode & stat.S_IWGRP else folder
