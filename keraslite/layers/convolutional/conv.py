"""Ordinary convolutions."""

from typing import Any

from keraslite import arguments, ops
from keraslite.backend.tensor import Tensor
from keraslite.layers.convolutional.base import Convolution
from keraslite.layers.core.options import configure_weight
from keraslite.layers.lora import AdaptedWeight, LoRALayer, linear
from keraslite.ops.windows import PADDINGS


class Conv(Convolution, LoRALayer):
    """Slides a kernel of shape (*kernel_size, channels // groups, filters) over the input.

    Args:
        dilation_rate: The distance between the kernel's taps, which widens its view with no more
            weights. It and `strides` cannot both exceed 1.
        groups: The number of independent convolutions that the channels and the filters are split
            into. It must divide both.
    """

    kernel = AdaptedWeight()

    def __init__(
        self,
        filters: int,
        kernel_size: Any,
        strides: Any = 1,
        padding: str = "valid",
        data_format: str | None = None,
        dilation_rate: Any = 1,
        groups: int = 1,
        activation: Any = None,
        use_bias: bool = True,
        kernel_initializer: Any = "glorot_uniform",
        bias_initializer: Any = "zeros",
        kernel_regularizer: Any = None,
        bias_regularizer: Any = None,
        activity_regularizer: Any = None,
        kernel_constraint: Any = None,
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
        self._keras_refuse_strided_dilation()
        self.filters = arguments.integer("filters", filters)
        self.groups = arguments.integer("groups", groups)
        if filters % groups:
            raise ValueError(f"`groups` ({groups}) must divide `filters` ({filters}).")
        configure_weight(self, "kernel", kernel_initializer, kernel_regularizer, kernel_constraint)
        configure_weight(self, "bias", bias_initializer, bias_regularizer, bias_constraint)

    def _keras_add_kernels(self, channels: int) -> int:
        if channels % self.groups:
            raise ValueError(
                f"`groups` ({self.groups}) of layer {self.name!r} must divide the number of input "
                f"channels ({channels})."
            )
        shape = (*self.kernel_size, channels // self.groups, self.filters)
        self.kernel = self._keras_add_configured_weight("kernel", shape)
        return self.filters

    def _keras_convolve(self, inputs: Any) -> Any:
        if type(self).convolution_op is not Conv.convolution_op:
            # An override need not be linear in the kernel, so it gets LoRA's update merged in.
            return self.convolution_op(inputs, self.kernel)
        return linear(self, inputs, self.convolution_op, self._keras_convolve_factors)

    def _keras_convolve_factors(self, inputs: Any, a: Tensor, b: Tensor) -> Tensor:
        """Convolve with `a @ b`: each group with `a`, and then its own few channels with `b`."""
        narrow = self.convolution_op(inputs, ops.concatenate([a] * self.groups, -1))
        pointwise = ops.reshape(b, (1,) * self.rank + b.shape)
        return ops.conv(narrow, pointwise, data_format=self.data_format)

    def convolution_op(self, inputs: Any, kernel: Any) -> Any:
        """The convolution alone. Subclasses override it, or call it with a kernel of their own.

        Args:
            kernel: The weights to slide over the input, shaped like the layer's own `kernel`.
        """
        options = self._keras_window_options()
        if self.padding == "causal":
            widths = [(0, 0)] * 3
            widths[self._keras_spatial_axes[0]] = (
                (self.kernel_size[0] - 1) * self.dilation_rate[0],
                0,
            )
            inputs, options["padding"] = ops.pad(inputs, widths), "valid"
        return ops.conv(inputs, kernel, **options)


class Conv1D(Conv, rank=1):
    """Convolution of (batch, steps, channels). With `padding="causal"`, no step sees a later one.

    Args:
        padding: "valid" keeps the windows that fit. "same" adds zeros evenly, to give ceil(steps /
            stride), and "causal" adds them all before the first step.

    >>> Conv1D(8, 3, padding="causal")(ops.ones((2, 10, 4))).shape
    (2, 10, 8)
    """

    _keras_paddings = (*PADDINGS, "causal")


class Conv2D(Conv, rank=2, strides=(1, 1), dilation_rate=(1, 1)):
    """Convolution of (batch, height, width, channels), plus a bias, then the activation.

    >>> Conv2D(8, 3, strides=2, padding="same")(ops.ones((2, 10, 10, 3))).shape
    (2, 5, 5, 8)
    """


class Conv3D(Conv, rank=3, strides=(1, 1, 1), dilation_rate=(1, 1, 1)):
    """Convolution of (batch, depth, height, width, channels).

    >>> Conv3D(8, 3)(ops.ones((2, 5, 5, 5, 1))).shape
    (2, 3, 3, 3, 8)
    """
