"""A function as a layer."""

import warnings
from collections.abc import Callable
from typing import Any

from keraslite.backend import tree
from keraslite.backend.tensor import TracingError
from keraslite.layers import calls
from keraslite.layers.layer import Layer
from keraslite.symbolic import KerasTensor


class Lambda(Layer):
    """Calls `function(inputs, **arguments)`, with `training` and `mask` if it takes them.

    A saved model holds the function's name, never its code, so register it with
    `saving.register_keras_serializable()`.

    Args:
        function: Computes the output from the input, with `keraslite.ops`.
        output_shape: The output's shape without the batch, or a function from the input's whole
            shape to the output's. It is needed only where `function` cannot run on shapes alone.
        mask: The output's mask, or a function of the inputs and their mask that gives it.
        arguments: Further keyword arguments for `function`, which are the same in every call.

    >>> Lambda(lambda x: x * 2)([[1.0, 2.0]]).tolist()
    [[2.0, 4.0]]
    """

    supports_masking = False

    def __init__(
        self,
        function: Callable[..., Any],
        output_shape: Any = None,
        mask: Any = None,
        arguments: dict[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if not callable(function):
            raise ValueError(f"`function` must be callable; received {function!r:.80}.")
        self.function, self.output_shape, self.mask = function, output_shape, mask
        self.arguments = dict(arguments or {})
        self.supports_masking = mask is not None

    def call(self, inputs: Any, mask: Any = None, training: Any = None) -> Any:
        taken = _parameter_names(self.function)
        if mask is not None and self.mask is None and "mask" not in taken:
            warnings.warn(
                f"Layer {self.name!r} (Lambda) drops the mask of its input. To pass it on, give it "
                "`mask=lambda inputs, mask: mask`.",
                stacklevel=2,
            )
        offered = {"mask": mask, "training": training}
        filled = {name: value for name, value in offered.items() if name in taken}
        return self.function(inputs, **(filled | self.arguments))

    def compute_mask(self, inputs: Any, mask: Any = None) -> Any:
        return self.mask(inputs, mask) if callable(self.mask) else self.mask

    def compute_output_shape(self, input_shape: Any, *others: Any) -> Any:
        if self.output_shape is None:
            return super().compute_output_shape(input_shape, *others)
        if callable(self.output_shape):
            return calls.map_shapes(tuple, self.output_shape(input_shape))
        batch = tree.flatten(input_shape)[0]
        return calls.map_shapes(lambda shape: (batch, *shape), self.output_shape)

    def _keras_symbolic_outputs(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self.output_shape is None:
            return super()._keras_symbolic_outputs(args, kwargs)
        shapes = self.compute_output_shape(calls.shapes_of(args[0] if args else kwargs["inputs"]))
        stated = calls.map_shapes(lambda shape: KerasTensor(shape, self.compute_dtype), shapes)
        try:
            found = super()._keras_symbolic_outputs(args, kwargs)
        except TracingError:
            return stated
        if not _agree(tree.flatten(stated), tree.flatten(found)):
            warnings.warn(
                f"Layer {self.name!r} states the `output_shape` {shapes}, but its function gives "
                f"{calls.shapes_of(found)}, which keraslite uses.",
                stacklevel=3,
            )
        return found


def _parameter_names(function: Callable[..., Any]) -> tuple[str, ...]:
    try:
        return calls.signature_of(function).names
    except (ValueError, TypeError):  # Some built-ins have no signature.
        return ()


def _agree(stated: list[KerasTensor], found: list[KerasTensor]) -> bool:
    return [x.ndim for x in stated] == [x.ndim for x in found] and all(
        a == b or None in (a, b)
        for x, y in zip(stated, found, strict=True)
        for a, b in zip(x.shape, y.shape, strict=True)
    )
