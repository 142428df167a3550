"""Layers that apply an activation function."""

from typing import Any

from keraslite import activations, arguments, ops
from keraslite.layers import rules
from keraslite.layers.core.masks import aligned_mask, masked_softmax
from keraslite.layers.core.options import axis_argument, configure_weight
from keraslite.layers.input_spec import InputSpec
from keraslite.layers.layer import Layer
from keraslite.ops.axes import listed_axes, sizes


class Activation(Layer):
    """Applies a function of `keraslite.activations`, given by name or itself.

    >>> Activation("relu")([[-1.0, 2.0]]).tolist()
    [[0.0, 2.0]]
    """

    supports_masking = True

    def __init__(self, activation: Any, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.activation = activations.get(activation)

    def call(self, inputs: Any) -> Any:
        return self.activation(inputs)


class ReLU(Layer):
    """`x` above `threshold`, capped at `max_value`; below, `negative_slope * (x - threshold)`.

    Args:
        max_value: The largest output. None sets no limit.
        negative_slope: The gradient below `threshold`, where a plain ReLU is flat.
        threshold: The input up to which the unit is off.

    >>> ReLU(max_value=6)([[-1.0, 2.0, 9.0]]).tolist()
    [[0.0, 2.0, 6.0]]
    """

    supports_masking = True

    def __init__(
        self,
        max_value: float | None = None,
        negative_slope: float = 0.0,
        threshold: float = 0.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.max_value = None if max_value is None else arguments.number("max_value", max_value, 0)
        self.negative_slope = arguments.number("negative_slope", negative_slope, 0)
        self.threshold = arguments.number("threshold", threshold, 0)

    def call(self, inputs: Any) -> Any:
        return activations.relu(inputs, self.negative_slope, self.max_value, self.threshold)


class LeakyReLU(Layer):
    """`x`, times `negative_slope` below 0. `alpha` is the slope's name in Keras 2.

    Args:
        negative_slope: The factor for negative inputs, at least 0.

    >>> LeakyReLU(0.5)([[-4.0, 2.0]]).tolist()
    [[-2.0, 2.0]]
    """

    supports_masking = True

    def __init__(self, negative_slope: float = 0.3, **kwargs: Any) -> None:
        if "alpha" in kwargs and negative_slope != 0.3:
            raise TypeError("Give the slope once: as `negative_slope`, or as `alpha`.")
        slope = kwargs.pop("alpha", negative_slope)
        super().__init__(**kwargs)
        self.negative_slope = arguments.number("negative_slope", slope, 0)

    def call(self, inputs: Any) -> Any:
        return activations.leaky_relu(inputs, self.negative_slope)


class PReLU(Layer):
    """`x`, times a learned `alpha` below 0: one for each element, but shared along `shared_axes`.

    Args:
        alpha_initializer: What makes the first slopes. With zeros the layer starts as a ReLU.
        alpha_regularizer: A penalty on the slopes, which is added to the loss.
        alpha_constraint: A function that is applied to the slopes after each update.
        shared_axes: The axes along which one slope serves all: [1, 2] gives one for each channel of
            an image.

    >>> PReLU(alpha_initializer="ones")([[-4.0, 2.0]]).tolist()
    [[-4.0, 2.0]]
    """

    supports_masking = True

    def __init__(
        self,
        alpha_initializer: Any = "Zeros",
        alpha_regularizer: Any = None,
        alpha_constraint: Any = None,
        shared_axes: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        configure_weight(self, "alpha", alpha_initializer, alpha_regularizer, alpha_constraint)
        self.shared_axes = (
            list(sizes(axis_argument("shared_axes", shared_axes))) if shared_axes else None
        )

    def build(self, input_shape: Any) -> None:
        shared = listed_axes(self.shared_axes or (), len(input_shape))
        own = {axis: size for axis, size in enumerate(input_shape) if axis and axis not in shared}
        if None in own.values():
            raise ValueError(
                f"Layer {self.name!r} has a slope for each element of shape {input_shape}, so "
                "each axis of unknown size must be among its `shared_axes`."
            )
        shape = [own.get(axis, 1) for axis in range(1, len(input_shape))]
        self.alpha = self._keras_add_configured_weight("alpha", shape)
        self.input_spec = InputSpec(ndim=len(input_shape), axes=own)

    def call(self, inputs: Any) -> Any:
        return ops.relu(inputs) - self.alpha * ops.relu(-inputs)


class ELU(Layer):
    """`x` above 0, else `alpha * (exp(x) - 1)`.

    Args:
        alpha: How far below 0 the output goes for very negative inputs.

    >>> ELU(2.0)([[-100.0, 3.0]]).tolist()
    [[-2.0, 3.0]]
    """

    supports_masking = True

    def __init__(self, alpha: float = 1.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.alpha = arguments.number("alpha", alpha)

    def call(self, inputs: Any) -> Any:
        return activations.elu(inputs, self.alpha)


class Softmax(Layer):
    """`exp(x) / sum(exp(x))` over one or several axes, with 0 wherever `mask` is false.

    A `mask` argument broadcasts as arrays do. One that the input carries covers its leading axes.

    Args:
        axis: The axis, or axes, over which the outputs sum to 1.

    >>> Softmax()([[1.0, 1.0, 9.0]], mask=[[True, True, False]]).tolist()
    [[0.5, 0.5, 0.0]]
    """

    supports_masking = True

    def __init__(self, axis: Any = -1, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.axis = axis_argument("axis", axis)

    def call(self, inputs: Any, mask: Any = None) -> Any:
        if mask is None:
            return ops.softmax(inputs, self.axis)
        carried = mask is inputs._keras_mask
        allowed = aligned_mask(mask, inputs) if carried else ops.greater(mask, 0.5)
        return masked_softmax(
            inputs, [allowed], self.axis, not rules.EMPTY_SOFTMAX_IS_EVEN.binds(self)
        )
