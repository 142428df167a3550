"""Blocks: the batches that one dispatch can run."""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from keraslite.backend import processes, tree
from keraslite.backend.contract.memory import aligned_empty
from keraslite.backend.tensor import Tensor
from keraslite.training import sharing
from keraslite.training.intake import Intake, length_of
from keraslite.training.triples import Triple

# Large, since each dispatch copies the weights. From 32 MiB, glibc maps fresh pages for each block.
BLOCK_BYTES = 24 << 20
MOST_BATCHES_A_BLOCK, MOST_ROWS_A_BLOCK = 1 << 10, 1 << 15
# The capacity for a batch on its own. At 1, XLA sees that every step reads the same data and
# moves work out of the loop, where it rounds otherwise than in a full block.
LONE_CAPACITY = 2


# Numbers of rows in the user's arrays.
Rows: TypeAlias = range | NDArray[Any]


class Batch(NamedTuple):
    """The arrays of one step, and where they came from unless they were streamed."""

    data: Triple
    rows: Rows | None = None
    # Whether `data` has only this process's rows.
    is_share: bool = False

    def shared_out(self) -> "Batch":
        """This process's rows of a batch that all of them have, if it divides."""
        if not sharing.divides(length_of(self.data)):
            return self
        return Batch(map_arrays(lambda x: sharing.share_of(x, 0), self.data), is_share=True)


class Block:
    """`count` batches of one shape, stacked, then unwritten room up to a capacity.

    Every block of one batch shape has the same capacity, so one compilation serves all.
    """

    def __init__(self, data: Triple, count: int, rows: Rows | None, is_share: bool = False) -> None:
        self.data, self.count, self._rows = data, count, rows
        # Whether `data` has only this process's rows of each batch.
        self.is_share = is_share
        # The runner keeps the data here as tensors.
        self.placed: Any = None

    def as_share(self) -> "Block":
        """This block as one process's part of a larger one, whose rows have no numbers."""
        return Block(self.data, self.count, None, is_share=True)

    def batch(self, index: int) -> Batch:
        """One whole batch."""
        data = map_arrays(lambda array: array[index], self.data)
        if self.is_share:
            data = map_arrays(lambda array: sharing.joined(array, 0), data)
        size = length_of(data)
        return Batch(data, None if self._rows is None else self._rows[index * size :][:size])


class Pace(NamedTuple):
    """What the consumer of blocks tells their source."""

    # The most batches worth reading ahead of the steps, now.
    read_ahead: Callable[[], int] = lambda: 1
    # The size of a step's outputs for this batch.
    output_bytes: Callable[[Triple], int] = lambda _: 0
    # Moves a block to the device, where that is worth doing ahead of its steps.
    move: Callable[[Block], None] | None = None
    # Whether each process has data of its own.
    presplit: bool = False

    def shares(self, intake: Intake) -> bool:
        """Whether each process should keep only its own rows of the batches that divide."""
        # Text cannot pass between processes, which an uncompiled step would need.
        return processes.count() > 1 and not (self.presplit or intake.needs.reads_text)

    def capacity(self, data: Triple) -> int:
        size = sum(x.nbytes for x in tree.flatten(data) if x is not None)
        size += 3 * self.output_bytes(data)  # Each dispatch clears all the room for outputs.
        fitting = min(BLOCK_BYTES // max(size, 1), MOST_ROWS_A_BLOCK // length_of(data))
        return min(max(fitting, 1), MOST_BATCHES_A_BLOCK)


def map_arrays(fn: Callable[..., Any], data: Any, *others: Any) -> Any:
    """`tree.map_structure`, leaving None as it is."""
    if not others and isinstance(data, (np.ndarray, Tensor)):
        return fn(data)
    return tree.map_structure(lambda x, *rest: x if x is None else fn(x, *rest), data, *others)


def signature(data: Any, first_axis: int = 0) -> Any:
    """Equal for data that one compilation serves."""
    leaves, structure = tree.split(data)
    return structure, *[x if x is None else (x.shape[first_axis:], x.dtype) for x in leaves]


def gathered(intake: Intake, data: Triple, order: Rows, size: int, pace: Pace) -> Iterator[Block]:
    """The rows `order` of arrays as batches of `size`, copied a block at a time.

    Of batches that divide among several processes, only this one's share is read.
    """

    def take(rows: Rows, padded: int = 0) -> Triple:
        index = slice(rows.start, rows.stop) if isinstance(rows, range) else rows
        return intake.take(data, index, padded)

    whole = len(order) - len(order) % size
    first = take(order[:size]) if whole else None
    capacity = pace.capacity(first) if first else 1
    shares = pace.shares(intake) and sharing.divides(size)
    if shares:
        sharing.require_same(first)
    height = size // processes.count() if shares else size
    for start in range(0, whole, capacity * size):
        rows = order[start : min(start + capacity * size, whole)]
        own = sharing.share_of(np.reshape(rows, (-1, size)), 1).ravel() if shares else rows
        stacked = map_arrays(
            lambda array: array.reshape(capacity, height, *array.shape[1:]),
            take(own, capacity * height),
        )
        yield Block(stacked, len(rows) // size, rows, shares)
    if whole < len(order):
        yield single(Batch(take(order[whole:]), order[whole:]))


def grouped(batches: Iterator[Batch], pace: Pace, most: float = math.inf) -> Iterator[Block]:
    """Runs of batches of one shape as blocks. An error in `batches` comes after those before it."""
    run: list[Batch] = []
    shape, capacity, wanted = None, 1, 1.0
    while True:
        try:
            batch = next(batches, None)
        except BaseException:
            if run:
                yield _stacked(run, capacity)
            raise
        new_shape = None if batch is None else (batch.is_share, signature(batch.data))
        if run and new_shape != shape:
            yield _stacked(run, capacity)
            run = []
        if batch is None:
            return
        if new_shape != shape:
            shape, capacity = new_shape, pace.capacity(batch.data)
        if not run:
            wanted = min(capacity, most, pace.read_ahead())
        run.append(batch)
        if len(run) >= wanted:
            yield _stacked(run, capacity)
            run = []


def _stacked(run: list[Batch], capacity: int) -> Block:
    capacity = capacity if len(run) > 1 else min(capacity, LONE_CAPACITY)

    def stack(*arrays: NDArray[Any]) -> NDArray[Any]:
        if capacity == 1:
            return arrays[0][None]
        block = aligned_empty((capacity, *arrays[0].shape), arrays[0].dtype)
        np.stack(arrays, out=block[: len(arrays)])
        return block

    rows = [batch.rows for batch in run if batch.rows is not None]
    data = map_arrays(stack, *(batch.data for batch in run))
    return Block(data, len(run), np.concatenate(rows) if rows else None, run[0].is_share)


def single(batch: Batch) -> Block:
    """One batch as a block."""
    return _stacked([batch], Pace().capacity(batch.data))
