"""Loading a PyDataset's next batches in the background, while steps run."""

import collections
import contextlib
import functools
import itertools
import random
import threading
import weakref
from collections.abc import Callable, Generator, Iterable
from typing import Any

import numpy as np

from keraslite import arguments
from keraslite.backend import seeds, selection
from keraslite.backend.contract.cores import usable_cores
from keraslite.prefetching.turns import Copied, turns_of
from keraslite.workers import Processes, Threads

# By the id of a dataset. A load that Ctrl-C left running must end before the next one starts.
_locks: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()


def load(dataset: Any, index: int, copy: Callable[[Any], Copied]) -> Copied:
    """One batch, copied before the dataset can fill the same arrays with the next."""
    if _has_several_threads(dataset):
        turns = turns_of(dataset)
        return turns.confirmed(dataset, turns.load(dataset, index, copy), copy)
    with _locks.setdefault(id(dataset), threading.RLock()):
        return copy(dataset[index])


def _has_several_threads(dataset: Any) -> bool:
    return bool(dataset.workers > 1 and not dataset.use_multiprocessing)


def prefetched(
    dataset: Any, indices: Iterable[int], copy: Callable[[Any], Copied], seed: int | None
) -> Generator[Copied, None, None]:
    """The batches of these numbers in order, with up to `max_queue_size` loading ahead."""
    workers = arguments.integer("workers", dataset.workers, 0)
    ahead = max(arguments.integer("max_queue_size", dataset.max_queue_size), workers)
    if not workers:
        yield from (load(dataset, index, copy) for index in indices)
        return
    pending: collections.deque[Any] = collections.deque()
    with contextlib.ExitStack() as stack:
        fetch: Callable[[int], Any] = functools.partial(load, dataset, copy=copy)
        if turns := turns_of(dataset) if _has_several_threads(dataset) else None:
            turns.begin_pass()
            # Confirming a batch may wait for later loads, which would leave a worker idle.
            fetch = functools.partial(turns.load, dataset, copy=copy)
        elif dataset.use_multiprocessing:
            workers = min(workers, usable_cores())
            task = functools.partial(_load_seeded, dataset, seed or seeds.fresh_seed())
            processes = Processes(task, workers, stack)
            fetch = lambda index: copy(processes.call(index))  # noqa: E731
        threads = stack.enter_context(contextlib.closing(Threads(workers)))
        stack.callback(lambda: [future.cancel() for future in pending])
        loads = (threads.submit(fetch, index) for index in indices)
        pending.extend(itertools.islice(loads, ahead))
        while pending:
            data = pending.popleft().result()
            pending.extend(itertools.islice(loads, 1))
            yield turns.confirmed(dataset, data, copy) if turns else data


def _load_seeded(dataset: Any, seed: int, index: int) -> Any:
    if selection.spread is None:  # Another backend's threads and devices are the parent's.
        selection.set_backend(selection.DEFAULT)
    # Worker processes start with equal random state, and would all make the same augmentations.
    for restart in (random.seed, np.random.seed, seeds.restart):
        restart(seeds.key_of(seed + index) % 2**32)
    return dataset[index]
