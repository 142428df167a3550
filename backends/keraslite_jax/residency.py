"""Keeping the machine code of only so many programs loaded.

XLA maps a few hundred regions of memory for one training step, and aborts when Linux refuses it
more, which a few hundred batch shapes bring about. So some programs are stored as bytes.
Loading one again takes about a twentieth of the time of compiling it.
"""

import pickle
import random
import threading
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any, Protocol

import jax

# A loaded training step takes about 10 MB, and a stored one about half a megabyte.
MOST_LOADED = 128
# Unloading cannot help if something else has filled the process with mappings.
FEWEST_LOADED = 8
# Half of Linux's default limit, which leaves room for large programs and for other libraries.
MOST_MAPPINGS = 1 << 15


class Unloadable(Protocol):
    def unload(self) -> None: ...


_loaded = weakref.WeakSet[Unloadable]()
_lock = threading.RLock()
# A generator of its own, so that nobody's seeded sequence moves.
_chooser = random.Random(0)


def _mappings() -> int:
    try:
        return Path("/proc/self/maps").read_bytes().count(b"\n")
    except OSError:
        return 0


def admit(program: Unloadable) -> None:
    """Note that `program` has been loaded, and unload some others if there are too many.

    They are chosen at random. Epochs repeat their shapes in a cycle, so the one that has been idle
    longest is the one that is needed next.
    """
    with _lock:
        count = len(others := list(_loaded))
        if count >= MOST_LOADED or (count >= FEWEST_LOADED and _mappings() > MOST_MAPPINGS):
            for chosen in _chooser.sample(others, 1 + count // 16):
                _loaded.discard(chosen)
                chosen.unload()
        _loaded.add(program)


def serialized(executable: jax.stages.Compiled) -> bytes | None:
    """`executable` as bytes that `loaded` takes. None if it can only be compiled again."""
    device = jax.local_devices()[0]
    if any(x.device_set != {device} for x in jax.tree.leaves(executable.output_shardings)):
        return None
    try:
        # This API is public, but may still move, and does not take every program.
        from jax.experimental.serialize_executable import serialize

        code: bytes = serialize(executable)[0]
    except (ImportError, ValueError, NotImplementedError, jax.errors.JaxRuntimeError):
        return None
    except (AttributeError, pickle.PicklingError):  # The program calls Python, as to print.
        return None
    return code


def loaded(code: bytes, inputs: Any, outputs: Any) -> jax.stages.Compiled:
    """The executable again, given the tree structures of its arguments and results."""
    from jax.experimental.serialize_executable import deserialize_and_load

    devices = jax.local_devices()[:1]
    executable: jax.stages.Compiled = deserialize_and_load(code, inputs, outputs, None, devices)
    return executable


def stored(
    executable: jax.stages.Compiled, code: bytes | None
) -> Callable[[], jax.stages.Compiled] | None:
    """A function that loads `executable` again. None if it must be compiled again instead.

    One that was loaded needs the `code` that it came from: XLA would save it without its kernels.
    """
    code, trees = code or serialized(executable), (executable.in_tree, executable.out_tree)
    return None if code is None else lambda: loaded(code, *trees)
