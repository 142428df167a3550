"""The random bits that every backend must reproduce: a keyed hash of the element's index.

The functions use only operators, so that they run on any backend's unsigned integers.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

MASK_64 = 2**64 - 1
MASK_32 = 2**32 - 1

# Odd numbers near 2**64 and 2**32 over the golden ratio, whose multiples spread most evenly.
KEY_STEP = 0x9E3779B97F4A7C15
INDEX_STEP = np.uint32(0x9E3779B9)

# The multipliers and shifts of a low-bias 32-bit mixer found by Wellons's hash prospector.
MULTIPLIERS = (np.uint32(0x21F0AAAD), np.uint32(0x735A2D97))
SHIFTS = (np.uint32(16), np.uint32(15), np.uint32(15))


def scramble(key: Any, word: Callable[[int], Any] = int) -> Any:
    """The SplitMix64 finalizer. `word` makes a 64-bit constant of the same kind as `key`."""
    key = ((key ^ (key >> word(30))) * word(0xBF58476D1CE4E5B9)) & word(MASK_64)
    key = ((key ^ (key >> word(27))) * word(0x94D049BB133111EB)) & word(MASK_64)
    return key ^ (key >> word(31))


def hash_indices(index: Any, low: Any, high: Any) -> Any:
    """One uint32 for each uint32 `index`, given the two halves of the scrambled key."""
    x = index * INDEX_STEP + low
    x = (x ^ (x >> SHIFTS[0])) * MULTIPLIERS[0] + high
    x = (x ^ (x >> SHIFTS[1])) * MULTIPLIERS[1]
    return x ^ (x >> SHIFTS[2])


def reference(key: int, shape: tuple[int, ...]) -> NDArray[np.uint32]:
    """What `Backend.random_bits` returns."""
    high, low = divmod(scramble(key), 2**32)
    index = np.arange(math.prod(shape), dtype=np.uint32)
    return np.reshape(hash_indices(index, np.uint32(low), np.uint32(high)), shape)
