"""A dense layer over any axes."""

import copy
import functools
import string
from typing import Any

from keraslite import activations, arguments, constraints, initializers, ops, regularizers
from keraslite.backend.contract.sizes import identical
from keraslite.backend.tensor import Tensor
from keraslite.layers.input_spec import InputSpec
from keraslite.layers.lora import AdaptedWeight, LoRALayer, linear
from keraslite.ops.einsum import parse


class EinsumDense(LoRALayer):
    """`activation(einsum(equation, inputs, kernel) + bias)`.

    Args:
        equation: The letters of the input, the kernel and the output, such as "ab,bc->ac". `...`
            stands for axes that are left alone.
        output_shape: The output's sizes, without the batch axis and the axes of `...`. None takes
            the input's size.
        bias_axes: The output's letters along which the bias varies. With None there is no bias.

    >>> EinsumDense("btf,fhd->bthd", (None, 2, 4), bias_axes="hd")(ops.ones((1, 5, 3))).shape
    (1, 5, 2, 4)
    """

    kernel = AdaptedWeight()
    _keras_config_omits = ("lora_rank", "lora_alpha", "quantization_config")

    def __init__(
        self,
        equation: str,
        output_shape: Any,
        activation: Any = None,
        bias_axes: str | None = None,
        kernel_initializer: Any = "glorot_uniform",
        bias_initializer: Any = "zeros",
        kernel_regularizer: Any = None,
        bias_regularizer: Any = None,
        kernel_constraint: Any = None,
        bias_constraint: Any = None,
        lora_rank: int | None = None,
        lora_alpha: int | None = None,
        quantization_config: Any = None,
        **kwargs: Any,
    ) -> None:
        arguments.refuse("EinsumDense", quantization_config=quantization_config)
        super().__init__(lora_rank=lora_rank, lora_alpha=lora_alpha, **kwargs)
        self.equation = equation
        sizes = output_shape if isinstance(output_shape, list | tuple) else [output_shape]
        self.output_shape = tuple(
            size if size is None else arguments.integer("output_shape", size) for size in sizes
        )
        self.activation = activations.get(activation)
        self.bias_axes = bias_axes
        self.kernel_initializer = initializers.get(kernel_initializer)
        self.bias_initializer = initializers.get(bias_initializer)
        self.kernel_regularizer = regularizers.get(kernel_regularizer)
        self.bias_regularizer = regularizers.get(bias_regularizer)
        self.kernel_constraint = constraints.get(kernel_constraint)
        self.bias_constraint = constraints.get(bias_constraint)

    def build(self, input_shape: Any) -> None:
        (inputs, kernel), outputs = parse(self.equation, [len(input_shape), None])
        sizes = self._keras_sizes(dict(zip(inputs, input_shape, strict=True)), outputs)
        bias = self.bias_axes or ""
        if not set(bias) <= set(outputs):
            raise ValueError(f"`bias_axes` {bias!r} must be output letters of {self.equation!r}.")
        if unknown := [label for label in kernel + bias if sizes.get(label) is None]:
            raise ValueError(
                f"The weights of {self.equation!r} need the size of {unknown[0]!r}, which neither "
                f"the input's shape {input_shape} nor `output_shape` {self.output_shape} gives."
            )
        self.kernel = self._keras_add_configured_weight(
            "kernel",
            [sizes[label] for label in kernel],
            initializer=self._keras_with_fans([label in outputs for label in kernel]),
        )
        self.bias = None
        if bias:
            spanned = outputs[min(map(outputs.index, bias)) :]
            shape = [sizes[label] if label in bias else 1 for label in spanned]
            self.bias = self._keras_add_configured_weight("bias", shape)
        fixed = {axis: sizes[label] for axis, label in enumerate(inputs) if label in kernel}
        self.input_spec = InputSpec(ndim=len(inputs), axes=fixed)

    def _keras_sizes(self, sizes: dict[str, Any], outputs: str) -> dict[str, Any]:
        """The sizes of the input's letters, joined by those that `output_shape` gives."""
        stated = [label for label in outputs[1:] if label in self.equation]
        fits = len(stated) == len(self.output_shape)
        for label, size in zip(stated, self.output_shape, strict=False):
            fits &= size is None or sizes.get(label) in (None, size)
            sizes[label] = size or sizes.get(label)
        if not fits:
            raise ValueError(
                f"`output_shape` must give the sizes of {''.join(stated)!r} in {self.equation!r}, "
                f"in agreement with the input; received {self.output_shape}."
            )
        return sizes

    def _keras_with_fans(self, in_output: list[bool]) -> Any:
        """The kernel's initializer, told which axes are summed, lest it see a convolution's."""
        initializer = self.kernel_initializer
        if isinstance(initializer, initializers.VarianceScaling) and not initializer.input_axes:
            initializer = copy.copy(initializer)
            initializer.input_axes = [axis for axis, kept in enumerate(in_output) if not kept]
            initializer.output_axes = [axis for axis, kept in enumerate(in_output) if kept]
        return initializer

    def call(self, inputs: Any) -> Any:
        apply = functools.partial(ops.einsum, self.equation)
        outputs = linear(self, inputs, apply, functools.partial(_apply_factors, self.equation))
        bias = self.bias
        if bias is not None and identical(outputs.shape[-bias.ndim :], bias.shape):
            # Added as a row of the product's own matrix, or XLA copies the gradient to sum it.
            rows = ops.reshape(outputs, (-1, bias.size)) + ops.ravel(bias)
            return self.activation(ops.reshape(rows, outputs.shape))
        return self.activation(outputs if bias is None else outputs + bias)


def _apply_factors(equation: str, x: Tensor, a: Tensor, b: Tensor) -> Tensor:
    """`einsum(equation, x, a @ b)`, as two products that each take one factor."""
    terms, result = parse(equation, [x.ndim, None])
    # The axes of `...` have labels that an equation cannot spell, so all get new letters.
    labels = "".join(dict.fromkeys("".join(terms)))
    letters, rank = string.ascii_letters[: len(labels)], string.ascii_letters[len(labels)]
    inputs, kernel, outputs = (
        t.translate(str.maketrans(labels, letters)) for t in [*terms, result]
    )
    factors = [(kernel[:-1] + rank, a), (rank + kernel[-1], b)]
    (first, u), (second, v) = reversed(factors) if kernel[-1] in inputs else factors
    between = "".join(c for c in dict.fromkeys(inputs + first) if c in second + outputs)
    narrow = ops.einsum(f"{inputs},{first}->{between}", x, u)
    return ops.einsum(f"{between},{second}->{outputs}", narrow, v)
