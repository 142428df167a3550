"""Initial weights. They are drawn on the host, so every backend starts from the same bits.

Common arguments:
    seed: An integer gives every weight the same draw. By default each has its own, which follows
        the global seed.
    gain: A factor for the whole matrix.
    input_axes: The axes of the weight whose sizes multiply to the fan-in. By default, all but the
        last.
    output_axes: The axes whose sizes multiply to the fan-out. By default, all but the second last.
        Give both lists of axes or neither.
"""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from keraslite import arguments
from keraslite.backend import dtypes, seeds
from keraslite.backend.contract import Shape
from keraslite.backend.passes import current_layer, current_pass
from keraslite.backend.tensor import Tensor, as_tensor, is_array
from keraslite.backend.variables import initializing
from keraslite.ops.axes import listed_axes, sizes
from keraslite.serialization import Configurable, lookup_functions

if TYPE_CHECKING:
    from numpy.random import Generator

_get, serialize, deserialize = lookup_functions("initializers")

# The standard deviation of a standard normal that is cut off at -2 and 2.
_TRUNCATED_STDDEV = math.sqrt(1 - 4 * math.exp(-2) / math.sqrt(2 * math.pi) / math.erf(2**0.5))


def get(identifier: Any) -> Any:
    """The initializer for a name, a config, a class or an array of values.

    Args:
        identifier: A name such as "he_normal", a config, a class, a callable, or the values
            themselves.
    """
    return Constant(identifier) if is_array(identifier) else _get(identifier)


class Initializer(Configurable):
    """Subclasses implement `__call__(shape, dtype=None)`."""

    def __init__(self) -> None:
        pass

    def __call__(self, shape: Any, dtype: Any = None) -> Tensor:
        """The first value of a weight.

        Args:
            shape: The weight's sizes.
            dtype: Its dtype. By default, floatx.
        """
        return as_tensor(self._values(sizes(shape)), dtypes.as_dtype(dtype))

    def _values(self, shape: Shape) -> NDArray[Any]:
        raise NotImplementedError(f"{type(self).__name__} must implement __call__(shape, dtype).")

    def clone(self) -> "Initializer":
        """An equal initializer, with values of its own unless a seed was given."""
        return type(self).from_config(self.get_config())


class Zeros(Initializer):
    """All zeros."""

    def _values(self, shape: Shape) -> NDArray[Any]:
        return np.broadcast_to(0, shape)


class Ones(Initializer):
    """All ones."""

    def _values(self, shape: Shape) -> NDArray[Any]:
        return np.broadcast_to(1, shape)


class Constant(Initializer):
    """One number everywhere, or an array that broadcasts to the shape.

    Args:
        value: The number or array that the weight starts as.
    """

    _keras_unwatched = Initializer._keras_unwatched | {"value"}

    def __init__(self, value: Any = 0.0) -> None:
        self.value = value

    def _values(self, shape: Shape) -> NDArray[Any]:
        values = np.asarray(self.value)
        try:
            return np.broadcast_to(values, shape)
        except ValueError:
            raise ValueError(f"A constant of shape {values.shape} does not fit {shape}.") from None


class Identity(Initializer):
    """`gain` on the diagonal of a matrix."""

    def __init__(self, gain: float = 1.0) -> None:
        self.gain = gain

    def _values(self, shape: Shape) -> NDArray[Any]:
        if len(shape) != 2:
            raise ValueError(f"Identity makes only matrices; received shape {shape}.")
        return self.gain * np.eye(shape[0], shape[1])


class _Random(Initializer):
    """With no seed, each weight gets a draw of its own. An integer seed gives all the same one."""

    _keras_unwatched = Initializer._keras_unwatched | {"_weights_drawn"}

    def __init__(self, seed: seeds.Seed = None) -> None:
        self.seed = seeds.checked(seed)
        self._default_seed, self._weights_drawn = seeds.fresh_seed(), 0

    def _generator(self) -> "Generator":
        if self.seed is not None:
            return seeds.host_generator(self.seed)
        is_building = current_layer.get() is not None and current_pass.get() is None
        if not (initializing.get() or is_building):
            # Calls that make no weight repeat their values, so that `call` and its traces agree.
            return seeds.host_generator(self._default_seed)
        self._weights_drawn += 1
        return seeds.host_generator(self._default_seed + self._weights_drawn - 1)

    def _truncated_normal(self, shape: Shape, mean: float, stddev: float) -> NDArray[Any]:
        generator = self._generator()
        values = generator.standard_normal(math.prod(shape))
        outside = np.flatnonzero(np.abs(values) > 2)
        while outside.size:
            values[outside] = generator.standard_normal(outside.size)
            outside = outside[np.abs(values[outside]) > 2]
        return np.asarray(mean + stddev * values.reshape(shape))


class RandomNormal(_Random):
    """Normal values.

    Args:
        mean: The centre of the distribution.
        stddev: Its standard deviation.
    """

    def __init__(self, mean: float = 0.0, stddev: float = 0.05, seed: seeds.Seed = None) -> None:
        super().__init__(seed)
        self.mean, self.stddev = mean, stddev

    def _values(self, shape: Shape) -> NDArray[Any]:
        return np.asarray(self.mean + self.stddev * self._generator().standard_normal(shape))


class TruncatedNormal(RandomNormal):
    """Normal values, drawn again while more than two `stddev` from the mean.

    Args:
        stddev: The standard deviation before the tails are cut, which leaves 0.88 times as much.
    """

    def _values(self, shape: Shape) -> NDArray[Any]:
        return self._truncated_normal(shape, self.mean, self.stddev)


class RandomUniform(_Random):
    """Uniform values from `minval` to `maxval`.

    Args:
        minval: The least value that can be drawn.
        maxval: The bound that the values stay below.
    """

    def __init__(
        self, minval: float = -0.05, maxval: float = 0.05, seed: seeds.Seed = None
    ) -> None:
        super().__init__(seed)
        if np.any(np.greater(minval, maxval)):
            raise ValueError(f"`minval` {minval} must not exceed `maxval` {maxval}.")
        self.minval, self.maxval = minval, maxval

    def _values(self, shape: Shape) -> NDArray[Any]:
        return self._generator().uniform(self.minval, self.maxval, shape)


class Orthogonal(_Random):
    """`gain` times a random matrix with orthonormal rows or columns; leading axes are its rows."""

    def __init__(self, gain: float = 1.0, seed: seeds.Seed = None) -> None:
        super().__init__(seed)
        self.gain = gain

    def _values(self, shape: Shape) -> NDArray[Any]:
        if len(shape) < 2:
            raise ValueError(f"Orthogonal needs at least two axes; received shape {shape}.")
        rows, columns = math.prod(shape[:-1]), shape[-1]
        tall = self._generator().standard_normal((max(rows, columns), min(rows, columns)))
        basis, triangle = np.linalg.qr(tall)
        # QR alone favours some signs, so it would not be uniform over the rotations.
        basis *= self.gain * np.sign(np.diagonal(triangle))
        return np.reshape(basis.T if rows < columns else basis, shape)


class VarianceScaling(_Random):
    """Values of variance `scale / fan`, where `mode` says which fan: in, out or their mean.

    Args:
        scale: The variance for a fan of 1. It must be positive.
        mode: "fan_in" counts the inputs of a unit, "fan_out" the outputs that an input reaches, and
            "fan_avg" takes their mean.
        distribution: "truncated_normal" (also called "normal"), "untruncated_normal" or "uniform".
            All have the same variance.
    """

    def __init__(
        self,
        scale: float = 1.0,
        mode: str = "fan_in",
        distribution: str = "truncated_normal",
        seed: seeds.Seed = None,
        input_axes: Sequence[int] | None = None,
        output_axes: Sequence[int] | None = None,
    ) -> None:
        super().__init__(seed)
        if not scale > 0:
            raise ValueError(f"`scale` must be positive; received {scale!r}.")
        if (input_axes is None) != (output_axes is None):
            raise ValueError("Give both `input_axes` and `output_axes`, or neither.")
        self.scale, self.input_axes, self.output_axes = scale, input_axes, output_axes
        self.mode = arguments.one_of("mode", mode, ("fan_in", "fan_out", "fan_avg"))
        kinds = ("truncated_normal", "untruncated_normal", "uniform", "normal")
        kind = arguments.one_of("distribution", distribution, kinds)
        self.distribution = "truncated_normal" if kind == "normal" else kind

    def _fans(self, shape: Shape) -> list[int]:
        if self.input_axes is not None:
            sides = (listed_axes(axes, len(shape)) for axes in (self.input_axes, self.output_axes))
            return [math.prod(shape[axis] for axis in axes) for axes in sides]
        if len(shape) < 2:
            return [math.prod(shape)] * 2
        return [math.prod(shape[:-2]) * size for size in shape[-2:]]

    def _values(self, shape: Shape) -> NDArray[Any]:
        fan_in, fan_out = self._fans(shape)
        fan = {"fan_in": fan_in, "fan_out": fan_out, "fan_avg": (fan_in + fan_out) / 2}[self.mode]
        stddev = math.sqrt(self.scale / max(fan, 1))
        if self.distribution == "uniform":
            limit = math.sqrt(3) * stddev
            return self._generator().uniform(-limit, limit, shape)
        if self.distribution == "truncated_normal":
            return self._truncated_normal(shape, 0, stddev / _TRUNCATED_STDDEV)
        return self._generator().normal(0, stddev, shape)


class _NamedScaling(VarianceScaling):
    """`VarianceScaling` with its scale, mode and distribution fixed."""

    _recipe: tuple[float, str, str]

    def __init__(
        self,
        seed: seeds.Seed = None,
        input_axes: Sequence[int] | None = None,
        output_axes: Sequence[int] | None = None,
    ) -> None:
        super().__init__(*self._recipe, seed, input_axes, output_axes)


class GlorotUniform(_NamedScaling):
    """Uniform, with variance 2 / (fan_in + fan_out)."""

    _recipe = (1.0, "fan_avg", "uniform")


class GlorotNormal(_NamedScaling):
    """Truncated normal, with variance 2 / (fan_in + fan_out)."""

    _recipe = (1.0, "fan_avg", "truncated_normal")


class HeUniform(_NamedScaling):
    """Uniform, with variance 2 / fan_in."""

    _recipe = (2.0, "fan_in", "uniform")


class HeNormal(_NamedScaling):
    """Truncated normal, with variance 2 / fan_in."""

    _recipe = (2.0, "fan_in", "truncated_normal")


class LecunUniform(_NamedScaling):
    """Uniform, with variance 1 / fan_in."""

    _recipe = (1.0, "fan_in", "uniform")


class LecunNormal(_NamedScaling):
    """Truncated normal, with variance 1 / fan_in."""

    _recipe = (1.0, "fan_in", "truncated_normal")


zeros = zero = Zeros
ones = one = Ones
constant = Constant
identity = IdentityInitializer = Identity
orthogonal = OrthogonalInitializer = Orthogonal
random_normal = normal = RandomNormal
random_uniform = uniform = RandomUniform
truncated_normal, variance_scaling = TruncatedNormal, VarianceScaling
glorot_uniform, glorot_normal = GlorotUniform, GlorotNormal
he_uniform, he_normal = HeUniform, HeNormal
lecun_uniform, lecun_normal = LecunUniform, LecunNormal
