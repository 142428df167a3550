"""Threads that share the tiles of a batch. NumPy's kernels release the interpreter's lock."""

import collections
import contextlib
import functools
import itertools
import os
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from keraslite.backend.contract import Shape
from keraslite.backend.contract.cores import usable_cores
from keraslite_numpy import blas
from keraslite_numpy.graph import Host

if TYPE_CHECKING:
    from concurrent.futures import Future, ThreadPoolExecutor

# More threads than this queue for the interpreter's lock, so BLAS's own threads are left to work.
MOST_WORKERS = 4


@functools.cache
def cores() -> int:
    """As many as BLAS would use, so that OPENBLAS_NUM_THREADS and its like limit us too."""
    return min(blas.threads(), usable_cores())


@functools.cache
def _pool() -> "ThreadPoolExecutor":
    # Imported here, since the import fails once the main thread has ended.
    from concurrent.futures import ThreadPoolExecutor

    shares, count = itertools.count(), cores()

    def settle() -> None:
        # Linux wakes a thread on the core of its waker, where brief jobs would run in turn.
        # Both settings hold for this thread alone.
        if hasattr(os, "sched_setaffinity"):
            with contextlib.suppress(OSError):
                os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[next(shares) :: count])
        np.seterr(all="ignore")

    return ThreadPoolExecutor(count, "keraslite", settle)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)


def map_tiles(
    bodies: Sequence[Callable[..., None]],
    tiles: int,
    shapes: Sequence[Shape],
    whole: Sequence[Host],
    split: Sequence[Host],
) -> None:
    """Call `body(*whole, *parts)` for each tile of these `shapes`. Each thread has a body."""
    parts = [x.reshape(tiles, *shape) for x, shape in zip(split, shapes, strict=True)]
    pending = iter(range(tiles))

    def work(body: Callable[..., None]) -> None:
        for tile in pending:
            body(*whole, *[x[tile, ...] for x in parts])

    if len(bodies) == 1:
        work(bodies[0])
        return

    def work_serially(body: Callable[..., None]) -> None:
        blas.serially(work, body)

    job = work_serially if blas.per_thread_libraries() else work
    started: list[Future[None]] = []
    try:
        try:
            for body in bodies:
                started.append(_pool().submit(job, body))
        except RuntimeError as error:
            # Pools take no work once the main thread has ended, as in an exit handler.
            if "shutdown" not in str(error):
                raise
            work(bodies[len(started)])
        for future in started:
            future.result()
    except BaseException:
        collections.deque(pending, maxlen=0)  # The threads stop after the tiles that they hold.
        raise
