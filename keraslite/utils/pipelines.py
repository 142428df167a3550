"""The datasets that the `*_dataset_from_*` functions return."""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from keraslite import arguments
from keraslite.backend import seeds, tree
from keraslite.utils.py_dataset import PyDataset


class Pipeline(PyDataset):
    """Batches that are loaded when asked for, with the commonest methods of `tf.data.Dataset`.

    `fetch(index, epoch)` gives one element. Each pass over the dataset is a new epoch.
    """

    class_names: list[str] | None = None
    file_paths: list[str] | None = None

    def __init__(self, length: int, fetch: Callable[[int, int], Any]) -> None:
        super().__init__()
        self._length, self._fetch, self._epoch = length, fetch, 0

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: int) -> Any:
        if not -self._length <= index < self._length:
            raise IndexError(f"This dataset has {self._length} elements, so no element {index}.")
        return self._fetch(index % self._length, self._epoch)

    def __iter__(self) -> Iterator[Any]:
        epoch = self._epoch
        self._epoch += 1
        return (self._fetch(index, epoch) for index in range(self._length))

    def on_epoch_end(self) -> None:
        self._epoch += 1

    def _seek(self, epoch: int) -> None:
        """Lets `fit` choose the order from the model's state, so that a resumed run is the same."""
        self._epoch = epoch

    def as_numpy_iterator(self) -> Iterator[Any]:
        """The elements, with any tensors in them as NumPy arrays."""
        return (tree.map_structure(np.asarray, element) for element in self)

    def cardinality(self) -> int:
        return self._length

    def _derived(self, length: int, fetch: Callable[[int, int], Any]) -> "Pipeline":
        derived = Pipeline(length, fetch)
        derived.class_names = self.class_names
        return derived

    def map(
        self,
        map_func: Callable[..., Any],
        num_parallel_calls: Any = None,
        deterministic: Any = None,
    ) -> "Pipeline":
        """`map_func(x, y)` of each element, in order. The other arguments only tune TensorFlow."""

        def fetch(index: int, epoch: int) -> Any:
            element = self._fetch(index, epoch)
            return map_func(*element) if isinstance(element, tuple) else map_func(element)

        return self._derived(self._length, fetch)

    def take(self, count: int) -> "Pipeline":
        """The first `count` elements of the first epoch, so `skip(count)` is always the rest."""
        return self._part(0, self._bounded(count))

    def skip(self, count: int) -> "Pipeline":
        """The elements that `take(count)` leaves."""
        return self._part(self._bounded(count), self._length)

    def _bounded(self, count: int) -> int:
        count = arguments.integer("count", count, -1)
        return self._length if count == -1 else min(count, self._length)

    def _part(self, start: int, stop: int) -> "Pipeline":
        return self._derived(stop - start, lambda index, _: self._fetch(start + index, 0))

    def cache(self, filename: str = "") -> "Pipeline":
        """Keeps the first epoch's elements in memory, and gives them in every epoch."""
        arguments.refuse("cache", filename=filename or None)
        stored = functools.cache(lambda index: _copied(self._fetch(index, 0)))
        # A later `map` may work in place, as `x /= 255` does, and would do so again each epoch.
        return self._derived(self._length, lambda index, _: _copied(stored(index)))

    def prefetch(self, buffer_size: Any = None) -> "Pipeline":
        """This dataset: `fit`, `evaluate` and `predict` already load ahead."""
        return self

    def shuffle(
        self,
        buffer_size: Any = None,
        seed: int | None = None,
        reshuffle_each_iteration: bool = True,
    ) -> "Pipeline":
        """The elements in a random order. All are shuffled, since that needs no buffer."""
        order = _orders(self._length, seed)

        def fetch(index: int, epoch: int) -> Any:
            epoch = epoch if reshuffle_each_iteration else 0
            return self._fetch(int(order(epoch)[index]), epoch)

        return self._derived(self._length, fetch)

    def batch(
        self, batch_size: int, drop_remainder: bool = False, num_parallel_calls: Any = None
    ) -> "Pipeline":
        """Stacks the single examples of a dataset that was made with `batch_size=None`."""
        size = arguments.integer("batch_size", batch_size)

        def fetch(index: int, epoch: int) -> Any:
            members = range(self._length)[index * size : (index + 1) * size]
            return tree.map_structure(_stacked, *(_copied(self._fetch(i, epoch)) for i in members))

        rounded = math.floor if drop_remainder else math.ceil
        return self._derived(rounded(self._length / size), fetch)


def _copied(element: Any) -> Any:
    """The element with arrays of its own, which whatever made it cannot overwrite."""
    return tree.map_structure(lambda x: x.copy() if isinstance(x, np.ndarray) else x, element)


def _stacked(*items: Any) -> NDArray[Any]:
    return np.array(items, object) if isinstance(items[0], str) else np.stack(items)


def _orders(count: int, seed: int | None) -> Callable[[int], NDArray[Any]]:
    key = seeds.key_of(seeds.fresh_seed() if seed is None else seed)
    return functools.lru_cache(2)(
        lambda epoch: np.random.default_rng([key, epoch]).permutation(count)
    )


def in_batches(
    count: int,
    load: Callable[[NDArray[Any]], Any],
    batch_size: int | None,
    shuffle: bool,
    seed: int | None,
) -> Pipeline:
    """Batches of `count` examples, which `load` gives by their numbers.

    They come in their own order first and, with `shuffle`, in a new one in each later epoch.
    """
    size = 1 if batch_size is None else arguments.integer("batch_size", batch_size)
    order = _orders(count, seed) if shuffle else None

    def fetch(index: int, epoch: int) -> Any:
        numbers = np.arange(index * size, min((index + 1) * size, count))
        batch = load(order(epoch)[numbers] if order and epoch else numbers)
        return batch if batch_size else tree.map_structure(lambda part: part[0], batch)

    return Pipeline(math.ceil(count / size), fetch)


def first_order(count: int, shuffle: bool, seed: int | None) -> NDArray[Any]:
    """Keras's order for this seed, so that a split holds the same examples here as there."""
    if not shuffle:
        return np.arange(count)
    seed = seeds.fresh_seed() if seed is None else seed
    return np.random.RandomState(seed % 2**32).permutation(count)
