"""Muon."""

import math
import re
from collections.abc import Sequence
from typing import Any

from keraslite import arguments, ops
from keraslite.backend.tensor import Tensor
from keraslite.backend.variables import Variable
from keraslite.optimizers import settings
from keraslite.optimizers.optimizer import Optimizer
from keraslite.optimizers.rules import decay

# With fewer rows, joining the blocks takes longer than the products that they save.
_FEWEST_ROWS_TO_HALVE = 256


def _times_transpose(x: Tensor) -> Tensor:
    """`x @ x.T`. It is symmetric, so the block below the diagonal is copied and not computed."""
    if len(x) < _FEWEST_ROWS_TO_HALVE:
        return ops.matmul(x, ops.transpose(x))
    top, bottom = x[: len(x) // 2], x[len(x) // 2 :]
    corner = ops.matmul(top, ops.transpose(bottom))
    rows = [_times_transpose(top), corner], [ops.transpose(corner), _times_transpose(bottom)]
    return ops.concatenate([ops.concatenate(row, 1) for row in rows], 0)


def _patterns(name: str, value: Any) -> list[str]:
    patterns = [value] if isinstance(value, str) else list(value or ())
    if not all(isinstance(pattern, str) for pattern in patterns):
        raise ValueError(f"`{name}` must be a list of regular expressions; received {value!r}.")
    return patterns


class Muon(Optimizer):
    """Momentum that is made orthogonal before each step, for matrices. The rest get AdamW.

    Jordan et al., "Muon: An optimizer for hidden layers in neural networks", 2024.

    Args:
        adam_beta_1: AdamW's `beta_1`.
        adam_beta_2: AdamW's `beta_2`.
        adam_weight_decay: The weight decay of the variables that get AdamW.
        epsilon: AdamW's `epsilon`.
        weight_decay: The weight decay of the matrices that get Muon.
        exclude_layers: Regular expressions. A variable in whose path one is found gets AdamW, as
            a model's last layer should.
        exclude_embeddings: Whether a variable with "embedding" in its path gets AdamW.
        muon_a, muon_b, muon_c: A coefficient of the Newton-Schulz iteration, which maps each
            singular value `s` to `a * s + b * s ** 3 + c * s ** 5`.
        adam_lr_ratio: AdamW's learning rate, as a multiple of `learning_rate`.
        momentum: The share of a matrix's momentum that each step keeps.
        ns_steps: The number of Newton-Schulz iterations.
        nesterov: Whether to look ahead along the momentum.
        rms_rate: The root mean square of a matrix's step, over the rate, which lets it share
            AdamW's rate. With None, the step is the orthogonal matrix itself.
    """

    _keras_checks = Optimizer._keras_checks | {
        **dict.fromkeys(("adam_beta_1", "adam_beta_2"), settings.beta),
        **dict.fromkeys(
            ("adam_weight_decay", "rms_rate"), settings.optional(settings.non_negative)
        ),
        **dict.fromkeys(("epsilon", "adam_lr_ratio"), settings.non_negative),
        **dict.fromkeys(("exclude_embeddings", "nesterov"), settings.flag),
        **dict.fromkeys(("muon_a", "muon_b", "muon_c"), arguments.number),
        "exclude_layers": _patterns,
        "momentum": settings.fraction,
        "ns_steps": arguments.integer,
    }

    def __init__(
        self,
        learning_rate: Any = 0.001,
        adam_beta_1: float = 0.9,
        adam_beta_2: float = 0.999,
        adam_weight_decay: float | None = 0.004,
        epsilon: float = 1e-7,
        weight_decay: float | None = 0.004,
        clipnorm: float | None = None,
        clipvalue: float | None = None,
        global_clipnorm: float | None = None,
        use_ema: bool = False,
        ema_momentum: float = 0.99,
        ema_overwrite_frequency: int | None = None,
        loss_scale_factor: float | None = None,
        gradient_accumulation_steps: int | None = None,
        name: str | None = None,
        exclude_layers: Sequence[str] | None = None,
        exclude_embeddings: bool = True,
        muon_a: float = 3.4445,
        muon_b: float = -4.7750,
        muon_c: float = 2.0315,
        adam_lr_ratio: float = 1,
        momentum: float = 0.95,
        ns_steps: int = 5,
        nesterov: bool = True,
        rms_rate: float | None = 0.2,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            learning_rate,
            weight_decay,
            clipnorm,
            clipvalue,
            global_clipnorm,
            use_ema,
            ema_momentum,
            ema_overwrite_frequency,
            loss_scale_factor,
            gradient_accumulation_steps,
            name,
            **kwargs,
        )
        self.adam_beta_1, self.adam_beta_2, self.epsilon = adam_beta_1, adam_beta_2, epsilon
        self.adam_weight_decay, self.adam_lr_ratio = adam_weight_decay, adam_lr_ratio
        self.exclude_layers, self.exclude_embeddings = exclude_layers, exclude_embeddings
        self.muon_a, self.muon_b, self.muon_c, self.ns_steps = muon_a, muon_b, muon_c, ns_steps
        self.momentum, self.nesterov, self.rms_rate = momentum, nesterov, rms_rate

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("exclude_layers", "exclude_embeddings") and self.built:
            value = self._keras_checks[name](name, value)
            if value != getattr(self, name):
                raise AttributeError(
                    f"{self.name!r} has chosen a rule for each variable, so `{name}` cannot become "
                    f"{value!r}. Make another optimizer."
                )
        super().__setattr__(name, value)

    def _gets_adam(self, variable: Variable) -> bool:
        return (
            variable.ndim != 2
            or (self.exclude_embeddings and "embedding" in variable.path.lower())
            or any(re.search(pattern, variable.path) for pattern in self.exclude_layers or ())
        )

    def build(self, var_list: Sequence[Variable]) -> None:
        super().build(var_list)
        for variable in var_list:
            self.add_variable_from_reference(variable, "momentum")
            if self._gets_adam(variable):
                self.add_variable_from_reference(variable, "velocity")

    def _weight_decay_of(self, variable: Variable) -> float | None:
        return self.adam_weight_decay if self._gets_adam(variable) else self.weight_decay

    def _step_scalars(self, rate: Tensor, step: Tensor) -> list[Tensor]:
        correction = ops.sqrt(1 - self.adam_beta_2**step) / (1 - self.adam_beta_1**step)
        return [rate, rate * self.adam_lr_ratio * correction]

    def update_step(self, gradient: Tensor, variable: Variable, learning_rate: Tensor) -> None:
        rate, adam_rate = self._scalars(learning_rate, variable)
        slot = self._slot(variable, "momentum")
        if self._gets_adam(variable):
            mean = decay(slot, gradient, self.adam_beta_1)
            square = decay(self._slot(variable, "velocity"), gradient * gradient, self.adam_beta_2)
            variable.assign_sub(mean * adam_rate / (ops.sqrt(square) + self.epsilon))
            return
        total = slot.assign(slot.read() * self.momentum + gradient)
        direction = self._orthogonalized(
            gradient + total * self.momentum if self.nesterov else total
        )
        scale = 1 if self.rms_rate is None else self.rms_rate * math.sqrt(max(variable.shape))
        variable.assign_sub(direction * (rate * scale))

    def _orthogonalized(self, x: Tensor) -> Tensor:
        """`x` with its singular values moved to about 1."""
        # Lying on its long side, a matrix has the smaller square.
        is_tall = x.shape[0] > x.shape[1]
        x = ops.transpose(x) if is_tall else x
        x = x / (ops.norm(x) + 1e-7)
        for _ in range(self.ns_steps):
            square = _times_transpose(x)
            factor = square * self.muon_b + _times_transpose(square) * self.muon_c
            x = x * self.muon_a + ops.matmul(factor, x)
        return ops.transpose(x) if is_tall else x
