"""Adam."""

from keraslite import ops
from keraslite.backend.tensor import Tensor
from keraslite.backend.variables import Variable
from keraslite.optimizers.optimizer import Optimizer


class Adam(Optimizer):
    """Steps by the running mean of the gradient over the root of the running mean of its square."""

    _slot_names = ("momentum", "velocity")

    def __init__(
        self,
        learning_rate: float = 0.001,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-7,
    ) -> None:
        super().__init__(learning_rate)
        self.beta_1, self.beta_2, self.epsilon = beta_1, beta_2, epsilon

    def update_step(self, gradient: Tensor, variable: Variable, learning_rate: Tensor) -> None:
        momentum, velocity = self._slots[variable]
        step = ops.cast(self.iterations + 1, variable.dtype)
        size = learning_rate * ops.sqrt(1 - self.beta_2**step) / (1 - self.beta_1**step)
        mean = momentum.assign_add((gradient - momentum) * (1 - self.beta_1))
        square = velocity.assign_add((gradient * gradient - velocity) * (1 - self.beta_2))
        variable.assign_sub(mean * size / (ops.sqrt(square) + self.epsilon))
