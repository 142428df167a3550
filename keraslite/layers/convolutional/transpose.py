"""Transposed convolutions."""

import inspect
from typing import Any

from keraslite import arguments, ops
from keraslite.layers.convolutional.base import Convolution
from keraslite.layers.core.options import configure_weight
from keraslite.ops.windows import checked_output_padding


class ConvTranspose(Convolution):
    """Spreads each input over a window, by a kernel of shape (*kernel_size, filters, channels).

    Args:
        strides: How far apart neighbouring inputs land, and so the factor by which each axis grows.
        padding: "valid" keeps all that the windows reach. "same" trims it to size * stride.
        output_padding: A strided convolution maps several sizes to one. This number, below the
            stride, is added to the least of them. By default the size follows from `padding`.
    """

    def __init__(
        self,
        filters: int,
        kernel_size: Any,
        strides: Any = 1,
        padding: str = "valid",
        output_padding: Any = None,
        data_format: str | None = None,
        dilation_rate: Any = 1,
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
        self.output_padding = checked_output_padding(output_padding, self.strides)
        configure_weight(self, "kernel", kernel_initializer, kernel_regularizer, kernel_constraint)
        configure_weight(self, "bias", bias_initializer, bias_regularizer, bias_constraint)

    def _keras_add_kernels(self, channels: int) -> int:
        shape = (*self.kernel_size, self.filters, channels)
        self.kernel = self._keras_add_configured_weight("kernel", shape)
        return self.filters

    def _keras_convolve(self, inputs: Any) -> Any:
        return ops.conv_transpose(
            inputs, self.kernel, output_padding=self.output_padding, **self._keras_window_options()
        )


class Conv1DTranspose(ConvTranspose, rank=1):
    """The transpose of `Conv1D`, which lengthens (batch, steps, channels) by its stride.

    >>> Conv1DTranspose(8, 3, strides=2, padding="same")(ops.ones((2, 5, 4))).shape
    (2, 10, 8)
    """


class Conv2DTranspose(ConvTranspose, rank=2, strides=(1, 1), dilation_rate=(1, 1)):
    """The transpose of `Conv2D`, which enlarges (batch, height, width, channels) by its strides.

    >>> Conv2DTranspose(8, 3, strides=2, padding="same")(ops.ones((2, 5, 5, 4))).shape
    (2, 10, 10, 8)
    """


class Conv3DTranspose(ConvTranspose, rank=3):
    """The transpose of `Conv3D`.

    >>> Conv3DTranspose(8, 2, strides=2)(ops.ones((2, 3, 3, 3, 4))).shape
    (2, 6, 6, 6, 8)
    """

    # Written out only because Keras puts `data_format` before `output_padding` in this one class.
    def __init__(
        self,
        filters: int,
        kernel_size: Any,
        strides: Any = (1, 1, 1),
        padding: str = "valid",
        data_format: str | None = None,
        output_padding: Any = None,
        dilation_rate: Any = (1, 1, 1),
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
        given = dict(locals())
        named = inspect.getfullargspec(ConvTranspose.__init__).args[1:]
        super().__init__(**{name: given[name] for name in named}, **kwargs)
