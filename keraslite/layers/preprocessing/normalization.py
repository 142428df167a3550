"""Shifting and scaling features."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from keraslite import backend as K
from keraslite import ops
from keraslite.backend.tracebacks import filtered
from keraslite.layers.input_spec import InputSpec
from keraslite.layers.layer import Layer
from keraslite.layers.preprocessing.adapting import finite_batches
from keraslite.layers.preprocessing.options import rechecked
from keraslite.layers.preprocessing.precision import as_output, working_dtype


class Rescaling(Layer):
    """`inputs * scale + offset`, as floats.

    >>> Rescaling(1 / 128, offset=-1)([[0, 192]]).tolist()
    [[-1.0, 0.5]]

    Args:
        scale: One number, or one for each channel.
        offset: One number, or one for each channel.
    """

    supports_masking = True

    def __init__(self, scale: Any, offset: Any = 0.0, **kwargs: Any) -> None:
        super().__init__(**{"autocast": False, **kwargs})
        self.scale, self.offset = scale, offset

    def call(self, inputs: Any) -> Any:
        dtype = working_dtype(self.compute_dtype)
        inputs, scale, offset = (ops.cast(x, dtype) for x in (inputs, self.scale, self.offset))
        if K.image_data_format() == "channels_first" and inputs.ndim >= 3:
            scale, offset = (
                ops.reshape(term, (-1, 1, 1)) if term.ndim == 1 else term
                for term in (scale, offset)
            )
        return as_output(inputs * scale + offset, self.compute_dtype)


def _keep_built_axis(layer: "Normalization", changed: "Normalization") -> None:
    if layer.built and changed.axis != layer.axis:
        raise ValueError(
            f"Layer {layer.name!r} has its statistics along `axis` {layer.axis}, so that cannot "
            f"become {changed.axis}. Make a new Normalization."
        )


@rechecked("axis", reconcile=_keep_built_axis)
class Normalization(Layer):
    """`(inputs - mean) / sqrt(variance)`, or with `invert` the reverse.

    Give the statistics, or learn them with `adapt`. Training never changes them.

    >>> layer = Normalization()
    >>> layer.adapt(np.array([[0.0, 10.0], [2.0, 30.0]]))
    >>> layer([[1.0, 40.0]]).tolist()
    [[0.0, 2.0]]

    Args:
        axis: The axis, or axes, along which each position has its own statistics. With None, all
            values share one pair.
        mean: The mean, which must broadcast to those axes, or another Normalization's `mean`.
        variance: The variance, shaped like `mean`.
        invert: Whether to turn normalized values back into raw ones.
    """

    supports_masking = True
    _keras_config_omits = ("mean", "variance")

    def __init__(
        self,
        axis: Any = -1,
        mean: Any = None,
        variance: Any = None,
        invert: bool = False,
        **kwargs: Any,
    ) -> None:
        # Raw features and their variances often overflow half precision.
        super().__init__(**{"autocast": False, **kwargs})
        self.axis = () if axis is None else tuple(np.ravel(axis).tolist())
        if not all(isinstance(item, int) for item in self.axis):
            raise ValueError(f"`axis` must be an integer, several, or None; received {axis!r}.")
        if (mean is None) != (variance is None) or np.shape(mean) != np.shape(variance):
            raise ValueError(
                "Give both `mean` and `variance`, with one shape, or neither; "
                f"received mean={mean!r:.80} and variance={variance!r:.80}."
            )
        if mean is not None and not (np.isfinite(mean).all() and (np.array(variance) >= 0).all()):
            raise ValueError(
                "`mean` must be finite and `variance` at least 0; "
                f"received mean={mean!r:.80} and variance={variance!r:.80}."
            )
        self.input_mean = np.array(mean).tolist()
        self.input_variance = np.array(variance).tolist()
        self.invert = invert

    def _keras_kept_axes(self, shape: Any) -> list[int]:
        rank = len(shape)
        if not all(-rank <= axis < rank and shape[axis] is not None for axis in self.axis):
            raise ValueError(
                f"Normalization's `axis` {self.axis} must pick axes of known size, but the input "
                f"has shape {tuple(shape)}. For one statistic over all values, use axis=None."
            )
        return sorted({axis % rank for axis in self.axis})

    def build(self, input_shape: Any) -> None:
        kept, rank = self._keras_kept_axes(input_shape), len(input_shape)
        shape = self._keras_statistics_shape = tuple(input_shape[axis] for axis in kept)
        self._keras_aligned_shape = tuple(n if i in kept else 1 for i, n in enumerate(input_shape))
        sizes = {axis - rank: input_shape[axis] for axis in kept if input_shape[axis] > 1}
        self.input_spec = InputSpec(min_ndim=-min(sizes, default=0), axes=dict(sizes))
        if self.input_mean is None:
            fixed: dict[str, Any] = {"trainable": False, "autocast": False}
            dtype = working_dtype(self.variable_dtype)
            self.adapt_mean = self.add_weight(shape, "zeros", dtype, name="mean", **fixed)
            self.adapt_variance = self.add_weight(shape, "ones", dtype, name="variance", **fixed)
            # Unused, but part of Keras's file format.
            self.count = self.add_weight((), "zeros", "int32", name="count", **fixed)
            return
        given = np.shape(self.input_mean)
        if len(given) > len(shape):  # As in another layer's `mean`, which has all axes.
            fits = _without_ones(given) in ([], _without_ones(shape))
        else:
            fits = all(a in (1, b) for a, b in zip(given[::-1], shape[::-1], strict=False))
        if not fits:
            raise ValueError(
                f"`mean` and `variance` have shape {given}, but along `axis` {self.axis} the "
                f"input has shape {shape}."
            )

    def _keras_aligned(self, values: Any) -> Any:
        values = ops.cast(values, working_dtype(self.variable_dtype))
        if values.ndim > len(self._keras_statistics_shape):
            values = ops.reshape(values, self._keras_statistics_shape if values.size > 1 else ())
        values = ops.broadcast_to(values, self._keras_statistics_shape)
        return ops.reshape(values, self._keras_aligned_shape)

    @property
    def mean(self) -> Any:
        """The mean, shaped to broadcast against the inputs; None until the layer is built."""
        if not self.built:
            return None
        return self._keras_aligned(self.adapt_mean if self.input_mean is None else self.input_mean)

    @property
    def variance(self) -> Any:
        """The variance, shaped like `mean`."""
        if not self.built:
            return None
        given = self.input_variance
        return self._keras_aligned(self.adapt_variance if given is None else given)

    @filtered
    def adapt(self, data: Any, steps: int | None = None) -> None:
        """Learn the statistics, in one pass, from an array or an iterable of batches."""
        if self.input_mean is not None:
            raise ValueError(
                f"Layer {self.name!r} was given `mean` and `variance`: it cannot adapt."
            )
        rows = (
            len(data) if hasattr(data, "shape") and 0 in self._keras_kept_axes(data.shape) else None
        )
        expected = self._keras_statistics_shape if self.built else None
        moments = _Moments()
        for batch in finite_batches(data, steps, rows):
            kept = self._keras_kept_axes(batch.shape)
            shape = tuple(batch.shape[axis] for axis in kept)
            expected = shape if expected is None else expected
            if shape != expected:
                raise ValueError(
                    f"Layer {self.name!r} has statistics of shape {expected}, but along `axis` "
                    f"{self.axis} the data given to adapt has shape {shape}."
                )
            moments.add(batch, tuple(axis for axis in range(batch.ndim) if axis not in kept))
        if batch.ndim == 1 and kept and moments.count == 1:
            raise ValueError(
                f"With `axis` {self.axis}, each value of this one-dimensional data would be its "
                "own mean. Use axis=None, or reshape the data to (N, 1)."
            )
        if not self.built:
            self.build(tuple(n if i in kept else None for i, n in enumerate(batch.shape)))
        self.adapt_mean.assign(moments.mean)
        self.adapt_variance.assign(moments.squares / moments.count)

    def call(self, inputs: Any) -> Any:
        inputs = ops.cast(inputs, working_dtype(self.variable_dtype))
        spread = ops.maximum(ops.sqrt(self.variance), K.epsilon())
        outputs = inputs * spread + self.mean if self.invert else (inputs - self.mean) / spread
        return as_output(outputs, self.compute_dtype)

    def get_config(self) -> dict[str, Any]:
        config = super().get_config()
        given = {"mean": self.input_mean, "variance": self.input_variance}
        # A user's subclass has the config of its own constructor, which may not take these.
        return config | given if {"axis", "invert"} <= config.keys() else config


def _without_ones(shape: tuple[int, ...]) -> list[int]:
    return [size for size in shape if size != 1]


class _Moments:
    """A running mean and sum of squared deviations, which a large mean does not swamp."""

    def __init__(self) -> None:
        self.count = 0
        self.mean: Any = 0.0
        self.squares: Any = 0.0

    def add(self, batch: NDArray[np.float64], axes: tuple[int, ...]) -> None:
        size = math.prod(batch.shape[axis] for axis in axes)
        shift, share = batch.mean(axes) - self.mean, size / (self.count + size)
        self.squares += batch.var(axes) * size + shift**2 * self.count * share
        self.mean += shift * share
        self.count += size
