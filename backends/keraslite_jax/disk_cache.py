"""Keeping programs that were slow to compile, so that a script's next run only loads them.

JAX has such a cache too, but turning that on would affect every user of JAX in the process.
"""

import contextlib
import functools
import hashlib
import os
import pickle
import platform
import sys
import time
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import TypeAlias

import jax
import jaxlib
import numpy as np

from keraslite.backend.contract import Arrays
from keraslite.backend.contract.cores import usable_cores
from keraslite.backend.contract.folders import private_folder
from keraslite_jax import jaxprs, residency
from keraslite_jax.options import Options

Found: TypeAlias = tuple[jax.stages.Compiled, bytes | None]

FOLDER = "compiled"
# A program that compiles faster than this is not worth a file.
FEWEST_SECONDS = 1.0
MOST_BYTES = 256 << 20
_DIGEST_BYTES = 32


def yields_to_jax() -> bool:
    """Whether JAX's own cache is on, from which any executable may have been loaded."""
    settings = jax.config.values
    return bool(settings["jax_enable_compilation_cache"] and settings["jax_compilation_cache_dir"])


class Lookup:
    """The search for one program, begun before it is traced.

    Loading takes about as long as tracing. So the latest file for such arguments is loaded
    meanwhile, on another core, and is used if it then turns out to be of this very program.
    """

    def __init__(self, arrays: Arrays, is_inference: bool) -> None:
        self._is_on = jax.config.values["jax_enable_compilation_cache"] and not yields_to_jax()
        self._folder = private_folder(FOLDER, create=False) if self._is_on else None
        self._arguments = [(x.shape, x.dtype) for x in arrays], is_inference
        self._guesses: dict[Path, Future[Found | None]] = {}
        # Another process may be deleting files, and Python refuses threads once it is exiting.
        with contextlib.suppress(OSError, RuntimeError):
            if self._folder and (alike := list(self._folder.glob(self._family + "?" * 48))):
                latest, thread = max(alike, key=os.path.getmtime), ThreadPoolExecutor(1)
                self._guesses[latest] = thread.submit(_load, latest)
                thread.shutdown(wait=False)

    @functools.cached_property
    def _family(self) -> str:
        """How names begin for these arguments, on this machine and with these versions."""
        versions = jax.__version__, jaxlib.__version__, sys.version
        flags = os.environ.get("XLA_FLAGS"), sorted(jax.config.values.items())
        circumstances = repr((versions, flags, _processor(), usable_cores(), self._arguments))
        return hashlib.sha256(circumstances.encode()).hexdigest()[:16]

    def _name(
        self, traced: jax.stages.Traced, lowered: jax.stages.Lowered, options: Options
    ) -> str:
        """A hash of all that the machine code depends on. Empty if it must not be kept."""
        text = lowered.as_text()
        if "callback" in text:  # The code would refer to Python functions of this process.
            return ""
        digest = hashlib.sha256(f"{self._family}{options}{lowered.in_tree}{text}".encode())
        # The text lacks the unused arguments and constants, and so does not tell which those were.
        digest.update(repr(list(jaxprs.wiring(traced.jaxpr))).encode())
        # From JAX 0.12 the text leaves large constants out, yet the saved executable holds them.
        for x in jaxprs.constants(traced.jaxpr):
            is_key = jax.dtypes.issubdtype(getattr(x, "dtype", float), jax.dtypes.prng_key)
            digest.update(np.asarray(jax.random.key_data(x) if is_key else x).tobytes())
        return self._family + digest.hexdigest()[:48]

    def compile(self, traced: jax.stages.Traced, options: Options) -> Found:
        """The executable of `traced` and, if it came from a file, the bytes that it was made of."""
        lowered, guesses, self._guesses = traced.lower(), self._guesses, {}
        # Most users have no folder yet, and small programs then pay nothing for a name.
        name = functools.cache(lambda: self._name(traced, lowered, options) if self._is_on else "")
        if self._folder and name():
            path = self._folder / name()
            if found := guesses[path].result() if path in guesses else _load(path):
                with contextlib.suppress(OSError):
                    os.utime(path)
                return found
        guesses.clear()  # Compiling needs the memory.
        began = time.perf_counter()
        executable = lowered.compile()
        is_slow = time.perf_counter() - began >= FEWEST_SECONDS
        if is_slow and name() and (code := residency.serialized(executable)):
            _keep(name(), pickle.dumps((code, lowered.in_tree, lowered.out_tree)))
        return executable, None


def _load(path: Path) -> Found | None:
    """None if the file is missing or damaged."""
    try:
        content = path.read_bytes()
    except OSError:
        return None
    if content[:_DIGEST_BYTES] != hashlib.sha256(content[_DIGEST_BYTES:]).digest():
        return None
    code, *trees = pickle.loads(content[_DIGEST_BYTES:])
    with jax.enable_x64(True):  # The setting belongs to a thread.
        return residency.loaded(code, *trees), code


@functools.cache
def _processor() -> list[str]:
    """What tells this processor from those of other machines that share the home."""
    try:
        lines = Path("/proc/cpuinfo").read_text().partition("\n\n")[0].splitlines()
    except OSError:
        lines = []
    named = [x for x in lines if x.startswith(("model", "flags", "Features", "CPU part"))]
    return [platform.machine(), *(named or [platform.node(), platform.processor()])]


def _keep(name: str, code: bytes) -> None:
    """Write the file whole or not at all. Past the limit, delete those unused for longest."""
    if len(code) > MOST_BYTES or not (folder := private_folder(FOLDER, True)):
        return
    # A full disk, or another process that is tidying up too, must not stop the training.
    with contextlib.suppress(OSError):
        partial = folder / f"{name}.{os.urandom(4).hex()}"
        try:
            partial.write_bytes(hashlib.sha256(code).digest() + code)
            partial.replace(folder / name)
        finally:
            partial.unlink(missing_ok=True)
        room, files = MOST_BYTES, {path: path.stat() for path in folder.glob("[0-9a-f]" * 64 + "*")}
        for path in sorted(files, key=lambda path: -files[path].st_mtime):
            if (room := room - files[path].st_size) < 0:
                path.unlink()
