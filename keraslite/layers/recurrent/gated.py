"""What the built-in cells share: weights, dropout, and running over a whole sequence."""

from typing import Any

from keraslite import activations, arguments, ops
from keraslite import backend as K
from keraslite.backend import tree
from keraslite.backend.contract.sizes import fits
from keraslite.backend.recording import replaceable
from keraslite.backend.seeds import SeedGenerator
from keraslite.backend.tensor import Tensor, as_tensor
from keraslite.backend.variables import Variable
from keraslite.layers.core.options import configure_weight
from keraslite.layers.layer import Layer
from keraslite.layers.recurrent.loop import GatedLoop, Gates, Tensors, Update
from keraslite.serialization.registry import family_of


def passed_on(scope: dict[str, Any], *own: str) -> dict[str, Any]:
    """A constructor's arguments by name, given its `locals()`, but for its `own`."""
    names = scope.keys() - {"self", "kwargs", "__class__", *own}
    return {**{name: scope[name] for name in names}, **scope["kwargs"]}


class GatedCell(Layer):
    """A cell whose gates are functions of `inputs @ kernel + state @ recurrent_kernel + bias`."""

    _keras_gate_count = 1
    _keras_state_count = 1
    bias_initializer: Any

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
        kernel_constraint: Any = None,
        recurrent_constraint: Any = None,
        bias_constraint: Any = None,
        dropout: float = 0.0,
        recurrent_dropout: float = 0.0,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        kwargs.pop("implementation", None)  # It chooses among Keras's ways to run one formula.
        super().__init__(**kwargs)
        self.units = self.output_size = arguments.integer("units", units)
        self.state_size = (
            self.units if self._keras_state_count == 1 else [self.units] * self._keras_state_count
        )
        self.activation = activations.get(activation)
        self.use_bias = use_bias
        configure_weight(self, "kernel", kernel_initializer, kernel_regularizer, kernel_constraint)
        configure_weight(
            self, "recurrent", recurrent_initializer, recurrent_regularizer, recurrent_constraint
        )
        configure_weight(self, "bias", bias_initializer, bias_regularizer, bias_constraint)
        self._keras_dropout = K.DropRate(dropout, "dropout")
        self._keras_recurrent_dropout = K.DropRate(recurrent_dropout, "recurrent_dropout")
        self.seed = seed
        self.seed_generator = SeedGenerator(seed)

    @property
    def dropout(self) -> float:
        """The share of input features dropped. Setting it takes effect at the next step."""
        return float(self._keras_dropout)

    @dropout.setter
    def dropout(self, rate: float) -> None:
        self._keras_dropout.set(rate)

    @property
    def recurrent_dropout(self) -> float:
        """The share of the state that is hidden from the recurrent kernel."""
        return float(self._keras_recurrent_dropout)

    @recurrent_dropout.setter
    def recurrent_dropout(self, rate: float) -> None:
        self._keras_recurrent_dropout.set(rate)

    def build(self, input_shape: Any) -> None:
        width = self._keras_gate_count * self.units
        self.kernel = self._keras_add_configured_weight("kernel", (input_shape[-1], width))
        self.recurrent_kernel = self._keras_add_configured_weight(
            "recurrent_kernel", (self.units, width), "recurrent"
        )
        self.bias = self._keras_add_bias(width) if self.use_bias else None

    def _keras_add_bias(self, width: int) -> Variable:
        return self._keras_add_configured_weight("bias", (width,))

    def get_initial_state(self, batch_size: int | None = None) -> Tensors:
        """Zeros for each state."""
        return [ops.zeros((batch_size, self.units), self.compute_dtype)] * self._keras_state_count

    def call(self, inputs: Any, states: Any, training: Any = False) -> Any:
        _, advanced = self.over_time(
            ops.expand_dims(inputs, 0), states, None, training, True, False
        )
        return advanced[0], advanced if tree.is_nested(states) else advanced[0]

    @replaceable
    def over_time(
        self,
        inputs: Tensor,
        states: Any,
        mask: Tensor | None,
        training: Any,
        unroll: bool,
        sequences: bool,
    ) -> tuple[Tensor | None, Tensors]:
        """For (time, batch, features): the outputs, if `sequences`, and the last states.

        Args:
            sequences: Whether to keep the output of every step.
        """
        inputs, states = self._keras_cast(inputs), list(map(self._keras_cast, tree.flatten(states)))
        self._keras_check(inputs, states)
        inputs = self._keras_dropped(inputs, self._keras_dropout, training)
        keep = None
        if self.recurrent_dropout:
            keep = self._keras_dropped(
                ops.ones_like(states[0]), self._keras_recurrent_dropout, training
            )
        gates, update = self._keras_recurrence(
            ops.matmul(inputs, self._keras_cast(self.kernel)), keep
        )
        loop = GatedLoop(update, self._keras_is_pure(), unroll, sequences)
        return loop.run(gates, states, keep, mask)

    def _keras_cast(self, x: Any) -> Tensor:
        return as_tensor(x.read() if isinstance(x, Variable) else x, self.compute_dtype)

    def _keras_check(self, inputs: Tensor, states: Tensors) -> None:
        if not fits(inputs.shape[2:], self.kernel.shape[:1]):
            raise ValueError(
                f"This cell was built for {self.kernel.shape[0]} features at each step, but a "
                f"step has shape {inputs.shape[1:]}."
            )
        expected = [(inputs.shape[1], self.units)] * self._keras_state_count
        if not fits(given := [state.shape for state in states], expected):
            raise ValueError(f"The states must have shapes {expected}, but they have {given}.")

    def _keras_dropped(self, x: Tensor, rate: K.DropRate, training: Any) -> Any:
        """Dropout with one mask for all of time."""
        return K.in_train_phase(
            lambda: K.dropout(x, rate, x.shape[-2:], self.seed_generator), x, training
        )

    def _keras_recurrence(self, projected: Tensor, keep: Tensor | None) -> tuple[Gates, Update]:
        """What the loop needs, given `inputs @ kernel` and the recurrent dropout's factors."""
        kernel = self._keras_cast(self.recurrent_kernel)
        bias = self._keras_cast(ops.zeros(kernel.shape[1]) if self.bias is None else self.bias)
        return Gates(projected, kernel, bias, []), self._keras_update

    def _keras_update(self, sums: Tensors, states: Tensors) -> Tensors:
        """The cell's formula: the next states, of which the first is the output."""
        raise NotImplementedError

    def _keras_is_pure(self) -> bool:
        """Whether the update uses no weights and no randomness, which a user's activation may."""
        functions = self.activation, getattr(self, "recurrent_activation", self.activation)
        return all(family_of(function) == "activations" for function in functions)
