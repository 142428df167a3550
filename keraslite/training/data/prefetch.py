"""Loading a PyDataset's next batches in the background, while steps run."""

import collections
import contextlib
import itertools
import os
import queue
import random
import signal
import threading
import traceback
import weakref
from collections.abc import Callable, Generator, Iterable
from typing import Any

import numpy as np

from keraslite import arguments
from keraslite.backend import seeds
from keraslite.threads import Threads
from keraslite.training.data.triples import Triple

# By the id of a dataset. A load that Ctrl-C left running must end before the next one starts.
_locks: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()


def load(dataset: Any, index: int, copy: Callable[[Any], Triple]) -> Triple:
    """One batch, copied before the dataset can fill the same arrays with the next."""
    is_serial = dataset.workers <= 1
    with _locks.setdefault(id(dataset), threading.RLock()) if is_serial else threading.Lock():
        return copy(dataset[index])


def prefetched(
    dataset: Any, indices: Iterable[int], copy: Callable[[Any], Triple], seed: int | None
) -> Generator[Triple, None, None]:
    """The batches of these numbers in order, with up to `max_queue_size` loading ahead."""
    workers = arguments.integer("workers", dataset.workers, 0)
    ahead = max(arguments.integer("max_queue_size", dataset.max_queue_size), workers)
    if not workers:
        yield from (load(dataset, index, copy) for index in indices)
        return
    pending: collections.deque[Any] = collections.deque()
    with contextlib.ExitStack() as stack:
        fetch: Callable[..., Triple] = load
        if dataset.use_multiprocessing:
            workers = min(workers, os.cpu_count() or workers)
            fetch = _start_processes(dataset, workers, seed or seeds.fresh_seed(), stack)
        threads = stack.enter_context(contextlib.closing(Threads(workers)))
        stack.callback(lambda: [future.cancel() for future in pending])
        loads = (threads.submit(fetch, dataset, index, copy) for index in indices)
        pending.extend(itertools.islice(loads, ahead))
        while pending:
            data = pending.popleft().result()
            pending.extend(itertools.islice(loads, 1))
            yield data


def _start_processes(
    dataset: Any, count: int, seed: int, stack: contextlib.ExitStack
) -> Callable[..., Triple]:
    """A `load` that runs in worker processes, which `stack` kills.

    Each has a pipe of its own. The standard pools share one, and hang if a worker dies mid-write.
    """
    import multiprocessing

    idle: queue.SimpleQueue[Any] = queue.SimpleQueue()
    pipes = []
    for _ in range(count):
        ours, theirs = multiprocessing.Pipe()
        pipes.append(ours)
        worker = multiprocessing.Process(target=_serve, args=(dataset, theirs, pipes), daemon=True)
        worker.start()
        stack.callback(worker.join)
        stack.callback(worker.kill)
        theirs.close()
        idle.put(ours)

    def fetch(_: Any, index: int, copy: Callable[[Any], Triple]) -> Triple:
        pipe = idle.get()
        try:
            pipe.send((index, seeds.key_of(seed + index) % 2**32))
            batch, error = pipe.recv()
        except (EOFError, OSError):
            raise RuntimeError(f"The worker process that was loading batch {index} died.") from None
        finally:
            idle.put(pipe)
        if error is not None:
            raise error
        return copy(batch)

    return fetch


def _serve(dataset: Any, pipe: Any, parents_pipes: list[Any]) -> None:
    # Ctrl-C reaches the whole process group, and is the parent's to handle.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    for inherited in parents_pipes:  # Held open here, they would hide the parent's death.
        inherited.close()
    with contextlib.suppress(EOFError, ConnectionError):
        while True:
            index, seed = pipe.recv()
            # Workers start with equal random state, and would all make the same augmentations.
            for restart in (random.seed, np.random.seed, seeds.restart):
                restart(seed)
            try:
                pipe.send((dataset[index], None))
            except Exception as error:
                error.add_note(f"In a worker process:\n{traceback.format_exc()}")
                pipe.send((None, error))
