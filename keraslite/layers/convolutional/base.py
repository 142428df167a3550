"""What all convolutions share."""

from typing import Any

from keraslite import activations, arguments, ops
from keraslite.layers.core.spatial import Spatial
from keraslite.layers.input_spec import InputSpec
from keraslite.ops.windows import PADDINGS


class Convolution(Spatial):
    """`activation(convolved inputs + bias)`. Subclasses create the kernels and convolve."""

    _keras_paddings: tuple[str, ...] = PADDINGS

    def __init__(
        self,
        kernel_size: Any,
        strides: Any,
        padding: str,
        data_format: str | None,
        dilation_rate: Any,
        activation: Any,
        use_bias: bool,
        **kwargs: Any,
    ) -> None:
        super().__init__(data_format, **kwargs)
        self.kernel_size = arguments.integers("kernel_size", kernel_size, self.rank)
        self.strides = arguments.integers("strides", strides, self.rank)
        self.padding = arguments.one_of("padding", padding, self._keras_paddings)
        self.dilation_rate = arguments.integers("dilation_rate", dilation_rate, self.rank)
        self.activation = activations.get(activation)
        self.use_bias = use_bias

    def _keras_refuse_strided_dilation(self) -> None:
        """Keras refuses it in the dense convolutions, and so could not load such a model."""
        if max(self.strides) > 1 and max(self.dilation_rate) > 1:
            raise ValueError(
                f"`strides` {self.strides} and `dilation_rate` {self.dilation_rate} cannot both "
                "exceed 1."
            )

    def _keras_window_options(self) -> dict[str, Any]:
        names = ("strides", "padding", "data_format", "dilation_rate")
        return {name: getattr(self, name) for name in names}

    def _keras_add_kernels(self, channels: int) -> int:
        """Create the kernels, and return the number of output channels."""
        raise NotImplementedError

    def _keras_convolve(self, inputs: Any) -> Any:
        raise NotImplementedError

    def build(self, input_shape: Any) -> None:
        if len(input_shape) != self.rank + 2 or input_shape[self._keras_channel_axis] is None:
            raise ValueError(
                f"Layer {self.name!r} needs {self.rank + 2} axes with a known number of channels "
                f"({self.data_format}); received shape {input_shape}."
            )
        channels = input_shape[self._keras_channel_axis]
        filters = self._keras_add_kernels(channels)
        self.bias = self._keras_add_configured_weight("bias", (filters,)) if self.use_bias else None
        self.input_spec = InputSpec(ndim=self.rank + 2, axes={self._keras_channel_axis: channels})

    def call(self, inputs: Any) -> Any:
        outputs = self._keras_convolve(inputs)
        if self.bias is not None:
            trailing = self.rank if self.data_format == "channels_first" else 0
            outputs += ops.reshape(self.bias, (-1,) + (1,) * trailing)
        return self.activation(outputs)
