"""Blocks: the batches that one dispatch can run."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from keraslite.backend import tree
from keraslite.training.intake import Intake, length_of
from keraslite.training.triples import Triple

BLOCK_BYTES = 4 << 20
MOST_BATCHES_A_BLOCK = 256


class Batch(NamedTuple):
    """The arrays of one step, and their rows in the user's arrays unless they were streamed."""

    data: Triple
    rows: Sequence[int] | NDArray[Any] | None = None


class Block:
    """`count` batches of one shape, stacked, then zeros up to `capacity`.

    Every block of one batch shape has the same capacity, so one compilation serves all.
    """

    def __init__(self, data: Triple, count: int, rows: Sequence[Any] | None = None) -> None:
        self.data, self.count, self._rows = data, count, rows
        self.capacity = length_of(data)
        # The runner keeps the data here once it is on the device.
        self.placed: Any = None

    def batch(self, index: int) -> Batch:
        rows = None if self._rows is None else self._rows[index]
        return Batch(map_arrays(lambda array: array[index], self.data), rows)


class Pace(NamedTuple):
    """What the consumer of blocks tells their source."""

    # The most batches worth reading ahead of the steps, now.
    read_ahead: Callable[[], int] = lambda: 1
    # The size of a step's outputs for this batch.
    output_bytes: Callable[[Triple], int] = lambda _: 0

    def capacity(self, data: Triple) -> int:
        size = self.output_bytes(data) + sum(x.nbytes for x in tree.flatten(data) if x is not None)
        return min(max(BLOCK_BYTES // max(size, 1), 1), MOST_BATCHES_A_BLOCK)


def map_arrays(fn: Callable[..., Any], data: Any, *others: Any) -> Any:
    """`tree.map_structure`, leaving None as it is."""
    return tree.map_structure(lambda x, *rest: x if x is None else fn(x, *rest), data, *others)


def signature(data: Any, first_axis: int = 0) -> Any:
    """Equal for data that one compilation serves."""
    leaves, structure = tree.split(data)
    return structure, *[x if x is None else (x.shape[first_axis:], x.dtype) for x in leaves]


def gathered(
    intake: Intake, data: Triple, order: range | NDArray[Any], size: int, pace: Pace
) -> Iterator[Block]:
    """The rows `order` of arrays as batches of `size`, copied a block at a time."""

    def take(rows: range | NDArray[Any], padded: int = 0) -> Triple:
        index = slice(rows.start, rows.stop) if isinstance(rows, range) else rows
        return intake.take(data, index, padded)

    def block(rows: range | NDArray[Any], size: int, capacity: int) -> Block:
        flat = take(rows, capacity * size)
        stacked = map_arrays(lambda array: array.reshape(capacity, size, *array.shape[1:]), flat)
        return Block(stacked, len(rows) // size, np.reshape(_numbers(rows), (-1, size)))

    whole = len(order) - len(order) % size
    if whole:
        capacity = pace.capacity(take(order[:size]))
        for start in range(0, whole, capacity * size):
            yield block(order[start : min(start + capacity * size, whole)], size, capacity)
    if whole < len(order):
        yield block(order[whole:], len(order) - whole, 1)


def _numbers(rows: range | NDArray[Any]) -> Any:
    return np.arange(rows.start, rows.stop) if isinstance(rows, range) else rows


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
        new_shape = None if batch is None else signature(batch.data)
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
    stack = functools.partial(_stack, capacity if len(run) > 1 else 1)
    return Block(map_arrays(stack, *(x.data for x in run)), len(run), [x.rows for x in run])


def _stack(capacity: int, *arrays: NDArray[Any]) -> NDArray[Any]:
    if capacity == 1:
        return arrays[0][None]
    block = np.empty((capacity, *arrays[0].shape), arrays[0].dtype)
    block[: len(arrays)], block[len(arrays) :] = arrays, 0
    return block


def single(data: Triple) -> Block:
    """One batch as a block."""
    return _stacked([Batch(data, range(length_of(data)))], 1)
