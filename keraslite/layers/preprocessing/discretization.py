"""Putting numbers into bins."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from keraslite import arguments, ops
from keraslite import backend as K
from keraslite.backend import checks
from keraslite.backend.tracebacks import filtered
from keraslite.layers.layer import Layer
from keraslite.layers.preprocessing.adapting import finite_batches
from keraslite.layers.preprocessing.encoding import checked_mode, encode
from keraslite.layers.preprocessing.options import rechecked
from keraslite.layers.preprocessing.precision import working_dtype
from keraslite.serialization import changes


@rechecked("bin_boundaries")
@rechecked("num_bins")
@rechecked("epsilon", "output_mode", "sparse", num_bins=1)
class Discretization(Layer):
    """The bin of each value: how many of `bin_boundaries` it reaches or exceeds.

    >>> Discretization([0.0, 1.0])([[-0.5, 0.0, 7.0]]).tolist()
    [[0, 1, 2]]

    Args:
        bin_boundaries: The edges between the bins, in rising order.
        num_bins: Instead, the number of bins, whose edges `adapt` finds so that they share the data
            equally.
        epsilon: Roughly the share of the data by which those edges may be off.
        output_mode: "int" for the bins' numbers, or "one_hot", "multi_hot" or "count", as in
            `CategoryEncoding`.
    """

    # Keras's constructor does not take `trainable`.
    _keras_config_extras = ("name",)

    def __init__(
        self,
        bin_boundaries: Any = None,
        num_bins: int | None = None,
        epsilon: float = 0.01,
        output_mode: str = "int",
        sparse: bool = False,
        dtype: Any = None,
        name: str | None = None,
        **kwargs: Any,
    ) -> None:
        arguments.refuse("Discretization", sparse=sparse)
        super().__init__(dtype=dtype, name=name, **{"autocast": False, **kwargs})
        if (bin_boundaries is None) == (num_bins is None):
            raise ValueError("Give Discretization either `bin_boundaries` or `num_bins`.")
        self.bin_boundaries = _checked_boundaries(bin_boundaries)
        self.num_bins = None if num_bins is None else arguments.integer("num_bins", num_bins)
        self.epsilon = arguments.number("epsilon", epsilon, 1e-7, 1)
        self.output_mode = checked_mode(output_mode, "int")
        self.sparse = sparse

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> Self:
        if config.get("num_bins") is None:
            return super().from_config(config)
        layer = super().from_config({**config, "bin_boundaries": None})
        layer.bin_boundaries = config.get("bin_boundaries")
        return layer

    @filtered
    def adapt(self, data: Any, steps: int | None = None) -> None:
        """Learn the boundaries, in one pass, from an array or an iterable of batches."""
        if self.num_bins is None:
            raise ValueError(f"Layer {self.name!r} was given `bin_boundaries`: it cannot adapt.")
        points = max(round(1 / self.epsilon), self.num_bins)
        # Sketches of 1, 2, 4, ... batches. Merging only equals keeps the error from piling up.
        levels: dict[int, _Sketch] = {}
        for batch in finite_batches(data, steps):
            sketch, level = _Sketch.of(batch, points), 0
            while level in levels:
                sketch = _Sketch.merged([sketch, levels.pop(level)], _HEADROOM * points)
                level += 1
            levels[level] = sketch
        self._keras_divide(_Sketch.merged(list(levels.values()), points))

    def call(self, inputs: Any) -> Any:
        values = ops.convert_to_tensor(inputs)
        is_integer = values.dtype.kind in "biu"
        values = ops.cast(values, working_dtype(K.floatx() if is_integer else values.dtype.name))
        boundaries = self.bin_boundaries
        if boundaries is None:
            if values.is_known or values.backend is not None:
                raise ValueError(f"Layer {self.name!r} has no bins yet. Call its `adapt` first.")
            # Only the shape is being asked for, and a model may be built before it is adapted.
            boundaries = [0.0] * ((self.num_bins or 1) - 1)
        checks.require(
            ~ops.isnan(values), lambda: ValueError("NaN belongs in no bin. Fill in missing values.")
        )
        reached = ops.expand_dims(values, -1) >= ops.convert_to_tensor(boundaries, values.dtype)
        bins = ops.sum(ops.cast(reached, "int32"), axis=-1)
        if self.output_mode == "int":
            return bins
        return encode(bins, self.output_mode, len(boundaries) + 1, self.compute_dtype)

    def load_own_variables(self, store: Any) -> None:
        """Older files hold a summary of the data, and Keras 2's hold nothing else."""
        if self.bin_boundaries is None and self.num_bins and len(store):
            summary = _Sketch(*np.asarray(store["0"], float).reshape(2, -1))
            if len(summary.values):
                self._keras_divide(summary)

    def _keras_divide(self, data: "_Sketch") -> None:
        self.bin_boundaries = data.quantiles(self.num_bins or 1)[:-1].astype("float32").tolist()
        # A subclassed model's config does not hold this layer's.
        changes.note(self, ("bin_boundaries",))


def _checked_boundaries(boundaries: Any) -> list[float] | None:
    if boundaries is None:
        return None
    values = np.asarray(boundaries, float)
    if values.ndim != 1 or np.isnan(values).any() or (values[1:] < values[:-1]).any():
        raise ValueError(f"`bin_boundaries` must be numbers in rising order; received {values}.")
    return list(values.tolist())


# How many times finer than the final sketch the intermediate ones are.
_HEADROOM = 16


class _Sketch(NamedTuple):
    """Sorted values, each standing for `weights` data points at or just below it."""

    values: NDArray[Any]
    weights: NDArray[Any]

    @classmethod
    def of(cls, batch: NDArray[Any], points: int) -> Self:
        step = max(batch.size // points, 1)
        values = np.sort(batch, axis=None)[step - 1 :: step]
        return cls(values, np.full(len(values), batch.size / len(values)))

    @classmethod
    def merged(cls, sketches: list[Self], points: int) -> Self:
        values, weights = map(np.concatenate, zip(*sketches, strict=True))
        order = np.argsort(values)
        whole = cls(values[order], weights[order])
        if len(values) < points:
            return whole
        return cls(whole.quantiles(points), np.full(points, weights.sum() / points))

    def quantiles(self, count: int) -> NDArray[Any]:
        """The upper ends of `count` equal shares."""
        ranks = self.weights.cumsum()
        wanted = np.arange(1, count + 1) / count * ranks[-1]
        return np.asarray(np.interp(wanted, ranks, self.values))
