"""What the normalization layers with weights share."""

from typing import Any

from keraslite import arguments, ops
from keraslite import backend as K
from keraslite.backend.contract import Shape
from keraslite.backend.tensor import Tensor, as_tensor
from keraslite.layers.core.options import axis_argument
from keraslite.layers.input_spec import InputSpec
from keraslite.layers.layer import Layer
from keraslite.ops.axes import listed_axes, sizes
from keraslite.ops.padding import finite_padding, mask_over


def finite_steps(inputs: Any, mask: Any = None) -> Tensor:
    """`inputs` with no NaN or infinity where `mask`, or else their own mask, leaves them out."""
    x = as_tensor(inputs)
    mask = x._keras_mask if mask is None else mask
    return x if mask is None else finite_padding(x, mask_over(x, as_tensor(mask)))


class Normalizer(Layer):
    """Has one weight element for each place along `axis`, and computes in at least float32."""

    supports_masking = True

    def __init__(self, axis: Any, epsilon: float, **kwargs: Any) -> None:
        super().__init__(**{"autocast": False, **kwargs})
        self.axis = axis_argument("axis", axis)
        self.epsilon = arguments.number("epsilon", epsilon, low=0)

    def _keras_axes(self, rank: int) -> Shape:
        return tuple(sorted(listed_axes(self.axis, rank)))

    def _keras_weight_shape(self, input_shape: Any) -> Shape:
        """The sizes along `axis`, which later inputs must have too."""
        shape = tuple(input_shape[axis] for axis in self._keras_axes(len(input_shape)))
        if None in shape:
            raise ValueError(
                f"Layer {self.name!r} needs a known size on axis {self.axis}; "
                f"received shape {input_shape}."
            )
        self.input_spec = InputSpec(
            min_ndim=max(axis + 1 if axis >= 0 else -axis for axis in sizes(self.axis)),
            axes={axis: input_shape[axis] for axis in sizes(self.axis)},
        )
        return shape

    def _keras_add_wide_weight(
        self, name: str, shape: Shape, wanted: bool = True, **options: Any
    ) -> Any:
        """A weight that mixed precision does not round, or None if it is not `wanted`."""
        if not wanted:
            return None
        return self._keras_add_configured_weight(name, shape, autocast=False, **options)

    def _keras_widened(self, inputs: Any) -> Tensor:
        return ops.cast(inputs, K.result_type(self.compute_dtype, "float32"))

    def _keras_aligned(self, weight: Any, x: Tensor) -> Any:
        """`weight`, if any, shaped to broadcast against `x`."""
        if weight is None:
            return None
        axes = self._keras_axes(x.ndim)
        shape = [size if axis in axes else 1 for axis, size in enumerate(x.shape)]
        return ops.reshape(ops.cast(weight, x.dtype), shape)

    def _keras_finished(self, x: Any, gamma: Any, beta: Any) -> Tensor:
        """`x * gamma + beta`, without the weights that are None, in the layer's own precision."""
        if gamma is not None:
            x = x * self._keras_aligned(gamma, x)
        if beta is not None:
            x = x + self._keras_aligned(beta, x)
        return ops.cast(x, self.compute_dtype)
