"""The recurrent loop, and a faster gradient for cells that have one recurrent product.

Here time is the first axis of sequences and masks.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

from keraslite import ops
from keraslite.backend import control_flow, passes, selection, tree
from keraslite.backend.gradients import with_gradient
from keraslite.backend.tensor import Tensor
from keraslite.layers.core.masks import aligned_mask

Tensors: TypeAlias = list[Tensor]
# From the gates' sums and the states, by elementwise operations, to the next states.
Update: TypeAlias = Callable[[Tensors, Tensors], Tensors]


def where_valid(mask: Tensor | None, new: Any, old: Any) -> Any:
    """`new` where `mask`, which spans the leading axes, holds; elsewhere `old`."""
    if mask is None:
        return new
    return tree.map_structure(lambda a, b: ops.where(aligned_mask(mask, a), a, b), new, old)


def recur(
    step: control_flow.Step, states: Any, rows: Any, mask: Tensor | None, unroll: bool
) -> tuple[Any, Any]:
    """Fold `step(states, row) -> (states, output)` over time. Masked steps keep the states."""

    def masked_step(states: Any, row: Any) -> tuple[Any, Any]:
        advanced, output = step(states, row[0])
        return where_valid(row[1], advanced, states), output

    if not unroll:
        return control_flow.scan(masked_step, states, (rows, mask))
    outputs = []
    for time in range(len(tree.flatten(rows)[0])):
        states, output = masked_step(states, _at((rows, mask), time))
        outputs.append(output)
    return states, tree.map_structure(lambda *column: ops.stack(column), *outputs)


def recur_with_losses(
    step: control_flow.Step, states: Any, rows: Any, mask: Tensor | None, unroll: bool
) -> tuple[Any, Any]:
    """`recur`, for a step that calls layers. The losses that those add are summed over time."""
    called: list[Any] = []

    def collecting(states: Any, row: Any) -> tuple[Any, Any]:
        # A loss can leave a compiled loop only as one of its outputs.
        token = passes.current_pass.set(this_step := passes.Pass())
        try:
            states, output = step(states, row)
        finally:
            passes.current_pass.reset(token)
        called[:] = this_step.losses
        return states, (output, list(this_step.losses.values()))

    last, (outputs, losses) = recur(collecting, states, rows, mask, unroll)
    if (outer := passes.current_pass.get()) is not None:
        for layer, added in zip(called, losses, strict=True):
            outer.join(layer)
            layer.add_loss(list(map(ops.sum, added)))
    return last, outputs


def _at(sequences: Any, time: int) -> Any:
    return tree.map_structure(lambda x: None if x is None else x[time], sequences)


class Gates(NamedTuple):
    """What a gated cell's loop is given, with `units` columns for each gate."""

    # The inputs' share of each gate's sum, for all of time: (time, batch, gates * units).
    drive: Tensor
    # The first state times this matrix is the rest of the sums.
    kernel: Tensor
    # Added to the sums step by step, while they are in cache.
    bias: Tensor
    # Sequences of (time, batch, units) that `update` receives after the sums, as they are.
    extras: Tensors


class GatedLoop(NamedTuple):
    """`states = update(drive[t] + (states[0] * keep) @ kernel + bias, states)` at each `t`.

    Differentiating the loop as it stands would store every intermediate value, and add to the
    kernel's gradient at every step. This gradient stores only the sums and the states, evaluates
    `update` again on the way back, and finds the kernel's gradient in one product at the end.
    """

    update: Update
    # False if `update` has weights or randomness of its own; it is then differentiated as it is.
    pure: bool
    unroll: bool
    # Whether to give the first state at every step, or None in its place.
    sequences: bool

    def run(self, *operands: Any) -> tuple[Tensor | None, Tensors]:
        """The outputs and the last states, for the operands of `_forward`."""
        if self.pure and not self.unroll:
            outputs, last = with_gradient(self._forward, self._backward, *operands)
        else:
            outputs, last = self._forward(*operands)[0]
        return outputs, last

    def _forward(
        self, gates: Gates, states: Tensors, keep: Tensor | None, mask: Tensor | None
    ) -> tuple[Any, Any]:
        def step(states: Tensors, row: Any) -> tuple[Tensors, Any]:
            drive, extras = row
            sums = ops.matmul(kept(states[0], keep), gates.kernel) + drive + gates.bias
            return self.update(_by_gate(sums, gates.kernel) + extras, states), (sums, states)

        rows = gates.drive, gates.extras
        last, (sums, before) = recur(step, states, rows, mask, self.unroll)
        outputs = ops.concatenate([before[0], last[0][None]])[1:] if self.sequences else None
        return (outputs, last), (gates.kernel, sums, gates.extras, before, keep, mask)

    def _backward(self, saved: Any, upstream: Any) -> Any:
        kernel, sums, extras, before, keep, mask = saved
        d_outputs, d_last = upstream
        transposed = ops.transpose(kernel)

        def step(d_after: Tensors, row: Any) -> tuple[Tensors, Any]:
            sums, extras, states, valid, d_output = row
            inputs = _by_gate(sums, kernel)
            if d_output is not None:
                d_after = [d_after[0] + d_output, *d_after[1:]]
            d_inputs, d_states = ops.grad(self._weighted, (0, 1))(
                inputs + extras, states, valid, d_after
            )
            d_sums = ops.concatenate(d_inputs[: len(inputs)], 1)
            d_states[0] += kept(ops.matmul(d_sums, transposed), keep)
            return d_states, (d_sums, d_inputs[len(inputs) :])

        rows = sums, extras, before, mask, d_outputs
        d_states, (d_drive, d_extras) = control_flow.scan(step, d_last, rows, reverse=True)

        def d_kernel() -> Tensor:
            return _over_time_and_batch(kept(before[0], keep), d_drive)

        return (d_drive, d_kernel, lambda: ops.sum(d_drive, (0, 1)), d_extras), d_states, None, None

    def _weighted(
        self, inputs: Tensors, states: Tensors, valid: Tensor | None, weights: Tensors
    ) -> Any:
        """A function whose gradient is that of one step, given `weights` as that of its result."""
        advanced = where_valid(valid, self.update(inputs, states), states)
        return sum(state * weight for state, weight in zip(advanced, weights, strict=True))


def _by_gate(sums: Tensor, kernel: Tensor) -> Tensors:
    return list(ops.split(sums, kernel.shape[1] // kernel.shape[0], 1))


def _over_time_and_batch(x: Tensor, y: Tensor) -> Tensor:
    if selection.spread is not None:
        # The two axes become one, which stays divided among devices only if the batch leads.
        x, y = ops.swapaxes(x, 0, 1), ops.swapaxes(y, 0, 1)
    return ops.einsum("abu,abg->ug", x, y)


def kept(x: Tensor, keep: Tensor | None) -> Tensor:
    """`x` after recurrent dropout, whose factors are `keep`."""
    return x if keep is None else ops.multiply(x, keep)
