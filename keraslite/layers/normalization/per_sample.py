"""Normalizations that treat each sample alone, and so are the same in training and inference.

Common arguments:
    axis: The axis, or axes, whose values are normalized together.
"""

from typing import Any

from keraslite import arguments, ops
from keraslite.layers import rules
from keraslite.layers.core.options import axis_argument, configure_weight
from keraslite.layers.layer import Layer
from keraslite.layers.normalization.base import Normalizer, finite_steps
from keraslite.layers.normalization.standardizing import standardize


class LayerNormalization(Normalizer):
    """`(x - mean) / sqrt(variance + epsilon) * gamma + beta`, with statistics over `axis`.

    Ba, Kiros and Hinton, "Layer Normalization", 2016. The keyword `rms_scaling=True`, which older
    Keras models use, gives `x / sqrt(variance + epsilon) * gamma`.

    >>> LayerNormalization(epsilon=0)([[1.0, 5.0]]).tolist()
    [[-1.0, 1.0]]
    """

    _keras_config_extras = (*Layer._keras_config_extras, "rms_scaling")

    def __init__(
        self,
        axis: Any = -1,
        epsilon: float = 1e-3,
        center: bool = True,
        scale: bool = True,
        beta_initializer: Any = "zeros",
        gamma_initializer: Any = "ones",
        beta_regularizer: Any = None,
        gamma_regularizer: Any = None,
        beta_constraint: Any = None,
        gamma_constraint: Any = None,
        **kwargs: Any,
    ) -> None:
        rms_scaling = kwargs.pop("rms_scaling", False)
        super().__init__(axis, epsilon, **kwargs)
        self.center, self.scale, self.rms_scaling = center, scale, rms_scaling
        configure_weight(self, "gamma", gamma_initializer, gamma_regularizer, gamma_constraint)
        configure_weight(self, "beta", beta_initializer, beta_regularizer, beta_constraint)

    def build(self, input_shape: Any) -> None:
        shape = self._keras_weight_shape(input_shape)
        self.gamma = self._keras_add_wide_weight("gamma", shape, self.scale or self.rms_scaling)
        self.beta = self._keras_add_wide_weight("beta", shape, self.center and not self.rms_scaling)

    def call(self, inputs: Any) -> Any:
        x = self._keras_widened(finite_steps(inputs))
        if self.rms_scaling:
            x = x * ops.rsqrt(ops.var(x, self.axis, keepdims=True) + self.epsilon)
        else:
            x = standardize(x, self._keras_axes(x.ndim), self.epsilon)[0]
        return self._keras_finished(x, self.gamma, self.beta)


class GroupNormalization(Normalizer):
    """`LayerNormalization` of each of `groups` runs of the channels on `axis`, over all of space.

    Wu and He, "Group Normalization", 2018.

    Args:
        groups: The number of groups, which must divide the channels. -1 gives each channel its own.
        axis: The axis of the channels.

    >>> GroupNormalization(2, epsilon=0)([[1.0, 5.0, 20.0, 10.0]]).tolist()
    [[-1.0, 1.0, 1.0, -1.0]]
    """

    def __init__(
        self,
        groups: int = 32,
        axis: int = -1,
        epsilon: float = 1e-3,
        center: bool = True,
        scale: bool = True,
        beta_initializer: Any = "zeros",
        gamma_initializer: Any = "ones",
        beta_regularizer: Any = None,
        gamma_regularizer: Any = None,
        beta_constraint: Any = None,
        gamma_constraint: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(axis_argument("axis", axis, several=False), epsilon, **kwargs)
        self.groups = -1 if groups == -1 else arguments.integer("groups", groups)
        self.center, self.scale = center, scale
        configure_weight(self, "gamma", gamma_initializer, gamma_regularizer, gamma_constraint)
        configure_weight(self, "beta", beta_initializer, beta_regularizer, beta_constraint)

    def build(self, input_shape: Any) -> None:
        if self._keras_axes(len(input_shape)) == (0,):
            raise ValueError(f"`axis` of layer {self.name!r} must not be the batch axis.")
        shape = self._keras_weight_shape(input_shape)
        if shape[0] % self.groups:
            raise ValueError(
                f"`groups` ({self.groups}) of layer {self.name!r} must divide the number of "
                f"channels ({shape[0]})."
            )
        self.gamma = self._keras_add_wide_weight("gamma", shape, self.scale)
        self.beta = self._keras_add_wide_weight("beta", shape, self.center)

    def call(self, inputs: Any) -> Any:
        x = self._keras_widened(finite_steps(inputs))
        (axis,) = self._keras_axes(x.ndim)
        groups = x.shape[axis] if self.groups == -1 else self.groups
        split = (*x.shape[:axis], groups, x.shape[axis] // groups, *x.shape[axis + 1 :])
        within = tuple(other for other in range(1, len(split)) if other != axis)
        outputs = standardize(ops.reshape(x, split), within, self.epsilon)[0]
        return self._keras_finished(ops.reshape(outputs, x.shape), self.gamma, self.beta)


class RMSNormalization(Normalizer):
    """`x / sqrt(mean(x ** 2) + epsilon) * scale`, with the mean over `axis`.

    Zhang and Sennrich, "Root Mean Square Layer Normalization", 2019.

    >>> RMSNormalization(epsilon=0)([[4.0, 0.0, 0.0, 0.0]]).tolist()
    [[2.0, 0.0, 0.0, 0.0]]
    """

    supports_masking: Any = rules.Unless(rules.NO_MASK_AFTER_RMS_NORMALIZATION)

    def __init__(self, axis: Any = -1, epsilon: float = 1e-6, **kwargs: Any) -> None:
        super().__init__(axis, epsilon, **kwargs)

    def build(self, input_shape: Any) -> None:
        shape = self._keras_weight_shape(input_shape)
        self.scale = self._keras_add_wide_weight("scale", shape, initializer="ones")

    def call(self, x: Any) -> Any:
        """Compute the output.

        Args:
            x: The tensor to normalize.
        """
        x = self._keras_widened(finite_steps(x))
        outputs = standardize(x, self._keras_axes(x.ndim), self.epsilon, center=False)[0]
        return self._keras_finished(outputs, self.scale, None)


class UnitNormalization(Layer):
    """Divides by the Euclidean norm along `axis`. Zeros stay zeros.

    >>> UnitNormalization()([[0.0, -2.0]]).tolist()
    [[0.0, -1.0]]
    """

    supports_masking = True

    def __init__(self, axis: Any = -1, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.axis = axis_argument("axis", axis)

    def call(self, inputs: Any) -> Any:
        return ops.normalize(finite_steps(inputs), self.axis, epsilon=1e-12)
