"""The randomness of one pass over a dataset.

A shuffled order follows from the pass and the stage's seed, and a draw within `map` from the pass
and the element's position. So neither threads nor starting in the middle change an element.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from keraslite.backend import seeds
from keraslite.backend.contract import bits
from keraslite.backend.frames import Frame, outside_frames
from keraslite.backend.tensor import Tensor
from keraslite.backend.variables import Variable, commit

T = TypeVar("T")


def mixed(key: int, number: int) -> int:
    """A 64-bit key that looks unrelated to both."""
    return int(bits.scramble((bits.scramble(key) + (number + 1) * bits.KEY_STEP) & bits.MASK_64))


class Order:
    """The seed of a stage that shuffles, and the number of loops that have read the stage."""

    def __init__(self, seed: int | None) -> None:
        self.is_given, self.passes = seed is not None, 0
        self.seed = seeds.key_of(seeds.fresh_seed() if seed is None else seed)


class Pass(NamedTuple):
    """What decides the elements of one pass. With `order` 0 they are in their first order."""

    order: int
    draws: int
    # Whether the pass belongs to `fit`, whose model holds the state that decides it.
    is_imposed: bool
    # Under `fit`, these stand in for seeds that were not given, which a backup would not restore.
    stand_ins: dict[Order, int]
    # For the state of each generator, the key that each stage which draws from it starts with.
    keys: dict[Variable, dict[object, int]]
    # Whether `ignore_errors` comes later, so that an error travels on as a `Failure`.
    is_tolerant: bool = False

    @classmethod
    def following(cls, orders: Sequence[Order]) -> "Pass":
        """The pass for the next loop. Datasets that share a shuffle share its count of loops."""
        number = max((order.passes for order in orders), default=0)
        for order in orders:
            order.passes = number + 1
        return cls(number, 0, False, {}, {})

    @classmethod
    def imposed(cls, key: int, orders: Sequence[Order] = ()) -> "Pass":
        """The pass that `key` decides. It moves no counter and no generator on."""
        unseeded = (order for order in orders if not order.is_given)
        return cls(key, key, True, dict(zip(unseeded, itertools.count())), {})

    def pinned(self) -> "Pass":
        """This pass with the elements in their first order, but with its own random draws."""
        return self._replace(order=0, stand_ins={})

    def branch(self, number: int) -> "Pass":
        """One of the several passes that this one consists of. The first is this one."""
        if not number:
            return self
        return self._replace(order=mixed(self.order, number), draws=mixed(self.draws, number))

    def key_for(self, order: Order) -> int:
        return mixed(self.stand_ins.get(order, order.seed), self.order)

    def call(self, stage: object, position: int, function: Callable[..., T], *args: Any) -> T:
        """`function(*args)`, with the draws of one element. Run it in a copy of the context."""
        with _Draws(self, stage, position):
            return function(*args)

    def state_for(self, variable: Variable, stage: object, position: int) -> Tensor:
        """The state that a generator has when `stage` calls its function at `position`.

        Two generators with one seed get the same, which keeps images and their masks aligned.
        One generator that two stages use gets another in each.
        """
        keys = self.keys.setdefault(variable, {})
        if stage not in keys:
            keys.setdefault(stage, self._first_key(variable, len(keys)))
        return Tensor(np.array(mixed(mixed(keys[stage], self.draws), position), np.uint64))

    def _first_key(self, variable: Variable, earlier_uses: int) -> int:
        if self.is_imposed and variable is seeds.global_generator.state:
            return earlier_uses  # The steps of `fit` may be drawing from it meanwhile.
        with outside_frames():
            state = int(variable.read())
            if self.is_imposed:
                return mixed(state, earlier_uses)
            variable.assign(np.array((state + bits.KEY_STEP) & bits.MASK_64, np.uint64))
        return state


class _Draws(Frame):
    """Within it, every seed generator starts from a state that belongs to one element."""

    def __init__(self, this_pass: Pass, stage: object, position: int) -> None:
        super().__init__()
        self._this_pass, self._stage, self._position = this_pass, stage, position

    def lookup(self, variable: Any) -> Any:
        if variable not in self.values and _is_generator_state(variable):
            self.values[variable] = self._this_pass.state_for(variable, self._stage, self._position)
        return super().lookup(variable)

    def __exit__(self, *error: object) -> None:
        super().__exit__()
        if self.writes:
            commit({x: value for x, value in self.writes.items() if not _is_generator_state(x)})


def _is_generator_state(variable: Variable) -> bool:
    return variable.name == "seed_generator_state"
