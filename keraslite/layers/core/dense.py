"""The fully connected layer."""

from typing import Any

from keraslite import activations, arguments, ops
from keraslite.layers.core.options import configure_weight
from keraslite.layers.input_spec import InputSpec
from keraslite.layers.lora import AdaptedWeight, LoRALayer, linear


class Dense(LoRALayer):
    """`activation(inputs @ kernel + bias)`, from (..., features) to (..., units).

    Args:
        units: The number of outputs for each sample or step: the size of the last axis.

    >>> Dense(4, activation="relu")(ops.ones((2, 3))).shape
    (2, 4)
    """

    kernel = AdaptedWeight()
    supports_masking = True
    # NaN in one feature reaches all the units of its own step, and no other step.
    _keras_mixes_features = True
    _keras_config_omits = ("lora_rank", "lora_alpha", "quantization_config")

    def __init__(
        self,
        units: int,
        activation: Any = None,
        use_bias: bool = True,
        kernel_initializer: Any = "glorot_uniform",
        bias_initializer: Any = "zeros",
        kernel_regularizer: Any = None,
        bias_regularizer: Any = None,
        activity_regularizer: Any = None,
        kernel_constraint: Any = None,
        bias_constraint: Any = None,
        lora_rank: int | None = None,
        lora_alpha: int | None = None,
        quantization_config: Any = None,
        **kwargs: Any,
    ) -> None:
        arguments.refuse("Dense", quantization_config=quantization_config)
        kwargs["activity_regularizer"] = activity_regularizer
        super().__init__(lora_rank=lora_rank, lora_alpha=lora_alpha, **kwargs)
        self.units = arguments.integer("units", units)
        self.activation = activations.get(activation)
        self.use_bias = use_bias
        configure_weight(self, "kernel", kernel_initializer, kernel_regularizer, kernel_constraint)
        configure_weight(self, "bias", bias_initializer, bias_regularizer, bias_constraint)
        self.input_spec = InputSpec(min_ndim=2)

    def build(self, input_shape: Any) -> None:
        if input_shape[-1] is None:
            raise ValueError(
                f"Layer {self.name!r} needs a known number of features; received shape "
                f"{input_shape}. Give the input its sizes, or pool the unknown axes away."
            )
        self.kernel = self._keras_add_configured_weight("kernel", (input_shape[-1], self.units))
        self.bias = (
            self._keras_add_configured_weight("bias", (self.units,)) if self.use_bias else None
        )
        self.input_spec = InputSpec(min_ndim=2, axes={-1: input_shape[-1]})

    def call(self, inputs: Any) -> Any:
        outputs = linear(self, inputs, ops.matmul)
        return self.activation(outputs if self.bias is None else outputs + self.bias)
