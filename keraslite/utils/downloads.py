"""Downloading files into the cache that keraslite shares with Keras."""

import contextlib
import os
from pathlib import Path
from typing import Any

from keraslite import arguments
from keraslite.backend.settings import keras_home
from keraslite.utils.archives import extract_archive


def get_file(
    fname: str | os.PathLike[str] | None = None,
    origin: str | None = None,
    untar: bool = False,
    md5_hash: str | None = None,
    file_hash: str | None = None,
    cache_subdir: str | os.PathLike[str] = "datasets",
    hash_algorithm: str = "auto",
    extract: bool = False,
    archive_format: str | list[str] | None = "auto",
    cache_dir: str | os.PathLike[str] | None = None,
    force_download: bool = False,
) -> str:
    """The path of a cached copy of `origin` or, with `extract`, of the folder it unpacks to.

    The copy is `cache_dir/cache_subdir/fname`, under `~/.keras` by default. It is downloaded if it
    is absent or fails `file_hash` (SHA-256 or MD5). A failed download leaves the cache as it was.
    """
    if origin is None:
        raise ValueError("get_file needs `origin`, the URL to download.")
    if file_hash is None and md5_hash is not None:
        file_hash, hash_algorithm = md5_hash, "md5"
    checksum = _checksum(file_hash, hash_algorithm)
    name = _file_name(fname, origin)
    folder = Path(keras_home() if cache_dir is None else cache_dir).expanduser() / cache_subdir
    unpack = extract or untar
    # Keras's names for the archive and its contents, so that each finds the other's.
    if unpack and fname and "." in name:
        target, contents = folder / name, folder / f"{name.partition('.')[0]}_extracted"
    else:
        target, contents = folder / (f"{name}_archive" if unpack else name), folder / name
    if force_download or not _is_intact(target, checksum):
        _download(origin, target, checksum)
    if not unpack or archive_format is None:
        return str(target)
    extract_archive(target, contents, "tar" if untar else archive_format)
    return str(contents)


def _file_name(fname: str | os.PathLike[str] | None, origin: str) -> str:
    from urllib.parse import urlsplit

    name = os.fspath(fname or urlsplit(origin).path.rpartition("/")[2])
    if name in ("", "..") or Path(name).name != name:
        raise ValueError(
            f"`fname` must be a bare file name, but for {origin} it is {name!r}. "
            "Choose the folder with `cache_dir` and `cache_subdir`."
        )
    return name


def _checksum(file_hash: str | None, algorithm: str) -> str | None:
    """The hash in pooch's form, `algorithm:digits`."""
    algorithm = arguments.one_of("hash_algorithm", algorithm, ("auto", "sha256", "md5"))
    if file_hash is None:
        return None
    digits = file_hash.strip().lower()
    if algorithm == "auto":
        algorithm = "sha256" if len(digits) == 64 else "md5"
    return f"{algorithm}:{digits}"


def _is_intact(path: Path, checksum: str | None) -> bool:
    if checksum is None or not path.is_file():
        return path.is_file()
    import pooch

    algorithm, _, digits = checksum.partition(":")
    return bool(pooch.file_hash(str(path), algorithm) == digits)


def _download(origin: str, target: Path, checksum: str | None) -> None:
    import tempfile

    import pooch

    if not origin.lower().startswith(("http://", "https://", "file:")):
        raise ValueError(f"`origin` must be an http, https or file URL; received {origin!r}.")
    state = "is there but could not be replaced" if target.exists() else "is not in the cache"
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        # pooch would skip a forced download if it saw the old copy.
        with tempfile.TemporaryDirectory(dir=target.parent) as staging:
            os.replace(pooch.retrieve(origin, checksum, target.name, staging, None, _fetch), target)
    except OSError as error:
        raise OSError(
            f"{target.name} {state}. Download {origin} by other means and save it as {target}, "
            f"or set KERAS_HOME to a folder that has it. The download failed with: {error}"
        ) from error


def _fetch(url: str, destination: str, _: Any) -> None:
    """A downloader for pooch, which shows progress and also reads `file:` URLs."""
    import shutil
    from urllib.parse import urlsplit
    from urllib.request import url2pathname

    import pooch
    from rich import console, progress

    if urlsplit(url).scheme == "file":
        shutil.copyfile(url2pathname(urlsplit(url).path), destination)
        return
    columns = (progress.BarColumn(), progress.DownloadColumn(), progress.TimeRemainingColumn())
    with contextlib.ExitStack() as stack:
        display = progress.Progress(*columns, console=console.Console(stderr=True))
        download = pooch.HTTPDownloader(
            _Bar(stack.enter_context(display)),
            chunk_size=1 << 16,
            # The checksum is of the stored bytes, so the server must not compress them again.
            headers={"Accept-Encoding": "identity"},
            # After an error, pooch would leave the connection open.
            hooks={"response": lambda response, **_: stack.enter_context(response)},
        )
        download(url, destination, None)


class _Bar:
    """A rich progress display, with the methods that pooch calls on a tqdm bar."""

    total = 0

    def __init__(self, display: Any) -> None:
        self._display, self._task = display, display.add_task("", total=None)

    def update(self, size: int) -> None:
        self._display.update(self._task, total=self.total or None, advance=size)

    def reset(self) -> None:
        if self.total:
            self._display.reset(self._task)

    def close(self) -> None:
        self._display.refresh()
