"""The built-in cells: one formula each."""

from typing import Any

from keraslite import activations, ops
from keraslite.backend.tensor import Tensor
from keraslite.backend.variables import Variable
from keraslite.layers.recurrent.gated import GatedCell, passed_on
from keraslite.layers.recurrent.loop import Gates, Tensors, Update, kept


class SimpleRNNCell(GatedCell):
    """One step of `SimpleRNN`: `h = activation(x @ kernel + h @ recurrent_kernel + bias)`.

    >>> output, (h,) = SimpleRNNCell(4)(ops.ones((2, 3)), [ops.zeros((2, 4))])
    >>> output.shape
    (2, 4)
    """

    def _keras_update(self, sums: Tensors, states: Tensors) -> Tensors:
        return [self.activation(sums[0])]


class LSTMCell(GatedCell):
    """One step of `LSTM`: `c = f * c + i * activation(g)` and `h = o * activation(c)`.

    The weights hold the gates in the order i, f, g, o.

    >>> output, (h, c) = LSTMCell(4)(ops.ones((2, 3)), [ops.zeros((2, 4))] * 2)
    >>> output.shape
    (2, 4)
    """

    _keras_gate_count = 4
    _keras_state_count = 2

    def __init__(
        self,
        units: int,
        activation: Any = "tanh",
        recurrent_activation: Any = "sigmoid",
        use_bias: bool = True,
        kernel_initializer: Any = "glorot_uniform",
        recurrent_initializer: Any = "orthogonal",
        bias_initializer: Any = "zeros",
        unit_forget_bias: bool = True,
        kernel_regularizer: Any = None,
        recurrent_regularizer: Any = None,
        bias_regularizer: Any = None,
        kernel_constraint: Any = None,
        recurrent_constraint: Any = None,
        bias_constraint: Any = None,
        dropout: float = 0.0,
        recurrent_dropout: float = 0.0,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**passed_on(locals(), "recurrent_activation", "unit_forget_bias"))
        self.recurrent_activation = activations.get(recurrent_activation)
        self.unit_forget_bias = unit_forget_bias

    def _keras_add_bias(self, width: int) -> Variable:
        def remembering(shape: Any, dtype: Any = None) -> Tensor:
            first, last = (self.bias_initializer((n * self.units,), dtype=dtype) for n in (1, 2))
            return ops.concatenate([first, ops.ones(self.units, dtype), last])

        initializer = remembering if self.unit_forget_bias else self.bias_initializer
        return self._keras_add_configured_weight("bias", (width,), initializer=initializer)

    def _keras_update(self, sums: Tensors, states: Tensors) -> Tensors:
        admit, remember, emit = (self.recurrent_activation(sums[gate]) for gate in (0, 1, 3))
        memory = remember * states[1] + admit * self.activation(sums[2])
        return [emit * self.activation(memory), memory]


class GRUCell(GatedCell):
    """One step of `GRU`: `h = z * h + (1 - z) * activation(x @ W + r * (h @ U))`.

    Without `reset_after`, the last term is `(r * h) @ U`. The weights hold z, r, then W or U.

    >>> output, (h,) = GRUCell(4)(ops.ones((2, 3)), [ops.zeros((2, 4))])
    >>> output.shape
    (2, 4)
    """

    _keras_gate_count = 3

    def __init__(
        self,
        units: int,
        activation: Any = "tanh",
        recurrent_activation: Any = "sigmoid",
        use_bias: bool = True,
        kernel_initializer: Any = "glorot_uniform",
        recurrent_initializer: Any = "orthogonal",
        bias_initializer: Any = "zeros",
        kernel_regularizer: Any = None,
        recurrent_regularizer: Any = None,
        bias_regularizer: Any = None,
        kernel_constraint: Any = None,
        recurrent_constraint: Any = None,
        bias_constraint: Any = None,
        dropout: float = 0.0,
        recurrent_dropout: float = 0.0,
        reset_after: bool = True,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**passed_on(locals(), "recurrent_activation", "reset_after"))
        self.recurrent_activation = activations.get(recurrent_activation)
        self.reset_after = reset_after

    def _keras_add_bias(self, width: int) -> Variable:
        return self._keras_add_configured_weight(
            "bias", (2, width) if self.reset_after else (width,)
        )

    def _keras_recurrence(self, projected: Tensor, keep: Tensor | None) -> tuple[Gates, Update]:
        kernel, cut = self._keras_cast(self.recurrent_kernel), [2 * self.units]
        bias = ops.zeros((2, kernel.shape[1]), kernel.dtype)
        if self.bias is not None:
            bias = (
                self._keras_cast(self.bias)
                if self.reset_after
                else self._keras_cast(self.bias)[None]
            )
        drive, candidate = ops.split(projected, cut, 2)
        offset, candidate_offset = ops.split(bias[0], cut)
        if self.reset_after:
            # The reset gate scales the third recurrent product with its bias, but not the input.
            drive = ops.pad(drive, [(0, 0), (0, 0), (0, self.units)])
            offset = ops.pad(offset, [(0, self.units)]) + bias[1]
        else:
            kernel, candidate_kernel = ops.split(kernel, cut, 1)

        def update(sums: Tensors, states: Tensors) -> Tensors:
            hold, reset = map(self.recurrent_activation, sums[:2])
            if self.reset_after:
                recalled = reset * sums[2]
            else:
                recalled = ops.matmul(reset * kept(states[0], keep), candidate_kernel)
            return [hold * states[0] + (1 - hold) * self.activation(sums[-1] + recalled)]

        return Gates(drive, kernel, offset, [candidate + candidate_offset]), update

    def _keras_is_pure(self) -> bool:
        return self.reset_after and super()._keras_is_pure()
