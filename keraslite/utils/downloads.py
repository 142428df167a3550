"""Downloading files into the cache that keraslite shares with Keras."""

import contextlib
import os
from collections.abc import Generator
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from keraslite import arguments, filesystem
from keraslite.backend.imports import keeping_random_states
from keraslite.console import is_interactive_logging_enabled
from keraslite.saving import files
from keraslite.utils import cache
from keraslite.utils.archives import extract_archive

if TYPE_CHECKING:
    from urllib.request import Request

_CHUNK_BYTES = 1 << 16
_TIMEOUT_SECONDS = 30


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

    The copy is `cache_dir/cache_subdir/fname`. It is downloaded if it is absent or fails
    `file_hash`. A failed download leaves the cache as it was.

    Args:
        fname: The name of the copy. By default, the last part of `origin`.
        origin: An http, https or file URL.
        untar: As `extract`, for a tar archive.
        md5_hash: As `file_hash`, for MD5.
        file_hash: The file's SHA-256 or MD5 hash, in hexadecimal.
        cache_subdir: The folder within `cache_dir`.
        hash_algorithm: "sha256", "md5", or "auto" to tell by the hash's length.
        extract: Whether to unpack the file.
        archive_format: "tar", "zip", a list of them, or "auto" for either.
        cache_dir: By default `$KERAS_HOME`, else `~/.keras`, else a private temporary folder.
        force_download: Whether to download a file that is already in the cache.
    """
    if origin is None:
        raise ValueError("get_file needs `origin`, the URL to download.")
    if file_hash is None and md5_hash is not None:
        file_hash, hash_algorithm = md5_hash, "md5"
    checksum = _checksum(file_hash, hash_algorithm)
    name, cache_subdir = _file_name(fname, origin), filesystem.local_path(cache_subdir)
    unpack = extract or untar
    # Keras's names for the archive and its contents, so that each finds the other's.
    if unpack and fname and "." in name:
        saved_as, unpacked_as = name, f"{name.partition('.')[0]}_extracted"
    else:
        saved_as, unpacked_as = f"{name}_archive" if unpack else name, name

    def has_file(folder: Path) -> bool:
        return not (force_download or unpack) and _is_intact(folder / saved_as, checksum)

    if cache_dir is None:
        folder = cache.default_folder(cache_subdir, has_file)
    else:
        folder = Path(filesystem.local_path(cache_dir)) / cache_subdir
    target, contents = folder / saved_as, folder / unpacked_as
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


class _Checksum(NamedTuple):
    algorithm: str
    digits: str

    def start(self) -> Any:
        """A `hashlib` object, whose class has no public name."""
        import hashlib

        # Systems in FIPS mode refuse MD5 without this flag.
        return hashlib.new(self.algorithm, usedforsecurity=False)


def _checksum(file_hash: str | None, algorithm: str) -> _Checksum | None:
    algorithm = arguments.one_of("hash_algorithm", algorithm, ("auto", "sha256", "md5"))
    if file_hash is None:
        return None
    digits = file_hash.strip().lower()
    if algorithm == "auto":
        algorithm = "sha256" if len(digits) == 64 else "md5"
    return _Checksum(algorithm, digits)


def _is_intact(path: Path, checksum: _Checksum | None) -> bool:
    import hashlib

    try:
        with path.open("rb") as file:
            if checksum is None:
                return True
            return bool(hashlib.file_digest(file, checksum.start).hexdigest() == checksum.digits)
    except OSError:
        return False


def _download(origin: str, target: Path, checksum: _Checksum | None) -> None:
    from http.client import HTTPException

    if not origin.lower().startswith(("http://", "https://", "file:")):
        raise ValueError(f"`origin` must be an http, https or file URL; received {origin!r}.")
    exists = os.path.exists(target)
    state = "is there but could not be replaced" if exists else "is not in the cache"
    digest = checksum.start() if checksum else None
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with files.replacing(target) as file, contextlib.closing(_chunks(origin)) as chunks:
            for chunk in chunks:
                file.write(chunk)
                if digest:
                    digest.update(chunk)
            if checksum and digest and digest.hexdigest() != checksum.digits:
                raise ValueError(
                    f"The {checksum.algorithm} hash of {origin} is {digest.hexdigest()}, but "
                    f"`file_hash` is {checksum.digits}. The download was discarded."
                )
    except (OSError, HTTPException) as error:
        raise OSError(
            f"{target.name} {state}. Download {origin} by other means and save it as {target}, "
            f"or set KERAS_HOME to a folder that has it. The download failed with: {error}"
        ) from error


def _chunks(url: str) -> Generator[bytes, None, None]:
    """The content at `url`, piece by piece, with a progress bar on the standard error stream."""
    from urllib.error import HTTPError
    from urllib.request import urlopen

    with keeping_random_states():
        from rich import console, progress

    is_quiet = url.lower().startswith("file:") or not is_interactive_logging_enabled()
    display = progress.Progress(
        progress.BarColumn(),
        progress.DownloadColumn(),
        progress.TimeRemainingColumn(),
        console=console.Console(stderr=True, quiet=is_quiet),
        redirect_stdout=False,
        redirect_stderr=False,
    )
    try:
        response = urlopen(_request(url), timeout=_TIMEOUT_SECONDS)
    except HTTPError as error:
        error.close()
        raise
    with response, display:
        stated = response.headers.get("Content-Length", "")
        size, received = int(stated) if stated.isdecimal() else None, 0
        task = display.add_task("", total=size)
        while chunk := response.read(_CHUNK_BYTES):
            received += len(chunk)
            display.update(task, completed=received)
            yield chunk
    if size is not None and received < size:
        raise ConnectionError(f"the connection closed after {received:,} of {size:,} bytes")


def _request(url: str) -> "Request":
    """A request for a URL as people write it, with spaces, any letters, or `user:password@`."""
    import base64
    import string
    from urllib.parse import quote, unquote_to_bytes, urlsplit
    from urllib.request import Request

    parts = urlsplit(url)
    login, _, host = parts.netloc.rpartition("@")
    path, query = (quote(part, string.punctuation) for part in (parts.path, parts.query))
    address = parts._replace(netloc=host, path=path, query=query).geturl()
    # Many hosts turn away urllib's own name.
    request = Request(address, headers={"User-Agent": "keraslite"})
    if login:
        encoded = base64.b64encode(unquote_to_bytes(login if ":" in login else f"{login}:"))
        request.add_unredirected_header("Authorization", f"Basic {encoded.decode()}")
    return request
