"""Working ahead in threads, while the elements keep their order."""

import collections
import contextlib
import itertools
import pickle
import random
import time
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from keraslite.backend.contract.cores import usable_cores
from keraslite.data.passes import Pass
from keraslite.data.stage import Gather, OneToOne, Positions, Stage
from keraslite.data.values import Element
from keraslite.workers import Threads, kept_threads

if TYPE_CHECKING:
    from concurrent.futures import Future

T = TypeVar("T")

AUTOTUNE = -1
DEFAULT_BUFFER = 10
_MOST_THREADS = 8
# Handing a call to a thread and waking the caller again costs up to a fifth of this.
_SHORTEST_SECONDS = 5e-4
_TIMED_CALLS = 3
_END: Any = object()

# The threads that read files are kept, since new ones are slow to reach an idle core.
_loaders = kept_threads()


def core_count() -> int:
    """The number of threads that can compute at once."""
    return min(usable_cores(), _MOST_THREADS)


def _global_random_state() -> object:
    return random.getstate(), pickle.dumps(np.random.get_state(legacy=False))


def _timed(call: Callable[[], T]) -> tuple[T, float | None]:
    """The result and the seconds that it took. Those are None if it drew from a global generator.

    Such code must stay on the caller's thread, or the order of its draws would depend on timing.
    """
    state, start = _global_random_state(), time.perf_counter()
    result = call()
    seconds = time.perf_counter() - start
    return result, seconds if state == _global_random_state() else None


def in_parallel(calls: Iterable[Callable[..., T]], threads: int) -> Iterator[T]:
    """The result of each call. With AUTOTUNE, threads are used if the first calls are slow.

    Once it is settled that no threads are used, each call gets `is_alone=True`.
    """
    calls, is_automatic = iter(calls), threads == AUTOTUNE
    threads = core_count() if is_automatic else threads
    # The first calls run alone in any case, since they may build layers.
    for call in itertools.islice(calls, (threads > 1) * (_TIMED_CALLS if is_automatic else 2)):
        result, seconds = _timed(call)
        if seconds is None or (is_automatic and seconds < _SHORTEST_SECONDS):
            threads = 1
        yield result
    if threads == 1:
        yield from (call(is_alone=True) for call in calls)
    else:
        with contextlib.closing(Threads(threads)) as pool:
            yield from _pooled(calls, pool, 2 * threads)


def on_all_cores(calls: Iterable[Callable[[], T]], count: int) -> Iterator[T]:
    """The results of `count` calls of keraslite's own code, which draws no random numbers."""
    if (threads := core_count()) > 1 and count > 1:
        return _pooled(iter(calls), _loaders(threads), threads + 1)
    return (call() for call in calls)


def _pooled(calls: Iterator[Callable[[], T]], pool: Threads, depth: int) -> Iterator[T]:
    pending: collections.deque[Future[T]] = collections.deque()
    try:
        while True:
            try:
                pending.extend(map(pool.submit, itertools.islice(calls, depth - len(pending))))
            except Exception:  # The results before an error come first.
                yield from (future.result() for future in pending)
                raise
            if not pending:
                return
            yield pending.popleft().result()
    finally:
        for future in pending:
            future.cancel()


def ahead(stream: Iterator[Element], depth: int, waits: bool = False) -> Iterator[Element]:
    """The same elements, of which a thread reads up to `depth` before they are asked for.

    If it `waits`, the thread starts only when the second is asked for.
    """

    def advance() -> Element:
        return next(stream, _END)

    first, seconds = _timed(advance)
    if first is _END:
        return
    if seconds is None:
        yield from itertools.chain([first], stream)
        return
    if waits:
        yield first
    calls = itertools.chain([] if waits else [lambda: first], itertools.repeat(advance))
    with contextlib.closing(Threads(1)) as thread:
        yield from itertools.takewhile(lambda x: x is not _END, _pooled(calls, thread, depth + 1))


class Prefetch(OneToOne):
    def __init__(self, source: Stage, depth: int) -> None:
        super().__init__(source)
        self._depth = DEFAULT_BUFFER if depth == AUTOTUNE else depth

    def read(self, this_pass: Pass, positions: Positions) -> Iterator[Element]:
        stream = self.source.read(this_pass, positions)
        return ahead(stream, self._depth) if self._depth and self.is_slow else stream

    def gatherer(self, this_pass: Pass) -> Gather | None:
        return None if self.is_slow else self.source.gatherer(this_pass)

    def remixed_part(self, chosen: range) -> Stage | None:
        part = self.source.remixed_part(chosen)
        return part and Prefetch(part, self._depth)
