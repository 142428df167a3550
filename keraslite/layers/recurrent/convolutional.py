"""LSTMs whose products are convolutions, for sequences of images."""

from typing import Any

from keraslite import arguments, ops
from keraslite import backend as K
from keraslite.backend import tree
from keraslite.backend.contract.sizes import fits
from keraslite.backend.frames import Frame, Mode
from keraslite.backend.settings import standardize_data_format
from keraslite.backend.tensor import Tensor
from keraslite.layers.input_spec import InputSpec
from keraslite.layers.recurrent.cells import LSTMCell
from keraslite.layers.recurrent.gated import passed_on
from keraslite.layers.recurrent.loop import Tensors, recur, where_valid
from keraslite.layers.recurrent.standard import StandardRNN
from keraslite.ops.windows import PADDINGS


class ConvLSTMCell(LSTMCell):
    """One step of a `ConvLSTM`, over images with `rank` spatial axes."""

    def __init__(
        self,
        rank: int,
        filters: int,
        kernel_size: Any,
        strides: Any,
        padding: str,
        data_format: str | None,
        dilation_rate: Any,
        **kwargs: Any,
    ) -> None:
        super().__init__(arguments.integer("filters", filters), **kwargs)
        self.rank, self.filters = rank, self.units
        self.kernel_size = arguments.integers("kernel_size", kernel_size, rank)
        self.strides = arguments.integers("strides", strides, rank)
        self.padding = arguments.one_of("padding", padding, PADDINGS)
        self.data_format = standardize_data_format(data_format)
        self.dilation_rate = arguments.integers("dilation_rate", dilation_rate, rank)
        if max(self.strides) > 1 and max(self.dilation_rate) > 1:
            raise ValueError(
                f"`strides` {self.strides} and `dilation_rate` {self.dilation_rate} cannot both "
                "exceed 1."
            )

    def build(self, input_shape: Any) -> None:
        if len(input_shape) != self.rank + 2 or None in input_shape[1:]:
            raise ValueError(
                f"ConvLSTM{self.rank}D needs steps with {self.rank} spatial axes and channels, all "
                f"of known size; received steps of shape {tuple(input_shape[1:])}."
            )
        channels = input_shape[1 if self.data_format == "channels_first" else -1]
        window, width = self.kernel_size, self._keras_gate_count * self.filters
        self.kernel = self._keras_add_configured_weight("kernel", (*window, channels, width))
        self.recurrent_kernel = self._keras_add_configured_weight(
            "recurrent_kernel", (*window, self.filters, width), "recurrent"
        )
        self.bias = self._keras_add_bias(width) if self.use_bias else None
        self._keras_step_shape = tuple(input_shape[1:])
        with Frame(Mode.ABSTRACT):
            step = self._keras_channels_last(ops.zeros((1, *self._keras_step_shape), self.dtype), 1)
            space = self._keras_convolve_inputs(step, self.kernel.read()).shape[1:-1]
        is_first = self.data_format == "channels_first"
        self._keras_state_shape = (self.filters, *space) if is_first else (*space, self.filters)

    def get_initial_state(self, batch_size: int | None = None) -> Tensors:
        return [ops.zeros((batch_size, *self._keras_state_shape), self.compute_dtype)] * 2

    def _keras_channels_last(self, x: Tensor, axis: int) -> Tensor:
        return ops.moveaxis(x, axis, -1) if self.data_format == "channels_first" else x

    def _keras_as_given(self, x: Tensor, axis: int) -> Tensor:
        return ops.moveaxis(x, -1, axis) if self.data_format == "channels_first" else x

    def _keras_convolve_inputs(self, x: Tensor, kernel: Tensor) -> Tensor:
        return ops.conv(x, kernel, self.strides, self.padding, "channels_last", self.dilation_rate)

    def _keras_check(self, inputs: Tensor, states: Tensors) -> None:
        if not fits(inputs.shape[2:], self._keras_step_shape):
            raise ValueError(
                f"This layer was built for steps of shape {self._keras_step_shape}, but a step has "
                f"shape {inputs.shape[2:]}."
            )
        expected = [(inputs.shape[1], *self._keras_state_shape)] * 2
        if not fits(given := [state.shape for state in states], expected):
            raise ValueError(f"The states must have shapes {expected}, but they have {given}.")

    def _keras_factors(self, like: Tensor, rate: K.DropRate, training: Any) -> Tensors | None:
        """Dropout's factors for each gate, which hold for all of time. None if it is off."""
        if training is None or training is False or not float(rate):
            return None
        ones = ops.ones_like(like)
        return [
            K.in_train_phase(
                lambda: K.dropout(ones, rate, None, self.seed_generator), ones, training
            )
            for _ in range(self._keras_gate_count)
        ]

    def over_time(
        self,
        inputs: Tensor,
        states: Any,
        mask: Tensor | None,
        training: Any,
        unroll: bool,
        sequences: bool,
    ) -> tuple[Tensor | None, Tensors]:
        inputs, states = self._keras_cast(inputs), list(map(self._keras_cast, tree.flatten(states)))
        self._keras_check(inputs, states)
        inputs, states = (
            self._keras_channels_last(inputs, 2),
            [self._keras_channels_last(x, 1) for x in states],
        )
        kernel, recurrent_kernel = (
            self._keras_cast(self.kernel),
            self._keras_cast(self.recurrent_kernel),
        )
        bias = None if self.bias is None else self._keras_cast(self.bias)
        keep_inputs = self._keras_factors(inputs[0], self._keras_dropout, training)
        keep_state = self._keras_factors(states[0], self._keras_recurrent_dropout, training)

        def recall(x: Tensor, kernel: Tensor) -> Tensor:
            return ops.conv(x, kernel, 1, "same", "channels_last")

        def step(states: Tensors, row: tuple[Tensor, Tensor | None]) -> tuple[Tensors, Any]:
            sums = _for_all_gates(self._keras_convolve_inputs, row[0], kernel, keep_inputs)
            sums += _for_all_gates(recall, states[0], recurrent_kernel, keep_state)
            gates = ops.split(sums if bias is None else sums + bias, self._keras_gate_count, -1)
            advanced = where_valid(row[1], self._keras_update(list(gates), states), states)
            return advanced, advanced[0] if sequences else None

        last, outputs = recur(step, states, (inputs, mask), None, unroll)
        outputs = self._keras_as_given(outputs, 2) if sequences else None
        return outputs, [self._keras_as_given(state, 1) for state in last]


def _for_all_gates(convolve: Any, x: Tensor, kernel: Tensor, factors: Tensors | None) -> Tensor:
    """One convolution or, where each gate has a dropout mask of its own, one for each."""
    if factors is None:
        sums: Tensor = convolve(x, kernel)
        return sums
    pairs = zip(factors, ops.split(kernel, len(factors), -1), strict=True)
    return ops.concatenate([convolve(x * factor, part) for factor, part in pairs], -1)


class ConvLSTM(StandardRNN, cell=ConvLSTMCell):
    """An LSTM whose inputs and states are images.

    Args:
        filters: The number of channels of the output and of each state.
        kernel_size: The size of both kernels' window: one integer, or one for each spatial axis.
        strides: The step of the window over the inputs. That over the state is always 1.
        padding: For the inputs, "valid" or "same". The state always keeps its size.
        dilation_rate: The spacing of the window's taps over the inputs.
    """

    rank: int
    _keras_config_extras = (*StandardRNN._keras_config_extras, "unroll")

    def __init__(
        self,
        filters: int,
        kernel_size: Any,
        strides: Any = 1,
        padding: str = "valid",
        data_format: str | None = None,
        dilation_rate: Any = 1,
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
        activity_regularizer: Any = None,
        kernel_constraint: Any = None,
        recurrent_constraint: Any = None,
        bias_constraint: Any = None,
        dropout: float = 0.0,
        recurrent_dropout: float = 0.0,
        seed: int | None = None,
        return_sequences: bool = False,
        return_state: bool = False,
        go_backwards: bool = False,
        stateful: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**passed_on(locals()), rank=self.rank)
        self.input_spec = InputSpec(ndim=self.rank + 3)


class ConvLSTM1D(ConvLSTM):
    """A convolutional LSTM over (batch, time, steps, channels). `ConvLSTM2D` tells more.

    >>> ConvLSTM1D(4, 3)(ops.ones((2, 5, 8, 3))).shape
    (2, 6, 4)
    """

    rank = 1


class ConvLSTM2D(ConvLSTM):
    """An LSTM over (batch, time, height, width, channels), whose products are convolutions.

    `LSTMCell` gives the formula, and `RNN` the options. The spatial sizes must be known.
    Shi et al., "Convolutional LSTM Network", 2015.

    >>> ConvLSTM2D(4, 3, padding="same", return_sequences=True)(ops.ones((2, 5, 8, 8, 3))).shape
    (2, 5, 8, 8, 4)
    """

    rank = 2


class ConvLSTM3D(ConvLSTM):
    """A convolutional LSTM over (batch, time, depth, height, width, channels).

    >>> ConvLSTM3D(4, 3)(ops.ones((2, 2, 4, 4, 4, 1))).shape
    (2, 2, 2, 2, 4)
    """

    rank = 3
