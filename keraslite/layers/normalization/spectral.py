"""Normalizing a layer's weights, and not its activations."""

from typing import Any

from keraslite import arguments, initializers, ops
from keraslite.backend.phase import in_train_phase
from keraslite.backend.variables import Variable
from keraslite.layers.core.wrapper import Wrapper
from keraslite.layers.layer import Layer


class SpectralNormalization(Wrapper):
    """Divides the kernel of `layer` by its largest singular value, before each training call.

    The kernel counts as a matrix with one column for each output channel. Miyato et al.,
    "Spectral Normalization for Generative Adversarial Networks", 2018.

    Args:
        layer: A layer with a `kernel` or with `embeddings`, such as Dense or Conv2D.
        power_iterations: How often each call refines its running estimate of that value.

    >>> SpectralNormalization(keraslite.layers.Dense(4))(ops.ones((2, 3)), training=True).shape
    (2, 4)
    """

    _keras_inference_when_sampling = True

    def __init__(self, layer: Layer, power_iterations: int = 1, **kwargs: Any) -> None:
        # The wrapped layer casts what it needs to.
        super().__init__(layer, **{"autocast": False, **kwargs})
        self.power_iterations = arguments.integer("power_iterations", power_iterations)

    def build(self, input_shape: Any = None) -> None:
        super().build(input_shape)
        kernel = getattr(self.layer, "kernel", getattr(self.layer, "embeddings", None))
        if not isinstance(kernel, Variable):
            raise ValueError(
                "SpectralNormalization needs a layer whose `kernel` or `embeddings` is a weight, "
                f"without LoRA; received {type(self.layer).__name__} {self.layer.name!r}."
            )
        self.kernel = kernel
        self.vector_u = self.add_weight(
            (1, kernel.shape[-1]),
            initializers.TruncatedNormal(stddev=0.02),
            kernel.dtype,
            trainable=False,
            name="vector_u",
        )

    def call(self, inputs: Any, training: Any = False) -> Any:
        in_train_phase(lambda: _normalize(self), None, training)
        return self.layer(inputs)


def _normalize(layer: SpectralNormalization) -> None:
    kernel, right = layer.kernel.read(), layer.vector_u.read()
    matrix = ops.reshape(kernel, (-1, kernel.shape[-1]))
    fixed = ops.stop_gradient(matrix)
    for _ in range(layer.power_iterations):
        left = ops.normalize(ops.matmul(fixed, ops.transpose(right)), axis=None)
        right = ops.normalize(ops.matmul(ops.transpose(left), fixed), axis=None)
    value = ops.sum(ops.matmul(ops.transpose(left), matrix) * right)
    # A kernel of zeros has no direction, and must not erase the estimate.
    layer.vector_u.assign(ops.where(value == 0, layer.vector_u.read(), right))
    layer.kernel.assign(kernel / ops.where(value == 0, 1, value))
