"""Refusing to compute in a process that was forked after JAX had started.

A fork copies none of XLA's threads, so the child would wait for them for ever.
"""

import os
import threading
from pathlib import Path

import jax

# Linux's flag for a process that was forked and has not called `exec` since.
_FORKED_WITHOUT_EXEC = 0x40

_started_here = False
started_in_parent = False


def _after_fork() -> None:
    global _started_here, started_in_parent
    _started_here, started_in_parent = False, started_in_parent or _started_here


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def require_threads() -> None:
    """Start JAX, or raise if its threads were left behind in a parent process."""
    global _started_here
    if _started_here:
        return
    if started_in_parent or _has_lost_threads():
        raise RuntimeError(
            "JAX cannot compute in this process, which was forked after JAX had started in its "
            'parent. Start processes with multiprocessing.get_context("spawn"), fork before the '
            'first model is built, or call keraslite.config.set_backend("numpy") in the child.'
        )
    _started_here = True


def _has_lost_threads() -> bool:
    """Whether the parent had started JAX without keraslite. Only Linux can tell."""
    try:
        flags = int(Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[6])
        if not flags & _FORKED_WITHOUT_EXEC:
            return False
        jax.devices()  # This makes XLA's threads, unless JAX believes that it has them already.
        return len(os.listdir("/proc/self/task")) <= threading.active_count()
    except OSError:
        return False
