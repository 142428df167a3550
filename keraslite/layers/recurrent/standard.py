"""SimpleRNN, GRU and LSTM: `RNN` around each built-in cell."""

import inspect
from typing import Any

from keraslite import arguments
from keraslite.backend.naming import snake_case
from keraslite.layers.input_spec import InputSpec
from keraslite.layers.recurrent.cells import GRUCell, LSTMCell, SimpleRNNCell
from keraslite.layers.recurrent.gated import GatedCell, passed_on
from keraslite.layers.recurrent.rnn import RNN


def _of_cell(name: str) -> property:
    return property(
        lambda self: getattr(self.cell, name), lambda self, value: setattr(self.cell, name, value)
    )


class StandardRNN(RNN):
    """An `RNN` that makes its own cell, and offers the cell's arguments as its attributes."""

    _keras_config_extras = (*RNN._keras_config_extras, "zero_output_for_mask")
    _keras_config_omits = ("use_cudnn",)
    _keras_cell_class: type[GatedCell]
    _keras_cell_arguments: set[str]

    def __init_subclass__(cls, cell: type[GatedCell] | None = None, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if cell is not None:
            cls._keras_cell_class = cell
            bases = [base for base in cell.__mro__ if issubclass(base, GatedCell)]
            cls._keras_cell_arguments = {
                x for base in bases for x in inspect.signature(base).parameters
            } - {"kwargs"}
            for name in cls._keras_cell_arguments:
                setattr(cls, name, _of_cell(name))

    def __init__(self, use_cudnn: str | bool = "auto", **kwargs: Any) -> None:
        of_cell = {name: kwargs.pop(name) for name in self._keras_cell_arguments & kwargs.keys()}
        cell = self._keras_cell_class(
            **of_cell,
            implementation=kwargs.pop("implementation", None),
            dtype=kwargs.get("dtype"),
            trainable=kwargs.get("trainable", True),
            name=snake_case(self._keras_cell_class.__name__),
        )
        super().__init__(cell, **kwargs)
        # It only tunes Keras's execution.
        self.use_cudnn = arguments.one_of("use_cudnn", use_cudnn, ("auto", True, False))
        self.input_spec = InputSpec(ndim=3)


class SimpleRNN(StandardRNN, cell=SimpleRNNCell):
    """`h = activation(x @ kernel + h @ recurrent_kernel + bias)` at each step. See `RNN`.

    >>> SimpleRNN(4)(ops.ones((2, 5, 3))).shape
    (2, 4)
    """

    def __init__(
        self,
        units: int,
        activation: Any = "tanh",
        use_bias: bool = True,
        kernel_initializer: Any = "glorot_uniform",
        recurrent_initializer: Any = "orthogonal",
        bias_initializer: Any = "zeros",
        kernel_regularizer: Any = None,
        recurrent_regularizer: Any = None,
        bias_regularizer: Any = None,
        activity_regularizer: Any = None,
        kernel_constraint: Any = None,
        recurrent_constraint: Any = None,
        bias_constraint: Any = None,
        dropout: float = 0.0,
        recurrent_dropout: float = 0.0,
        return_sequences: bool = False,
        return_state: bool = False,
        go_backwards: bool = False,
        stateful: bool = False,
        unroll: bool = False,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**passed_on(locals()))


class GRU(StandardRNN, cell=GRUCell):
    """Gated recurrent units. `GRUCell` gives the formula, and `RNN` the shapes and options.

    Cho et al., "Learning Phrase Representations using RNN Encoder-Decoder", 2014.

    >>> GRU(4, return_sequences=True)(ops.ones((2, 5, 3))).shape
    (2, 5, 4)
    """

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
        unroll: bool = False,
        reset_after: bool = True,
        use_cudnn: str | bool = "auto",
        **kwargs: Any,
    ) -> None:
        super().__init__(**passed_on(locals()))


class LSTM(StandardRNN, cell=LSTMCell):
    """Long short-term memory. `LSTMCell` gives the formula, and `RNN` the shapes and options.

    Hochreiter and Schmidhuber, "Long Short-Term Memory", 1997.

    >>> output, h, c = LSTM(4, return_state=True)(ops.ones((2, 5, 3)))
    >>> output.shape
    (2, 4)
    """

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
        unroll: bool = False,
        use_cudnn: str | bool = "auto",
        **kwargs: Any,
    ) -> None:
        super().__init__(**passed_on(locals()))
