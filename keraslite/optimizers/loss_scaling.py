"""Keeping small gradients from vanishing in float16."""

from collections.abc import Callable
from typing import Any

from keraslite import ops
from keraslite.backend.tensor import Tensor
from keraslite.backend.variables import Variable

FIRST_SCALE = 2.0**15
STEPS_A_DOUBLING = 2000


class LossScale:
    """A factor for the loss. It halves when the gradients overflow, and slowly grows back."""

    def __init__(self) -> None:
        self.factor = Variable(FIRST_SCALE, dtype="float32", trainable=False, name="loss_scale")
        self.good_steps = Variable(0, trainable=False, name="good_steps")

    def step(self, gradients: list[Tensor], apply: Callable[[list[Tensor]], Any]) -> None:
        """Apply the gradients of the scaled loss, or skip them if the factor was too large."""
        factor = self.factor.read()
        gradients = [gradient / factor for gradient in gradients]

        def accept() -> None:
            apply(gradients)
            count = self.good_steps + 1
            self.factor.assign(ops.where(count == STEPS_A_DOUBLING, factor * 2, factor))
            self.good_steps.assign(count % STEPS_A_DOUBLING)

        def skip() -> None:
            self.factor.assign(factor / 2)
            self.good_steps.assign(0)

        # At a factor of 1 the fault is not the factor's, so it goes on to be reported.
        finite = ops.isfinite(sum(ops.sum(gradient) for gradient in gradients))
        ops.cond(finite | (factor <= 1), accept, skip)
