"""Blocks: the batches that one dispatch can run."""

import time
from collections.abc import Callable, Hashable, Iterator
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from keraslite.backend import tree
from keraslite.backend.contract.memory import aligned_empty
from keraslite.backend.tensor import Tensor
from keraslite.training.data.triples import Triple, length_of

# Large, since each dispatch copies the weights. From 32 MiB, glibc maps fresh pages for each block.
BLOCK_BYTES = 24 << 20
MOST_BATCHES_A_BLOCK, MOST_ROWS_A_BLOCK = 1 << 10, 1 << 15
# The capacity for a batch on its own. At 1, XLA sees that every step reads the same data and
# moves work out of the loop, where it rounds otherwise than in a full block.
LONE_CAPACITY = 2

# Numbers of rows in the user's arrays.
Rows: TypeAlias = range | NDArray[Any]


class Batch(NamedTuple):
    """The arrays of one step, and the rows that they came from unless they were streamed."""

    data: Triple
    rows: Rows | None = None
    # Whether `data` has only this process's rows.
    is_shard: bool = False


class Block:
    """`count` batches of one shape, stacked, then unwritten room up to a fixed capacity.

    The capacity follows from the batch's shape, so that one compilation serves any count.
    """

    def __init__(self, data: Triple, count: int, rows: Rows | None, is_shard: bool = False) -> None:
        self.data, self.count, self.rows, self.is_shard = data, count, rows, is_shard
        self.signature = signature(data, 1)
        # The data as tensors, once it has been placed on the devices.
        self.placed: Any = None

    def batch(self, index: int) -> Triple:
        data: Triple = map_arrays(lambda array: array[index], self.data)
        return data


class Pace(Protocol):
    """What a source asks of the driver that takes its blocks."""

    def capacity(self, data: Triple) -> int:
        """The number of such batches in a full block."""

    def read_ahead(self, data: Triple) -> int:
        """How many such batches to read before any of them runs."""

    def is_overdue(self, count: int, seconds: float) -> bool:
        """Whether `count` batches, which took this long to read, should run without more."""

    def runs_together(self, data: Triple, count: int) -> bool:
        """Whether `count` such batches are worth a block, and so a compilation of its own."""


def map_arrays(fn: Callable[..., Any], data: Any, *others: Any) -> Any:
    """`tree.map_structure`, leaving None as it is."""
    if not others and isinstance(data, (np.ndarray, Tensor)):
        return fn(data)
    return tree.map_structure(lambda x, *rest: x if x is None else fn(x, *rest), data, *others)


def signature(data: Any, first_axis: int = 0) -> tuple[Hashable, ...]:
    """Equal for data that one compilation serves."""
    leaves, structure = tree.split(data)
    return structure, *[x if x is None else (x.shape[first_axis:], x.dtype) for x in leaves]


def capacity_for(data: Triple, output_bytes: int = 0) -> int:
    size = sum(x.nbytes for x in tree.flatten(data) if x is not None)
    size += 3 * output_bytes  # Each dispatch clears all the room for outputs.
    fitting = min(BLOCK_BYTES // max(size, 1), MOST_ROWS_A_BLOCK // length_of(data))
    return min(max(fitting, 1), MOST_BATCHES_A_BLOCK)


def grouped(batches: Iterator[Batch], pace: Pace, most: int | None = None) -> Iterator[Block]:
    """Runs of up to `most` batches of one shape, as blocks. An error comes after those before."""
    run: list[Batch] = []
    shape, wanted, began = None, 1, time.perf_counter()

    def flush() -> Iterator[Block]:
        nonlocal began
        if run and pace.runs_together(run[0].data, len(run)):
            yield _stacked(run, pace.capacity(run[0].data))
        else:
            yield from map(lone, run)
        run.clear()
        began = time.perf_counter()

    while True:
        try:
            batch = next(batches, None)
        except BaseException:
            yield from flush()
            raise
        previous, shape = shape, batch and (batch.is_shard, signature(batch.data))
        if run and shape != previous:
            yield from flush()
        if batch is None:
            return
        if not run:
            wanted = min(most or MOST_BATCHES_A_BLOCK, pace.read_ahead(batch.data))
        run.append(batch)
        if len(run) >= wanted or pace.is_overdue(len(run), time.perf_counter() - began):
            yield from flush()


def _stacked(run: list[Batch], capacity: int) -> Block:
    def stack(*arrays: NDArray[Any]) -> NDArray[Any]:
        if capacity == 1:
            return arrays[0][None]
        block = aligned_empty((capacity, *arrays[0].shape), arrays[0].dtype)
        np.stack(arrays, out=block[: len(arrays)])
        return block

    rows = [batch.rows for batch in run if batch.rows is not None]
    data = map_arrays(stack, *(batch.data for batch in run))
    return Block(data, len(run), np.concatenate(rows) if rows else None, run[0].is_shard)


def lone(batch: Batch) -> Block:
    """One batch as a block."""
    return _stacked([batch], min(capacity_for(batch.data), LONE_CAPACITY))
