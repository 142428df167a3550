"""Convolutions that filter each channel alone.

Common arguments:
    depth_multiplier: How many kernels, and so how many new channels, each input channel gets.
    depthwise_initializer: What makes the first value of the kernel that filters each channel alone.
    depthwise_regularizer: A penalty on that kernel, which is added to the loss.
    depthwise_constraint: A function that is applied to that kernel after each update.
    pointwise_initializer: What makes the first value of the kernel that mixes the channels.
    pointwise_regularizer: A penalty on the mixing kernel.
    pointwise_constraint: A function that is applied to the mixing kernel after each update.
"""

from typing import Any

from keraslite import arguments, ops
from keraslite.layers.convolutional.base import Convolution
from keraslite.layers.core.options import configure_weight


class DepthwiseConv(Convolution):
    """Gives each channel its own kernels, together (*kernel_size, channels, depth_multiplier)."""

    def __init__(
        self,
        kernel_size: Any,
        strides: Any = 1,
        padding: str = "valid",
        depth_multiplier: int = 1,
        data_format: str | None = None,
        dilation_rate: Any = 1,
        activation: Any = None,
        use_bias: bool = True,
        depthwise_initializer: Any = "glorot_uniform",
        bias_initializer: Any = "zeros",
        depthwise_regularizer: Any = None,
        bias_regularizer: Any = None,
        activity_regularizer: Any = None,
        depthwise_constraint: Any = None,
        bias_constraint: Any = None,
        **kwargs: Any,
    ) -> None:
        kwargs["activity_regularizer"] = activity_regularizer
        super().__init__(
            kernel_size,
            strides,
            padding,
            data_format,
            dilation_rate,
            activation,
            use_bias,
            **kwargs,
        )
        self.depth_multiplier = arguments.integer("depth_multiplier", depth_multiplier)
        configure_weight(
            self, "depthwise", depthwise_initializer, depthwise_regularizer, depthwise_constraint
        )
        configure_weight(self, "bias", bias_initializer, bias_regularizer, bias_constraint)

    def _keras_add_kernels(self, channels: int) -> int:
        shape = (*self.kernel_size, channels, self.depth_multiplier)
        self.kernel = self._keras_add_configured_weight("kernel", shape, "depthwise")
        return channels * self.depth_multiplier

    def _keras_convolve(self, inputs: Any) -> Any:
        return ops.depthwise_conv(inputs, self.kernel, **self._keras_window_options())


class DepthwiseConv1D(DepthwiseConv, rank=1):
    """Convolves each channel of (batch, steps, channels) into `depth_multiplier` of its own.

    >>> DepthwiseConv1D(3, depth_multiplier=2)(ops.ones((2, 10, 4))).shape
    (2, 8, 8)
    """


class DepthwiseConv2D(DepthwiseConv, rank=2, strides=(1, 1), dilation_rate=(1, 1)):
    """Convolves each channel of (batch, height, width, channels) into `depth_multiplier` more.

    >>> DepthwiseConv2D(3, padding="same")(ops.ones((2, 10, 10, 4))).shape
    (2, 10, 10, 4)
    """


class SeparableConv(Convolution):
    """A depthwise convolution, then a pointwise one that mixes its channels into `filters`."""

    def __init__(
        self,
        filters: int,
        kernel_size: Any,
        strides: Any = 1,
        padding: str = "valid",
        data_format: str | None = None,
        dilation_rate: Any = 1,
        depth_multiplier: int = 1,
        activation: Any = None,
        use_bias: bool = True,
        depthwise_initializer: Any = "glorot_uniform",
        pointwise_initializer: Any = "glorot_uniform",
        bias_initializer: Any = "zeros",
        depthwise_regularizer: Any = None,
        pointwise_regularizer: Any = None,
        bias_regularizer: Any = None,
        activity_regularizer: Any = None,
        depthwise_constraint: Any = None,
        pointwise_constraint: Any = None,
        bias_constraint: Any = None,
        **kwargs: Any,
    ) -> None:
        kwargs["activity_regularizer"] = activity_regularizer
        super().__init__(
            kernel_size,
            strides,
            padding,
            data_format,
            dilation_rate,
            activation,
            use_bias,
            **kwargs,
        )
        self.filters = arguments.integer("filters", filters)
        self.depth_multiplier = arguments.integer("depth_multiplier", depth_multiplier)
        configure_weight(
            self, "depthwise", depthwise_initializer, depthwise_regularizer, depthwise_constraint
        )
        configure_weight(
            self, "pointwise", pointwise_initializer, pointwise_regularizer, pointwise_constraint
        )
        configure_weight(self, "bias", bias_initializer, bias_regularizer, bias_constraint)

    def _keras_add_kernels(self, channels: int) -> int:
        shape = (*self.kernel_size, channels, self.depth_multiplier)
        self.depthwise_kernel = self._keras_add_configured_weight(
            "depthwise_kernel", shape, "depthwise"
        )
        shape = (*[1] * self.rank, channels * self.depth_multiplier, self.filters)
        self.pointwise_kernel = self._keras_add_configured_weight(
            "pointwise_kernel", shape, "pointwise"
        )
        return self.filters

    def _keras_convolve(self, inputs: Any) -> Any:
        return ops.separable_conv(
            inputs, self.depthwise_kernel, self.pointwise_kernel, **self._keras_window_options()
        )


class SeparableConv1D(SeparableConv, rank=1):
    """`DepthwiseConv1D`, then a convolution of size 1 to `filters` channels.

    >>> SeparableConv1D(8, 3)(ops.ones((2, 10, 4))).shape
    (2, 8, 8)
    """


class SeparableConv2D(SeparableConv, rank=2, strides=(1, 1), dilation_rate=(1, 1)):
    """`DepthwiseConv2D`, then a 1×1 convolution to `filters` channels.

    >>> SeparableConv2D(8, 3)(ops.ones((2, 10, 10, 4))).shape
    (2, 8, 8, 8)
    """
