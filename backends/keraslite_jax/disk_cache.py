"""Keeping programs that were slow to compile, so that a script's next run only loads them.

JAX has such a cache too, but turning that on would affect every user of JAX in the process.
"""

import contextlib
import functools
import hashlib
import os
import platform
import sys
import time
from pathlib import Path

import jax
import jaxlib
import numpy as np

from keraslite.backend.contract.cores import usable_cores
from keraslite.backend.contract.folders import private_folder
from keraslite_jax import jaxprs, residency
from keraslite_jax.options import Options

FOLDER = "compiled"
# A program that compiles faster than this is not worth a file.
FEWEST_SECONDS = 2.0
MOST_BYTES = 256 << 20
_DIGEST_BYTES = 32


def yields_to_jax() -> bool:
    """Whether JAX's own cache is on, from which any executable may have been loaded."""
    settings = jax.config.values
    return bool(settings["jax_enable_compilation_cache"] and settings["jax_compilation_cache_dir"])


def compile(
    traced: jax.stages.Traced, options: Options
) -> tuple[jax.stages.Compiled, bytes | None]:
    """The executable of `traced` and, if it came from the cache, the bytes that it was made of."""
    lowered = traced.lower()
    if yields_to_jax() or not jax.config.values["jax_enable_compilation_cache"]:
        return lowered.compile(), None
    # Most users have no folder yet, and small programs then pay nothing for a name.
    name = functools.cache(lambda: _name(traced, lowered, options))
    if (folder := private_folder(FOLDER, create=False)) and name():
        with contextlib.suppress(OSError):
            content = (path := folder / name()).read_bytes()
            digest, code = content[:_DIGEST_BYTES], content[_DIGEST_BYTES:]
            if digest == hashlib.sha256(code).digest():
                path.touch()
                return residency.loaded(code, lowered.in_tree, lowered.out_tree), code
    began = time.perf_counter()
    executable = lowered.compile()
    if time.perf_counter() - began >= FEWEST_SECONDS and name():
        _keep(name(), residency.serialized(executable))
    return executable, None


def _name(traced: jax.stages.Traced, lowered: jax.stages.Lowered, options: Options) -> str:
    """A hash of all that the machine code depends on. Empty if it must not be kept."""
    text = lowered.as_text()
    if "callback" in text:  # The code would refer to Python functions of this process.
        return ""
    versions = jax.__version__, jaxlib.__version__, sys.version
    flags = os.environ.get("XLA_FLAGS"), sorted(jax.config.values.items()), options
    circumstances = repr((versions, flags, _processor(), usable_cores(), str(lowered.in_tree)))
    digest = hashlib.sha256((circumstances + text).encode())
    # From JAX 0.12 the text leaves large constants out, yet the saved executable holds them.
    for constant in jaxprs.constants(traced.jaxpr):
        is_key = jax.dtypes.issubdtype(getattr(constant, "dtype", float), jax.dtypes.prng_key)
        digest.update(np.asarray(jax.random.key_data(constant) if is_key else constant).tobytes())
    return digest.hexdigest()


@functools.cache
def _processor() -> list[str]:
    """What tells this processor from those of other machines that share the home."""
    try:
        lines = Path("/proc/cpuinfo").read_text().partition("\n\n")[0].splitlines()
    except OSError:
        lines = []
    named = [x for x in lines if x.startswith(("model", "flags", "Features", "CPU part"))]
    return [platform.machine(), *(named or [platform.node(), platform.processor()])]


def _keep(name: str, code: bytes | None) -> None:
    """Write the file whole or not at all. Past the limit, delete those unused for longest."""
    if code is None or len(code) > MOST_BYTES or not (folder := private_folder(FOLDER, True)):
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
