"""Arrays in memory, as blocks of batches."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from keraslite.backend import tree
from keraslite.training.runner import Block

BLOCK_BYTES = 4 << 20
MOST_BATCHES_A_BLOCK = 256


def blocks(data: Any, batch_size: int, order: NDArray[Any]) -> Iterator[Block]:
    """The rows `order` of each array in `data`, gathered a block at a time."""
    batch_bytes = batch_size * sum(array[:1].nbytes for array in tree.flatten(data))
    capacity = min(max(BLOCK_BYTES // batch_bytes, 1), MOST_BATCHES_A_BLOCK)
    whole = len(order) - len(order) % batch_size
    for start in range(0, whole, capacity * batch_size):
        rows = order[start : min(start + capacity * batch_size, whole)]
        yield _gather(data, rows.reshape(-1, batch_size), capacity)
    if whole < len(order):
        yield _gather(data, order[None, whole:], 1)


def _gather(data: Any, rows: NDArray[Any], capacity: int) -> Block:
    def gather(array: NDArray[Any]) -> NDArray[Any]:
        block = np.empty((capacity, rows.shape[1], *array.shape[1:]), array.dtype)
        array.take(rows, 0, block[: len(rows)], "clip")
        block[len(rows) :] = 0
        return block

    return Block(tree.map_structure(gather, data), len(rows))
