"""Seeds and generators: the one source of randomness."""

import contextlib
import itertools
import os
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, Self, TypeAlias

import numpy as np

from keraslite.backend.contract import Shape, bits
from keraslite.backend.contract.sizes import as_size
from keraslite.backend.frames import current_frame, outside_frames
from keraslite.backend.tensor import Tensor, primitive
from keraslite.backend.variables import Variable

if TYPE_CHECKING:
    from numpy.random import Generator

_KEY_STEP = Tensor(np.array(bits.KEY_STEP, np.uint64))
# `next` on a count is atomic. A lock would deadlock a signal handler that draws a seed.
_sequence = itertools.count(int.from_bytes(os.urandom(8)), bits.KEY_STEP)
_local_sequence: ContextVar[Iterator[int] | None] = ContextVar("seeds", default=None)


def key_of(seed: Any) -> int:
    """The 64-bit key of an integer seed."""
    if isinstance(seed, bool) or not isinstance(seed, int | np.integer):
        raise ValueError(f"A seed is an integer, a SeedGenerator or None; received {seed!r}.")
    return int(bits.scramble((int(seed) + bits.KEY_STEP) & bits.MASK_64))


def fresh_seed() -> int:
    """The next seed of the global sequence, which `set_random_seed` restarts."""
    return int(bits.scramble(next(_local_sequence.get() or _sequence) & bits.MASK_64)) >> 1


class SeedGenerator:
    """Gives a new key for each random draw, inside compiled functions too.

    Its `state` is the key plus a fixed odd step for each draw so far.

    Args:
        seed: An integer that decides the draws. By default they follow the global seed.
        name: A label for your own use.
    """

    def __init__(self, seed: int | None = None, name: str | None = None) -> None:
        self.seed, self.name = seed, name or "seed_generator"
        key = key_of(fresh_seed() if seed is None else seed)
        self.state = Variable(
            np.array(key, np.uint64), trainable=False, name="seed_generator_state"
        )

    def next(self) -> Tensor:
        """A uint64 scalar; advances the state."""
        key = self.state.read()
        self.state.assign(primitive("add", key, _KEY_STEP))
        return key

    def get_config(self) -> dict[str, Any]:
        """The arguments that make a generator which starts as this one did."""
        return {"seed": self.seed, "name": self.name}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        """The inverse of `get_config`.

        Args:
            config: What `get_config` gave.
        """
        return cls(**config)


Seed: TypeAlias = int | SeedGenerator | None

global_generator = SeedGenerator()

# Gives the words of a draw from its seed and shape, or None to leave the draw as it is.
RowWords: TypeAlias = Callable[[Seed, Shape], Tensor | None]
# Monte Carlo prediction sets this, so that a row's noise does not depend on its batch.
row_words: ContextVar[RowWords | None] = ContextVar("row_words", default=None)


def checked(seed: Any) -> Seed:
    """`seed` itself, once it is known to be an integer, a SeedGenerator or None."""
    if seed is None or isinstance(seed, SeedGenerator):
        return seed
    key_of(seed)
    return int(seed)


def _sequence_from(seed: int) -> "itertools.count[int]":
    return itertools.count(key_of(seed) + bits.KEY_STEP, bits.KEY_STEP)


@contextlib.contextmanager
def following(seed: int) -> Iterator[None]:
    """Within the block, new seeds follow from `seed`. The global sequence stays where it is."""
    token = _local_sequence.set(_sequence_from(seed))
    try:
        yield
    finally:
        _local_sequence.reset(token)


def restart(seed: int) -> None:
    """Make every later unseeded layer, initializer and draw follow from `seed`."""
    global _sequence
    _sequence = _sequence_from(seed)
    global_generator.state.assign(np.array(key_of(fresh_seed()), np.uint64))


def draw_key(seed: Seed) -> Tensor:
    """The key of one draw. An integer always gives the same; a generator, or None, a new one."""
    if seed is None:
        seed = global_generator
    if isinstance(seed, SeedGenerator):
        return seed.next()
    return Tensor(np.array(key_of(seed), np.uint64))


def by_row() -> RowWords | None:
    """What makes the draws in Monte Carlo prediction, though not those that build a layer."""
    words = row_words.get()
    return words if words is not None and current_frame.get() is not None else None


def random_bits(shape: Any, seed: Seed = None) -> Tensor:
    """Uniform uint32 words, the same on every backend.

    Args:
        shape: The sizes of the result.
        seed: An integer gives the same words each time; a `SeedGenerator`, or None, new ones.
    """
    shape = tuple(map(as_size, shape))
    if (draw := by_row()) and (words := draw(seed, shape)) is not None:
        return words
    return primitive("random_bits", draw_key(seed), shape=shape)


def host_generator(seed: Seed) -> "Generator":
    """A NumPy generator, for initial weights and shuffles, which must not round per backend."""
    if not isinstance(seed, SeedGenerator):
        return np.random.default_rng(key_of(fresh_seed() if seed is None else seed))
    with outside_frames():
        key = int(seed.state.read())
        seed.state.assign(np.array((key + bits.KEY_STEP) & bits.MASK_64, np.uint64))
    return np.random.default_rng(key)
