"""Layers that apply another layer along time."""

from typing import Any

from keraslite import arguments, ops
from keraslite.backend import tree
from keraslite.backend.contract.sizes import fits
from keraslite.backend.interruptions import isolated
from keraslite.backend.tensor import Tensor, as_tensor
from keraslite.layers import rules
from keraslite.layers.core.masks import finite_where_masked
from keraslite.layers.input_spec import InputSpec
from keraslite.layers.layer import Layer
from keraslite.layers.normalization import BatchNormalization
from keraslite.layers.recurrent.loop import recur_with_losses
from keraslite.layers.recurrent.rnn import Recurrent, step_mask
from keraslite.serialization import duplicate
from keraslite.serialization.registry import family_of

_MERGES: dict[str | None, Any] = {
    "concat": lambda a, b: [ops.concatenate([a, b], -1)],
    "sum": lambda a, b: [a + b],
    "mul": lambda a, b: [a * b],
    "ave": lambda a, b: [(a + b) / 2],
    None: lambda a, b: [a, b],
}
_SHARED_OPTIONS = ("stateful", "return_sequences", "return_state")


class Bidirectional(Recurrent):
    """Runs copies of a recurrent `layer` in both directions, and merges their outputs.

    States, given or returned, are those of the forward layer and then those of the backward one.

    Args:
        layer: A recurrent layer such as `LSTM(32)`. Its copies get new weights.
        merge_mode: How the two outputs become one: "concat", "sum", "mul" or "ave". None returns
            both.
        weights: Not supported. Call `set_weights` once the layer is built.
        backward_layer: A layer for the other direction, with the opposite `go_backwards`. By
            default, a second copy of `layer`.

    >>> Bidirectional(keraslite.layers.GRU(4, return_sequences=True))(ops.ones((2, 5, 3))).shape
    (2, 5, 8)
    """

    _keras_config_omits = ("weights",)
    supports_masking: Any = rules.Unless(rules.NO_MASK_AFTER_RECURRENCE)

    def __init__(
        self,
        layer: Any,
        merge_mode: str | None = "concat",
        weights: Any = None,
        backward_layer: Any = None,
        **kwargs: Any,
    ) -> None:
        arguments.refuse("Bidirectional", weights=weights)
        super().__init__(**kwargs)
        for given in (layer, backward_layer or layer):
            if not isinstance(given, Layer) or not hasattr(given, "go_backwards"):
                raise ValueError(f"Bidirectional wraps recurrent layers; received {given!r}.")
        self.merge_mode = arguments.one_of("merge_mode", merge_mode, _MERGES)
        name = layer.name.removeprefix("forward_")
        self.forward_layer: Any = duplicate(layer, name=f"forward_{name}")
        self.backward_layer: Any = backward_layer or duplicate(
            layer, name=f"backward_{name}", go_backwards=not layer.go_backwards
        )
        if layer.go_backwards == self.backward_layer.go_backwards:
            raise ValueError("`layer` and `backward_layer` must differ in `go_backwards`.")
        for option in _SHARED_OPTIONS:
            if getattr(layer, option) != getattr(self.backward_layer, option):
                raise ValueError(f"`layer` and `backward_layer` must agree on `{option}`.")
        self.stateful, self.return_sequences = layer.stateful, layer.return_sequences
        self.return_state = layer.return_state
        self.input_spec = layer.input_spec
        self._keras_declared_input_shape = (
            self._keras_declared_input_shape or layer._keras_declared_input_shape
        )
        for direction in self._keras_directions():
            direction.zero_output_for_mask = self.return_sequences

    def _keras_directions(self) -> tuple[Any, Any]:
        return self.forward_layer, self.backward_layer

    @property
    def layer(self) -> Any:
        """The forward layer."""
        return self.forward_layer

    @property
    def states(self) -> Any:
        """The Variables in which stateful layers keep their states; otherwise None."""
        forward, backward = (direction.states for direction in self._keras_directions())
        return None if forward is None else (*forward, *backward)

    def reset_state(self) -> None:
        """Make stateful layers start afresh."""
        for direction in self._keras_directions():
            direction.reset_state()

    def build(self, sequences_shape: Any, initial_state_shape: Any = None) -> None:
        for direction in self._keras_directions():
            if not direction.built:
                direction.build(sequences_shape)

    def call(
        self, sequences: Any, initial_state: Any = None, mask: Any = None, training: Any = None
    ) -> Any:
        given = tree.flatten(initial_state)
        count = len(tree.flatten(getattr(self.forward_layer, "state_size", given[::2])))
        halves = (None, None) if initial_state is None else (given[:count], given[count:])
        results = [
            direction(sequences, initial_state=half, mask=mask, training=training)
            for direction, half in zip(self._keras_directions(), halves, strict=True)
        ]
        (forward, *first), (backward, *second) = (x if self.return_state else [x] for x in results)
        if self.merge_mode not in ("concat", None) and not fits(forward.shape, backward.shape):
            raise ValueError(
                f"merge_mode={self.merge_mode!r} needs outputs of one shape, but the directions "
                f"give {forward.shape} and {backward.shape}."
            )
        backward = ops.flip(backward, 1) if self.return_sequences else backward
        pair = (ops.cast(x, self.compute_dtype) for x in (forward, backward))
        outputs = (*_MERGES[self.merge_mode](*pair), *first, *second)
        return outputs if len(outputs) > 1 else outputs[0]

    def compute_mask(self, inputs: Any, mask: Any = None) -> Any:
        mask = step_mask(mask, inputs) if self.return_sequences and self.supports_masking else None
        return mask if self.merge_mode else (mask, mask)


class TimeDistributed(Layer):
    """Applies `layer` to each time step of (batch, time, ...), as one batch of batch * time.

    Activity penalties within are divided by the batch size alone, as they are without the wrapper.

    Args:
        layer: A layer or a model that takes one step. All steps share its weights.

    >>> TimeDistributed(keraslite.layers.Flatten())(ops.ones((2, 5, 3, 4))).shape
    (2, 5, 12)
    """

    supports_masking: Any = rules.Unless(rules.NO_MASK_AFTER_RECURRENCE)

    def __init__(self, layer: Any, **kwargs: Any) -> None:
        if not isinstance(layer, Layer):
            raise ValueError(f"TimeDistributed wraps a Layer; received {layer!r}.")
        # The wrapped layer casts what it needs to.
        super().__init__(**{"autocast": False, **kwargs})
        self.layer = layer
        self.input_spec = InputSpec(min_ndim=3)

    def build(self, input_shape: Any) -> None:
        if not self.layer.built:
            self.layer.build((None, *input_shape[2:]))

    def call(self, inputs: Any, training: Any = None, mask: Any = None) -> Any:
        steps, inner_mask = step_mask(mask, inputs), None
        if steps is not None:
            whole = as_tensor(mask, "bool")
            inputs = finite_where_masked(inputs, whole if whole.ndim <= inputs.ndim else steps)
            if whole.ndim > 2 or (inputs.ndim == 3 and self.layer.supports_masking):
                inner_mask = whole
        if not rules.TIME_STEPS_RUN_APART.binds(self):
            return _all_steps_at_once(self, inputs, inner_mask, steps, training)
        rules.unpenalized.set(self.layer)
        if _can_tell_steps_apart(self.layer, training):
            outputs = _one_step_at_a_time(self, inputs, inner_mask, training)
        else:
            outputs = _all_steps_at_once(self, inputs, inner_mask, None, training)
        return tree.map_structure(lambda x: x.with_mask(None), outputs)


@isolated
def _all_steps_at_once(
    wrapper: TimeDistributed,
    inputs: Tensor,
    inner_mask: Tensor | None,
    steps: Tensor | None,
    training: Any,
) -> Any:
    """The wrapped layer's outputs. One that it gave no mask gets `steps` as its mask."""
    leading = inputs.shape[:2]

    def joined(x: Tensor) -> Tensor:
        return ops.reshape(x, (leading[0] * leading[1], *x.shape[2:]))

    def parted(x: Tensor) -> Tensor:
        y = ops.reshape(x, leading + x.shape[1:])
        y = y.with_mask(steps if x._keras_mask is None else parted(x._keras_mask))
        if x.logits is not None:
            activation, axis, logits = x.logits
            y.logits = activation, axis and axis + 1, parted(logits)
        return y

    rows = joined(inputs).with_mask(None if inner_mask is None else joined(inner_mask))
    if not rules.TIME_STEPS_COUNT_AS_SAMPLES.binds(wrapper):
        rules.rows_per_sample.set(rules.rows_per_sample.get() * leading[1])
    return tree.map_structure(parted, wrapper.layer(rows, training=training))


def _can_tell_steps_apart(layer: Layer, training: Any) -> bool:
    """Whether one call for each step may give other results than one call for all of them."""
    return any(
        family_of(type(inner)) is None or (training and isinstance(inner, BatchNormalization))
        for inner in layer._flatten_layers()
    )


def _one_step_at_a_time(
    wrapper: TimeDistributed, inputs: Tensor, inner_mask: Tensor | None, training: Any
) -> Any:
    def swapped(arrays: Any) -> Any:
        return tree.map_structure(lambda x: None if x is None else ops.swapaxes(x, 0, 1), arrays)

    def step(states: Any, row: tuple[Tensor, Tensor | None]) -> tuple[Any, Any]:
        return states, wrapper.layer(row[0].with_mask(row[1]), training=training)

    rows = swapped((inputs, inner_mask))
    return swapped(recur_with_losses(step, (), rows, None, False)[1])
