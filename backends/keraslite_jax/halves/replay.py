"""Tracing a plan. Both halves run one program, so that what both compute has the same bits."""

from collections.abc import Callable, Sequence

import jax.numpy as jnp
import numpy as np
from jax import lax

from keraslite.backend.contract import Array, Arrays
from keraslite_jax.halves import cuts
from keraslite_jax.halves.cuts import Cut, Division, Partial, Share
from keraslite_jax.halves.plan import Piece, Plan, Step
from keraslite_jax.halves.program import loop_operands


class Half:
    """`side` is 0 or 1, and `swap` gives this half's arrays for those of the other."""

    def __init__(self, side: Array, swap: Callable[[Arrays], Arrays]) -> None:
        self._side, self._swap = side, swap
        # Passes through every swap, or else XLA could run them in another order on each side.
        self._turn: Array = np.uint8(0)

    def run(self, plan: Plan, arrays: Sequence[Array]) -> Arrays:
        known = dict(zip(plan.inputs, arrays, strict=True))

        def read(pieces: list[Piece]) -> Arrays:
            return [known.get(piece, piece[0].constant) for piece in pieces]

        for step in plan.steps:
            known.update(zip(step.outputs, self._step(step, read(step.inputs)), strict=True))
        return read(plan.outputs)

    def _step(self, step: Step, operands: Arrays) -> Arrays:
        operation, shares = step.operation, [share for _, share in step.inputs]
        result = step.outputs[0][1]
        if step.is_swap:
            self._turn, *others = self._swap([self._turn, *operands])
            return list(map(self._whole, shares, operands, others))
        if operation is None:
            assert isinstance(result, Cut)
            return [self._own(operands[0], result)]
        if operation.bodies:
            return self._loop(step, operands)
        params = cuts.halved_params(operation, Division(shares, result))
        outputs = operation.primitive.bind(*operands, **params)
        return list(outputs) if operation.primitive.multiple_results else [outputs]

    def _own(self, x: Array, cut: Cut) -> Array:
        sides = _in_runs(x, cut, 2)
        own = lax.dynamic_index_in_dim(sides, self._side, cut.axis + 1)
        return own.reshape(cuts.halved(x.shape, cut))

    def _whole(self, share: Share, own: Array, other: Array) -> Array:
        if isinstance(share, Partial):
            return share.combine(own, other)
        assert share is not None
        axis, shape = share.axis, own.shape
        twice = jnp.repeat(_in_runs(other, share, 1), 2, axis + 1)
        sides = lax.dynamic_update_index_in_dim(
            twice, _in_runs(own, share, 1), self._side, axis + 1
        )
        return sides.reshape(*shape[:axis], 2 * shape[axis], *shape[axis + 1 :])

    def _loop(self, step: Step, operands: Arrays) -> Arrays:
        assert step.operation is not None
        params, (body, *conditions) = step.operation.params, step.bodies
        constants, carry, rows = ([operands[i] for i in x] for x in loop_operands(step.operation))

        def advance(state: Arrays, row: Arrays) -> tuple[Arrays, Arrays]:
            self._turn, *before = state
            outputs = self.run(body, [*constants, *before, *row])
            return [self._turn, *outputs[: len(carry)]], outputs[len(carry) :]

        def goes_on(state: Arrays) -> Array:
            self._turn, *before = state
            return self.run(conditions[0], [*operands[: -len(body.inputs)], *before])[0]

        state, stacked = [self._turn, *carry], list[Array]()
        if conditions:
            state = lax.while_loop(goes_on, lambda x: advance(x, [])[0], state)
        else:
            options = {name: params[name] for name in ("length", "reverse", "unroll")}
            state, stacked = lax.scan(advance, state, rows, **options)
        self._turn, *after = state
        return [*after, *stacked]


def _in_runs(x: Array, cut: Cut, sides: int) -> Array:
    before, (size, *after) = x.shape[: cut.axis], x.shape[cut.axis :]
    return jnp.reshape(x, (*before, cut.runs, sides, size // cut.runs // sides, *after))
