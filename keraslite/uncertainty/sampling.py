"""The step of Monte Carlo dropout: predictions of many thinned networks."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from keraslite import ops
from keraslite.backend import phase, rows, seeds
from keraslite.backend.checks import ALL_PASSED
from keraslite.backend.contract import Shape
from keraslite.backend.frames import Frame
from keraslite.backend.interruptions import isolated
from keraslite.backend.tensor import Tensor, as_tensor
from keraslite.backend.variables import commit
from keraslite.backend.watching import members
from keraslite.training import placement
from keraslite.training.data.blocks import map_arrays
from keraslite.training.data.triples import Triple, length_of
from keraslite.training.steps import Step
from keraslite.uncertainty.row_noise import Draw, RowAxes, origin_of

_NO_SALT = Tensor(np.array(0, np.uint64))


def turns_of(model: Any) -> int:
    """The fewest samples in which each ensemble within `model` asks its members equally often."""
    return math.lcm(*(getattr(layer, "_keras_turns", 1) for layer in model._flatten_layers()))


class Predictor(NamedTuple):
    """The two ways to predict one batch. Neither changes any Variable."""

    # The outputs as in `predict`.
    plain: Callable[[], Any]
    # From a salt for the generators, the outputs with dropout on: one for each of `turns_of`.
    sampled: Callable[[Tensor], list[Any]]
    is_eager: bool


# Makes a step's results from a Predictor, the salts and its own options.
Readout: TypeAlias = Callable[..., Any]


class Noise(NamedTuple):
    """How a model draws random numbers on one shape of rows."""

    exists: bool
    # None if its draws cannot be divided into rows.
    axes: RowAxes | None
    # Whether `predict` draws too, as it does where a Dropout is called with `training=True`.
    in_predict: bool = False


class SampleStep(Step):
    """Takes a batch, its `RowAxes`, its rows' words, a `Readout` and the readout's arguments."""

    def __call__(self, data: Triple, *args: Any) -> Any:
        if not args:  # The row proof, to which noise that belongs to a row is like a constant.
            return self._plain(data, _blank), self._sampled(data, _blank, _NO_SALT)
        axes, words, readout, *options = args
        draw = functools.partial(axes.draw, words)
        plain = functools.partial(self._plain, data, draw)
        sampled = functools.partial(self._sampled, data, draw)
        return readout(Predictor(plain, sampled, self.is_eager(data)), *options)

    def noise(self, data: Triple) -> Noise:
        """Found by comparing the model's draws for this batch with those for one row more."""
        count, draws = length_of(data), None
        try:
            draws = self._draws(data, count)
            others = self._draws(data, count + 1)
            if len(draws) != len(others):  # The first run built layers, which calls them once more.
                draws = self._draws(data, count)
            in_predict = bool(draws and self._draws(data, count, sampling=False))
            return Noise(bool(draws), RowAxes.compare(draws, others, count), in_predict)
        except Exception:  # The batch's size may be fixed. The real step raises a true error again.
            return Noise(draws != [], None)

    def _draws(self, data: Triple, count: int, sampling: bool = True) -> list[Draw]:
        found: list[Draw] = []

        def note(seed: seeds.Seed, shape: Shape) -> None:
            found.append((origin_of(seed), shape))

        def run(batch: Triple) -> None:
            self._predicted(batch, note, _NO_SALT, sampling)

        if not self.is_eager(data):
            rows.abstractly(run, data, count)
            return found
        picked = np.arange(count) % length_of(data)
        run(placement.place(map_arrays(lambda x: x[picked], data), eager=True))
        return found

    def _plain(self, data: Triple, draw: seeds.RowWords) -> Any:
        return self._predicted(data, draw, _NO_SALT, sampling=False)[0]

    def _sampled(self, data: Triple, draw: seeds.RowWords, salt: Tensor) -> list[Any]:
        return self._predicted(data, draw, salt, sampling=True)

    @isolated
    def _predicted(
        self, data: Triple, draw: seeds.RowWords, salt: Tensor, sampling: bool
    ) -> list[Any]:
        """The generators start from `salt`, whatever they drew before. Assignments are dropped."""
        self.model._keras_watch()
        layers = self.model._flatten_layers()
        own = (found for layer in layers for found in members(layer, seeds.SeedGenerator))
        states = {
            generator.state: salt + Tensor(np.array(_key(generator, index), np.uint64))
            for index, generator in enumerate([seeds.global_generator, *own])
        }
        phase.sampling.set(sampling)
        seeds.row_words.set(draw)
        outputs = []
        with Frame(values=states) as frame:
            for turn in range(turns_of(self.model) if sampling else 1):
                phase.member_turn.set(turn if sampling else None)
                outputs.append(map_arrays(as_tensor, self.call(data)))
        commit({x: value for x, value in frame.writes.items() if x is ALL_PASSED})
        return outputs


def _key(generator: seeds.SeedGenerator, index: int) -> int:
    """Layers that were given one seed draw alike, as they do in training."""
    return seeds.key_of(-1 - index if generator.seed is None else generator.seed)


def _blank(seed: seeds.Seed, shape: Shape) -> Tensor:
    words: Tensor = ops.broadcast_to(Tensor(np.array(0, np.uint32)), shape)
    return words
