"""The layer that runs a cell over time."""

from typing import Any

from keraslite import ops
from keraslite.backend import tree
from keraslite.backend.contract.sizes import fits, identical
from keraslite.backend.frames import Frame, Mode, outside_frames
from keraslite.backend.interruptions import isolated
from keraslite.backend.tensor import Tensor, as_tensor
from keraslite.backend.variables import Variable, assign_together, commit
from keraslite.hints import Tensors
from keraslite.layers import rules
from keraslite.layers.core.masks import finite_where_masked
from keraslite.layers.input_spec import InputSpec
from keraslite.layers.layer import Layer
from keraslite.layers.recurrent.gated import GatedCell
from keraslite.layers.recurrent.loop import recur, recur_with_losses, where_valid
from keraslite.layers.recurrent.stacking import (
    StackedRNNCells,
    advance,
    as_list,
    checked_cell,
    initial_state_of,
)


class Recurrent(Layer):
    """A layer that also takes its initial states in its first argument: `layer([x, h, c])`."""

    def __call__(self, *args: Any, **kwargs: Any) -> Tensors:
        given = args[0] if args else None
        if isinstance(given, list | tuple) and given and getattr(given[0], "ndim", 0) >= 3:
            if given[1:]:
                if kwargs.get("initial_state") is not None or args[1:]:
                    raise ValueError("Give the states in the list or as `initial_state`, not both.")
                kwargs["initial_state"] = list(given[1:])
            args = (given[0], *args[1:])
        return super().__call__(*args, **kwargs)

    def reset_state(self) -> None:
        """Make a stateful layer start afresh."""
        raise NotImplementedError

    def reset_states(self) -> None:
        """Another name for `reset_state`."""
        self.reset_state()


class RNN(Recurrent):
    """Runs `cell`, or a list of cells in a stack, over (batch, time, features).

    It returns the last output or, with `return_sequences`, all of them in the order computed; with
    `return_state`, the last states follow. A masked step keeps the states and repeats the previous
    output, or gives zeros with `zero_output_for_mask`. With `stateful`, each row of a batch
    starts where that row of the previous batch ended, until `reset_state()`.

    Args:
        cell: A layer with a `state_size` and a `call(inputs, states)` that returns the output and
            the next states. A list of cells is stacked.
        zero_output_for_mask: Whether a masked step gives zeros, and not the previous output.

    >>> RNN(keraslite.layers.LSTMCell(4), return_sequences=True)(ops.ones((2, 5, 3))).shape
    (2, 5, 4)
    """

    # As in Keras, the states are not weights: `get_weights` and model files leave them out.
    _keras_unwatched = Layer._keras_unwatched | {"_keras_states"}
    supports_masking: Any = rules.Unless(rules.NO_MASK_AFTER_RECURRENCE)

    def __init__(
        self,
        cell: Any,
        return_sequences: bool = False,
        return_state: bool = False,
        go_backwards: bool = False,
        stateful: bool = False,
        unroll: bool = False,
        zero_output_for_mask: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if isinstance(cell, list | tuple):
            cell = StackedRNNCells(cell, dtype=kwargs.get("dtype"))
        self.cell = checked_cell(cell)
        self.return_sequences = return_sequences
        self.return_state = return_state
        self.go_backwards = go_backwards
        self.stateful = stateful
        self.unroll = unroll
        self.zero_output_for_mask = zero_output_for_mask
        self.input_spec = InputSpec(min_ndim=3)
        self._keras_states: Any = None

    @property
    def state_size(self) -> list[Any]:
        """The width of each state."""
        return as_list(self.cell.state_size)

    @property
    def states(self) -> Any:
        """The Variables in which a stateful layer keeps its states; otherwise None."""
        return self._keras_states

    @states.setter
    def states(self, values: Any) -> None:
        if self._keras_states is None:
            raise ValueError(f"Layer {self.name!r} keeps states only if it is stateful, and built.")
        given = self._keras_like(self._keras_states, values)
        assign_together(tree.flatten(self._keras_states), tree.flatten(given))

    def get_initial_state(self, batch_size: int | None) -> list[Any]:
        """The states before the first step, unless `initial_state` is given."""
        return as_list(initial_state_of(self.cell, batch_size))

    def reset_state(self) -> None:
        """Make a stateful layer start afresh."""
        if self._keras_states is not None:
            self.states = self.get_initial_state(len(tree.flatten(self._keras_states)[0]))

    def build(self, sequences_shape: Any, initial_state_shape: Any = None) -> None:
        if not self.cell.built:
            self.cell.build((sequences_shape[0], *sequences_shape[2:]))
        if self.stateful:
            self._keras_keep_states(sequences_shape[0])

    @isolated
    def _keras_keep_states(self, batch_size: int | None) -> None:
        """Create the states' Variables, if there are none yet, for batches of this size."""
        if self._keras_states is not None:
            return
        if batch_size is None:
            raise ValueError(
                f"Layer {self.name!r} is stateful, so it needs a fixed batch size: "
                "write Input(shape, batch_size=...)."
            )
        # Shapes first, so that loading a model can check their size before they take memory.
        with Frame(Mode.ABSTRACT):
            states = self.get_initial_state(batch_size)
        with outside_frames():
            self._keras_states = tree.map_structure(
                lambda x: Variable("zeros", x.shape, self.dtype, False, name="rnn_state"), states
            )
            self.reset_state()

    def _keras_like(self, template: Any, states: Any) -> Any:
        """`states`, nested like `template`."""
        given, count = tree.flatten(states), len(tree.flatten(template))
        if len(given) != count:
            raise ValueError(f"Layer {self.name!r} has {count} state(s); received {len(given)}.")
        return tree.pack_sequence_as(template, given)

    def _keras_first_states(self, batch_size: int, given: Any) -> Any:
        if self.stateful:
            self._keras_keep_states(batch_size)
            states, kept = self._keras_states, len(tree.flatten(self._keras_states)[0])
            if not fits(batch_size, kept):
                raise ValueError(
                    f"A stateful layer keeps a state for each of {kept} rows, so every batch must "
                    f"have that size, but this one has {batch_size}. Set `batch_size={kept}`, with "
                    "a number of samples that it divides."
                )
        else:
            states = self.get_initial_state(batch_size)
        return tree.map_structure(
            lambda state: as_tensor(state, self.cell.compute_dtype),
            states if given is None else self._keras_like(states, given),
        )

    def call(
        self, sequences: Any, initial_state: Any = None, mask: Any = None, training: Any = False
    ) -> Any:
        if identical(sequences.shape[1], 0):
            raise ValueError(f"Sequences of shape {sequences.shape} have no time steps.")
        states = self._keras_first_states(sequences.shape[0], initial_state)
        mask = step_mask(mask, sequences)
        inputs, mask = (
            self._keras_in_order(sequences),
            None if mask is None else self._keras_in_order(mask),
        )
        outputs, states = self._keras_over_time(
            self.cell, inputs, states, mask, training, self.return_sequences
        )
        if self.stateful:
            self.states = states
        if mask is not None and (shown := _steps_not_zeroed(self, mask)) is not None:
            outputs = where_valid(shown if self.return_sequences else shown[-1], outputs, 0)
        outputs, states = tree.map_structure(
            lambda x: ops.cast(x, self.compute_dtype), (outputs, states)
        )
        outputs = ops.swapaxes(outputs, 0, 1) if self.return_sequences else outputs
        return (outputs, *states) if self.return_state else outputs

    def _keras_in_order(self, x: Tensor) -> Tensor:
        """`x` with time first, in the order of the steps."""
        x = ops.swapaxes(x, 0, 1)
        return ops.flip(x, 0) if self.go_backwards else x

    def _keras_over_time(
        self, cell: Any, inputs: Any, states: Any, mask: Any, training: Any, sequences: bool
    ) -> tuple[Any, Any]:
        """All outputs if `sequences`, otherwise the last; and the last states."""
        call = type(cell).call if cell.activity_regularizer is None else None
        if call is GatedCell.call:
            # A NaN at a masked step would reach the weights' gradients.
            inputs = where_valid(mask, inputs, 0)
            outputs, last = cell.over_time(inputs, states, mask, training, self.unroll, sequences)
            return outputs if sequences else last[0], tree.pack_sequence_as(states, last)
        if call is StackedRNNCells.call:
            # Cell by cell gives the same result as step by step, with larger products.
            last = []
            for member, own in zip(cell.cells, states, strict=True):
                wanted = sequences or len(last) + 1 < len(states)
                inputs, own = self._keras_over_time(member, inputs, own, mask, training, wanted)
                last.append(own)
            return inputs, last
        outputs, last = self._keras_step_by_step(cell, inputs, states, mask, training)
        return outputs if sequences else outputs[-1], last

    def _keras_step_by_step(
        self, cell: Any, inputs: Any, states: Any, mask: Any, training: Any
    ) -> tuple[Any, Any]:
        # Built-in cells within a user's cell draw from the same keys, so the same masks, each step.
        gated = [layer for layer in cell._flatten_layers() if isinstance(layer, GatedCell)]
        keys = {layer.seed_generator.state: layer.seed_generator.state.read() for layer in gated}

        def step(states: Any, row: Tensor) -> tuple[Any, Any]:
            commit(keys)
            return advance(cell, row, states, training)[::-1]

        inputs = finite_where_masked(inputs, mask)
        last, outputs = recur_with_losses(step, states, inputs, mask, self.unroll)
        if mask is not None:
            first = tree.flatten(states)[0]
            if first.dtype != outputs.dtype or not identical(first.shape, outputs.shape[1:]):
                first = ops.zeros_like(outputs[0])
            _, outputs = recur(_repeat_if_masked, first, (outputs, mask), None, self.unroll)
        return outputs, last

    def compute_mask(self, inputs: Any, mask: Any = None) -> Any:
        if mask is None or not (self.return_sequences and self.supports_masking):
            return None
        steps = step_mask(mask, inputs)
        flips = self.go_backwards and not rules.MASK_IS_NOT_REVERSED.binds(self)
        return ops.flip(steps, 1) if flips and steps is not None else steps


def _steps_not_zeroed(layer: RNN, mask: Tensor) -> Tensor | None:
    """Which outputs are not replaced by zeros, as (time, batch). None stands for all."""
    if layer.zero_output_for_mask and not rules.NO_ZEROS_AT_MASKED_STEPS.binds(layer):
        return mask
    if rules.ZEROS_BEFORE_THE_FIRST_STEP.binds(layer):
        return ops.greater(ops.cumsum(ops.cast(mask, "int32"), 0), 0)
    return None


def _repeat_if_masked(previous: Tensor, row: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
    output = where_valid(row[1], row[0], previous)
    return output, output


def step_mask(mask: Any, sequences: Tensor) -> Tensor | None:
    """The mask as (batch, time). With more axes, a step counts if any part of it does."""
    if isinstance(mask, list | tuple) and not tree.is_nested(mask[0]):
        mask = mask[0]  # The others belong to the states.
    if mask is None:
        return None
    steps = as_tensor(mask, "bool")
    if not fits(steps.shape[:2], sequences.shape[:2]):
        raise ValueError(f"A mask of shape {steps.shape} does not fit sequences {sequences.shape}.")
    return ops.any(steps, range(2, steps.ndim)) if steps.ndim > 2 else steps
