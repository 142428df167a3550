"""Noise that belongs to a row, whichever batch the row comes in.

An ordinary draw hashes each element's place in the batch. Here two draws, `a` and `b`, have the
shape of one row, and the row with the word `w` gets `a * w + b` modulo 2**32. Within a row those
words are as random as `b`. Between any two rows, their leading bits are independent: this is
Dietzfelbinger's multiply-add-shift hashing. Rows with the same word share their noise.
"""

import math
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from types import CodeType

import numpy as np
from numpy.typing import NDArray

from keraslite import ops
from keraslite.backend.contract import Shape, bits
from keraslite.backend.seeds import Seed, draw_key
from keraslite.backend.tensor import Tensor, primitive

# What tells a draw from others of the same shape: its seed, and the line that asks for it.
Origin = tuple[Seed, CodeType, int]
Draw = tuple[Origin, Shape]

_PLUMBING = ("keraslite.backend", "keraslite.random", "keraslite.training", "keraslite.uncertainty")


def origin_of(seed: Seed) -> Origin:
    """That of the draw under way. Counting draws would not do, as a trace may repeat a loop."""
    frame = sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(_PLUMBING):
        frame = frame.f_back
    return seed, frame.f_code, frame.f_lineno


def words_of(positions: NDArray[np.integer]) -> NDArray[np.uint32]:
    """A different word for each row number, with no pattern between neighbours."""
    zero = np.uint32(0)
    words: NDArray[np.uint32] = bits.hash_indices(positions.astype(np.uint32), zero, zero)
    return words


def _for_one_row(shape: Shape, axis: int, rows: int) -> Shape | None:
    each, rest = divmod(shape[axis], rows)
    return None if rest else (*shape[:axis], each, *shape[axis + 1 :])


@dataclass(frozen=True)
class RowAxes:
    """Which of a model's draws have an axis of rows. The others serve the whole batch."""

    # The origin of each such draw, that axis, and the draw's shape for one row.
    entries: frozenset[tuple[Origin, int, Shape]] = frozenset()

    @staticmethod
    def compare(draws: Sequence[Draw], others: Sequence[Draw], rows: int) -> "RowAxes | None":
        """From the draws for `rows` rows and for one more. None if some do not divide into rows."""
        if [(origin, len(x)) for origin, x in draws] != [(origin, len(x)) for origin, x in others]:
            return None
        entries = set()
        for (origin, shape), (_, other) in zip(draws, others, strict=True):
            for axis in (axis for axis, size in enumerate(shape) if size != other[axis]):
                row = _for_one_row(shape, axis, rows)
                if row is None or row != _for_one_row(other, axis, rows + 1):
                    return None
                entries.add((origin, axis, row))
        return RowAxes(frozenset(entries))

    def draw(self, words: Tensor, seed: Seed, shape: Shape) -> Tensor | None:
        """The random words of a draw for rows with these `words`. None if it has no rows."""
        origin = origin_of(seed)
        for axis in range(len(shape)):
            row = _for_one_row(shape, axis, len(words))
            if row is not None and (origin, axis, row) in self.entries:
                # With the pairs last, padding a sequence leaves its earlier steps' noise alone.
                flat = math.prod(row[:axis]), 1, math.prod(row[axis:]), 2
                a, b = ops.unstack(primitive("random_bits", draw_key(seed), shape=flat), axis=-1)
                return ops.reshape(a * ops.reshape(words, (-1, 1)) + b, shape)
        return None
