"""The contract's random bits, hashed in place in blocks that stay in cache."""

import functools
import math
from collections.abc import Iterator

import numpy as np

from keraslite.backend.contract import Shape, Spec, bits
from keraslite.backend.contract.shapes import BOOL
from keraslite_numpy.graph import OPS, Host, Kernel, Value, apply, define

BLOCK = 1 << 15
_FEWEST_DRAWS_AHEAD, _MOST_DRAWS_AHEAD = 4, 64
# Ufuncs take arrays of no axes faster than they take scalars.
_MULTIPLIERS = [np.array(value) for value in bits.MULTIPLIERS]
_SHIFTS = [np.array(value) for value in bits.SHIFTS]


@functools.cache
def _spread_indices() -> Host:
    return np.arange(BLOCK, dtype=np.uint32) * bits.INDEX_STEP


def _mix(x: Host, shifted: Host, high: Host) -> Host:
    """The rest of `bits.hash_indices`, in place, after its first line has given `x`."""
    shift, xor, multiply = np.right_shift, np.bitwise_xor, np.multiply
    xor(x, shift(x, _SHIFTS[0], shifted), x)
    np.add(multiply(x, _MULTIPLIERS[0], x), high, x)
    xor(x, shift(x, _SHIFTS[1], shifted), x)
    multiply(x, _MULTIPLIERS[1], x)
    xor(x, shift(x, _SHIFTS[2], shifted), x)
    return x


def _hashed_blocks(key: Host, start: int, size: int) -> Iterator[tuple[slice, Host]]:
    """The `size` words from index `start`, by blocks. Each is valid until the next is made."""
    scrambled, length = bits.scramble(int(key)), min(size, BLOCK)
    spread, (x, shifted) = _spread_indices()[:length], np.empty((2, length), np.uint32)
    low, high = np.empty((), np.uint32), np.array(scrambled >> 32, np.uint32)
    for first in range(0, size, BLOCK):
        if (count := size - first) < length:
            spread, x, shifted = spread[:count], x[:count], shifted[:count]
        low[()] = (scrambled + (start + first) * int(bits.INDEX_STEP)) & bits.MASK_32
        yield slice(first, first + BLOCK), _mix(np.add(spread, low, x), shifted, high)


@define("random_bits")
def _random_bits(result: Spec, key: Spec, *, shape: Shape) -> Kernel:
    def kernel(key: Host, out: Host) -> None:
        flat = out.reshape(-1)
        for block, words in _hashed_blocks(key, 0, flat.size):
            flat[block] = words

    return kernel


class _SmallMasks:
    """The kernel for masks so small that hashing one is mostly the overhead of NumPy's calls.

    A generator's keys are evenly spaced. Once three have been, the next masks are hashed together.
    """

    def __init__(self, shape: Shape) -> None:
        self._shape, self._size = shape, math.prod(shape)
        self._ahead: dict[tuple[int, int, int], Host] = {}
        self._last = self._spacing = 0

    def __call__(self, key: Host, threshold: Host, offset: Host, out: Host) -> None:
        word, limit, start = key.item(), threshold.item(), offset.item()
        spacing = (word - self._last) & bits.MASK_64
        if (word, limit, start) not in self._ahead:
            is_steady = spacing == self._spacing != 0
            count = min(BLOCK // self._size, _MOST_DRAWS_AHEAD) if is_steady else 1
            words = [(word + n * spacing) & bits.MASK_64 for n in range(count)]
            masks = (self._hashed(words, start) < threshold).reshape(count, *self._shape)
            self._ahead = {(x, limit, start): mask for x, mask in zip(words, masks, strict=True)}
        self._last, self._spacing = word, spacing
        out[...] = self._ahead[word, limit, start]

    def _hashed(self, words: list[int], start: int) -> Host:
        keys, first = list(map(bits.scramble, words)), start * int(bits.INDEX_STEP)
        halves = np.array([((key + first) & bits.MASK_32, key >> 32) for key in keys], np.uint32)
        x = _spread_indices()[: self._size] + halves[:, :1]
        return _mix(x, np.empty_like(x), halves[:, 1:])


@define("random_mask", lambda key, threshold, offset, shape: Spec(shape, BOOL), stateful=True)
def _random_mask(result: Spec, *_: Spec, shape: Shape) -> Kernel:
    """`random_bits < threshold`, for the elements from index `offset` on."""
    if 0 < math.prod(shape) <= BLOCK // _FEWEST_DRAWS_AHEAD:
        return _SmallMasks(shape)

    def kernel(key: Host, threshold: Host, offset: Host, out: Host) -> None:
        flat = out.reshape(-1)
        for block, words in _hashed_blocks(key, offset.item(), flat.size):
            np.less(words, threshold, flat[block])

    return kernel


def dropout(x: Value, key: Value, threshold: Value, scale: Value, *, noise_shape: Shape) -> Value:
    mask = apply("random_mask", key, threshold, np.array(0), shape=noise_shape)
    if all(isinstance(operand, np.ndarray) for operand in (x, mask, scale)):
        # Untraced, the product is ours alone, so it can be masked where it lies.
        scaled = apply("multiply", x, scale)
        OPS["keep"].prepare(scaled, scaled, mask)(scaled, mask, out=scaled)
        return scaled
    return apply("keep", apply("multiply", x, scale), mask)
