"""The base of all optimizers."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from keraslite.backend.tensor import Tensor, as_tensor
from keraslite.backend.variables import Variable
from keraslite.serialization import Configurable


class Optimizer(Configurable):
    """Subclasses name their `_slot_names` and implement `update_step` for one variable."""

    _slot_names: tuple[str, ...] = ()

    def __init__(self, learning_rate: float) -> None:
        self.iterations = Variable(0, trainable=False, name="iteration")
        self.learning_rate = Variable(float(learning_rate), trainable=False, name="learning_rate")
        self._slots: dict[Variable, list[Variable]] = {}

    def build(self, variables: Sequence[Variable]) -> None:
        for variable in variables:
            if variable not in self._slots:
                zeros = np.zeros(variable.shape, variable.dtype)
                self._slots[variable] = [
                    Variable(zeros, trainable=False, name=name) for name in self._slot_names
                ]

    def apply(self, grads: Sequence[Any], trainable_variables: Sequence[Variable]) -> None:
        self._watch()
        self.build(trainable_variables)
        for gradient, variable in zip(grads, trainable_variables, strict=True):
            self.update_step(gradient, variable, as_tensor(self.learning_rate, variable.dtype))
        self.iterations.assign_add(1)

    def update_step(self, gradient: Tensor, variable: Variable, learning_rate: Tensor) -> None:
        raise NotImplementedError
