"""The base of datasets that give batches by number."""

import itertools
from collections.abc import Iterator, Sized
from typing import Any

from keraslite import arguments


class PyDataset:
    """Subclass it with `__getitem__(index)`, which returns a whole batch, and `__len__`.

    A batch is `x`, `(x, y)` or `(x, y, sample_weight)`.

    Args:
        workers: How many threads load batches while the model computes. With 0, each batch is
            loaded in the calling thread.
        use_multiprocessing: Whether the workers are processes, which suits loading in pure Python.
        max_queue_size: The most batches that are loaded ahead.

    >>> class Counting(PyDataset):
    ...     def __len__(self):
    ...         return 3
    ...     def __getitem__(self, index):
    ...         return np.full((2, 1), index)
    >>> [int(batch.sum()) for batch in Counting()]
    [0, 2, 4]
    """

    # Class attributes, for subclasses that do not call `super().__init__()`.
    workers = 1
    use_multiprocessing = False
    max_queue_size = 10

    def __init__(
        self, workers: int = 1, use_multiprocessing: bool = False, max_queue_size: int = 10
    ) -> None:
        self.workers = arguments.integer("workers", workers, 0)
        self.use_multiprocessing = use_multiprocessing
        self.max_queue_size = arguments.integer("max_queue_size", max_queue_size)

    def __getitem__(self, index: int) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must implement `__getitem__`.")

    def __iter__(self) -> Iterator[Any]:
        count = self.num_batches
        return (self[index] for index in (itertools.count() if count is None else range(count)))

    @property
    def num_batches(self) -> int | None:
        """The length. Override it to return None for a dataset with no end."""
        if not isinstance(self, Sized):
            raise NotImplementedError(
                f"{type(self).__name__} must implement `__len__` or the property `num_batches`."
            )
        return len(self)

    def on_epoch_begin(self) -> None:
        """Called before an epoch's first batch is loaded."""

    def on_epoch_end(self) -> None:
        """Called after an epoch's last batch: the place to shuffle."""


Sequence = PyDataset
