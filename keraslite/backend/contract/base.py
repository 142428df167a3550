"""The backend contract."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from numpy.typing import NDArray

from keraslite.backend.contract.extras import Extras
from keraslite.backend.contract.inference import InferenceLimits
from keraslite.backend.contract.parallel import Parallel
from keraslite.backend.contract.shapes import DType, Margins, Shape

Array: TypeAlias = Any
Arrays: TypeAlias = list[Array]
Function: TypeAlias = Callable[[Arrays], Arrays]
Branch: TypeAlias = Callable[[], Arrays]
Body: TypeAlias = Callable[[Arrays, Arrays], tuple[Arrays, Arrays]]

# Why a traced array has no value once its trace has ended.
ESCAPED = (
    "This tensor was made while a function was traced, and has no value outside that trace. Did "
    "`call` keep it in an attribute or a list? Make constants in `build`, keep state in a weight "
    "with `assign`, and return what you want to look at, or call the model directly: model(x)."
)


class Backend(Parallel, Extras, ABC):
    """What keraslite asks of a backend. Everything else is composed from these in the frontend.

    An `Array` is the backend's own immutable type, with a tuple `shape` and a NumPy `dtype`.
    Wherever one is expected, a NumPy array may come instead. The frontend has checked each call
    against its rule in `shapes.PRIMITIVES`: operands have equal dtypes and axes are not negative.

    Common arguments:
        x: The array to work on.
        y: The second operand, of the dtype of `x`. The two broadcast.
        axis: The axis to work along, counted from 0.
        axes: The axes to work along, counted from 0.
        shape: The sizes of the result.
        key: The uint64 scalar that decides the draw.
        fn: A pure function from a list of arrays to a list of arrays.
        indices: Integers that number rows, which lie along the first axis.
        kernel: The weights, of shape (*window, channels // groups, filters).
        strides: How far the window moves at a time, on each spatial axis.
        dilation: The distance between the kernel's taps, on each spatial axis.
        groups: The number of independent convolutions that the channels are split into.
        body: One step: `body(carry, rows)` gives the next carry and that step's outputs.
        carry: The arrays that the first step starts from.
    """

    # Arrays and devices.

    @abstractmethod
    def from_host(self, x: NDArray[Any], /) -> Array:
        """Place `x`, keeping its dtype. Nobody writes to `x` afterwards, so it may be aliased.

        Args:
            x: A NumPy array.
        """

    @abstractmethod
    def to_host(self, x: Array, /) -> NDArray[Any]:
        """The value of `x`, also while an uncompiled `gradient` follows it. May alias `x`."""

    @abstractmethod
    def is_traced(self, x: Array, /) -> bool:
        """Whether a transform is following `x`."""

    @abstractmethod
    def devices(self) -> list[str]:
        """Device names such as `cpu:0`."""

    @abstractmethod
    def versions(self) -> dict[str, str]:
        """The version of each library that the backend runs on."""

    # Dropout.

    @abstractmethod
    def random_bits(self, key: Array, /, *, shape: Shape) -> Array:
        """uint32 words in row-major order, exactly as `bits.reference` gives for this key."""

    @abstractmethod
    def dropout(
        self, x: Array, key: Array, threshold: Array, scale: Array, /, *, noise_shape: Shape
    ) -> Array:
        """`where(random_bits(key, noise_shape) < threshold, x * scale, 0)`.

        Args:
            threshold: A uint32 scalar: 2 ** 32 times the share that is kept.
            scale: The scalar by which kept elements are multiplied.
            noise_shape: The shape of the mask, which broadcasts to that of `x`.
        """

    @abstractmethod
    def in_train_phase(self, training: bool | Array, train: Branch, test: Branch, /) -> Arrays:
        """`train()` if `training`, else `test()`. Only the chosen branch takes effect.

        Args:
            training: A Python boolean or, within `compile`, a boolean scalar.
            train: A function of no arguments that gives the arrays for training.
            test: The same for inference.
        """

    # Elementwise. Operands broadcast.

    @abstractmethod
    def negative(self, x: Array, /) -> Array:
        """-x."""

    @abstractmethod
    def abs(self, x: Array, /) -> Array:
        """|x|, with slope 1 at 0."""

    @abstractmethod
    def sign(self, x: Array, /) -> Array:
        """-1, 0 or 1; NaN for NaN."""

    @abstractmethod
    def floor(self, x: Array, /) -> Array:
        """Round down."""

    @abstractmethod
    def round(self, x: Array, /) -> Array:
        """Round half to even."""

    @abstractmethod
    def exp(self, x: Array, /) -> Array:
        """e ** x."""

    @abstractmethod
    def expm1(self, x: Array, /) -> Array:
        """e ** x - 1, accurate near 0."""

    @abstractmethod
    def log(self, x: Array, /) -> Array:
        """Natural logarithm."""

    @abstractmethod
    def log1p(self, x: Array, /) -> Array:
        """log(1 + x), accurate near 0."""

    @abstractmethod
    def sqrt(self, x: Array, /) -> Array:
        """Square root."""

    @abstractmethod
    def sin(self, x: Array, /) -> Array:
        """Sine."""

    @abstractmethod
    def cos(self, x: Array, /) -> Array:
        """Cosine."""

    @abstractmethod
    def arccos(self, x: Array, /) -> Array:
        """Inverse cosine."""

    @abstractmethod
    def tanh(self, x: Array, /) -> Array:
        """Hyperbolic tangent."""

    @abstractmethod
    def erf(self, x: Array, /) -> Array:
        """The error function."""

    @abstractmethod
    def sigmoid(self, x: Array, /) -> Array:
        """1 / (1 + e ** -x)."""

    @abstractmethod
    def relu(self, x: Array, /) -> Array:
        """max(x, 0), with slope 0 at 0."""

    @abstractmethod
    def stop_gradient(self, x: Array, /) -> Array:
        """`x`, as a constant to `gradient`."""

    @abstractmethod
    def add(self, x: Array, y: Array, /) -> Array:
        """x + y. Integers wrap."""

    @abstractmethod
    def subtract(self, x: Array, y: Array, /) -> Array:
        """x - y."""

    @abstractmethod
    def multiply(self, x: Array, y: Array, /) -> Array:
        """x * y."""

    @abstractmethod
    def divide(self, x: Array, y: Array, /) -> Array:
        """x / y, for floats."""

    @abstractmethod
    def floor_divide(self, x: Array, y: Array, /) -> Array:
        """x // y, for integers and y != 0."""

    @abstractmethod
    def power(self, x: Array, y: Array, /) -> Array:
        """x ** y, for floats."""

    @abstractmethod
    def maximum(self, x: Array, y: Array, /) -> Array:
        """The larger, or NaN; a tie splits the gradient. On booleans, or."""

    @abstractmethod
    def minimum(self, x: Array, y: Array, /) -> Array:
        """The smaller, or NaN; a tie splits the gradient. On booleans, and."""

    @abstractmethod
    def equal(self, x: Array, y: Array, /) -> Array:
        """x == y."""

    @abstractmethod
    def not_equal(self, x: Array, y: Array, /) -> Array:
        """x != y."""

    @abstractmethod
    def less(self, x: Array, y: Array, /) -> Array:
        """x < y."""

    @abstractmethod
    def less_equal(self, x: Array, y: Array, /) -> Array:
        """x <= y."""

    @abstractmethod
    def where(self, condition: Array, x: Array, y: Array, /) -> Array:
        """`x` where the boolean `condition` holds, else `y`.

        Args:
            condition: Booleans that broadcast with the other two.
            x: The values where it is true.
            y: The values where it is false.
        """

    @abstractmethod
    def cast(self, x: Array, /, *, dtype: DType) -> Array:
        """Convert. A float that an integer dtype cannot hold gives an unspecified value.

        Args:
            dtype: The NumPy dtype of the result.
        """

    # Along axes. Reductions drop their axes and keep the dtype.

    @abstractmethod
    def sum(self, x: Array, /, *, axes: Shape) -> Array:
        """Sum."""

    @abstractmethod
    def prod(self, x: Array, /, *, axes: Shape) -> Array:
        """Product."""

    @abstractmethod
    def max(self, x: Array, /, *, axes: Shape) -> Array:
        """Maximum, or NaN if there is one; ties split the gradient. On booleans, any."""

    @abstractmethod
    def min(self, x: Array, /, *, axes: Shape) -> Array:
        """Minimum, or NaN if there is one; ties split the gradient. On booleans, all."""

    @abstractmethod
    def argmax(self, x: Array, /, *, axis: int) -> Array:
        """The int32 index of the first maximum."""

    @abstractmethod
    def argsort(self, x: Array, /, *, axis: int) -> Array:
        """The int32 indices of a stable ascending sort."""

    @abstractmethod
    def cumsum(self, x: Array, /, *, axis: int) -> Array:
        """Running sum."""

    # Moving elements.

    @abstractmethod
    def reshape(self, x: Array, /, *, shape: Shape) -> Array:
        """The same elements in row-major order."""

    @abstractmethod
    def transpose(self, x: Array, /, *, axes: Shape) -> Array:
        """Permute the axes.

        Args:
            axes: For each axis of the result, the axis of `x` that it is.
        """

    @abstractmethod
    def broadcast_to(self, x: Array, /, *, shape: Shape) -> Array:
        """Repeat along new and unit axes."""

    @abstractmethod
    def flip(self, x: Array, /, *, axes: Shape) -> Array:
        """Reverse along `axes`."""

    @abstractmethod
    def slice(self, x: Array, /, *, starts: Shape, stops: Shape, steps: Shape) -> Array:
        """`x[start:stop:step]` on each axis, in bounds and with positive steps.

        Args:
            starts: The first index that is taken, on each axis.
            stops: The index before which each axis ends.
            steps: The distance between the indices taken, on each axis.
        """

    @abstractmethod
    def pad(self, x: Array, /, *, widths: tuple[tuple[int, int, int], ...]) -> Array:
        """Add zeros (before, after, between elements) on each axis.

        Args:
            widths: For each axis, the numbers of zeros before, after and between its elements.
        """

    @abstractmethod
    def concatenate(self, *xs: Array, axis: int) -> Array:
        """Join along an existing axis.

        Args:
            *xs: Arrays of one dtype, whose sizes differ only on `axis`.
        """

    @abstractmethod
    def take(self, x: Array, indices: Array, /) -> Array:
        """`x[indices]`. An index out of range is clamped; the frontend reports it."""

    @abstractmethod
    def scatter_add(self, updates: Array, indices: Array, /, *, rows: int) -> Array:
        """`rows` rows of zeros with `updates` added at `indices`: the transpose of `take`.

        Args:
            updates: A row for each index. Those with the same index add up.
            rows: The size of the result's first axis.
        """

    # Products and windows. Images are (batch, *space, channels).

    @abstractmethod
    def matmul(self, x: Array, y: Array, /) -> Array:
        """(..., m, k) by (..., k, n) with equal batch axes, or by a plain (k, n).

        Args:
            x: The left factor.
            y: The right factor.
        """

    @abstractmethod
    def conv(
        self,
        x: Array,
        kernel: Array,
        /,
        *,
        strides: Shape,
        dilation: Shape,
        padding: Margins,
        groups: int,
    ) -> Array:
        """Pad with zeros, and cross-correlate with a (*window, channels // groups, filters).

        Args:
            x: Images of shape (batch, *space, channels).
            padding: The numbers of zeros (before, after) on each spatial axis.
        """

    @abstractmethod
    def conv_transpose(
        self,
        y: Array,
        kernel: Array,
        /,
        *,
        space: Shape,
        strides: Shape,
        dilation: Shape,
        groups: int,
    ) -> Array:
        """The transpose of an unpadded `conv` in its first operand, of spatial shape `space`.

        Args:
            y: An array shaped like the output of that `conv`.
            space: The spatial sizes of that `conv`'s input, and so of the result.
        """

    @abstractmethod
    def max_pool(self, x: Array, /, *, window: Shape, strides: Shape) -> Array:
        """The maximum of each window; the first of tied maxima takes the gradient.

        Args:
            x: Images of shape (batch, *space, channels).
            window: The window's size on each spatial axis.
        """

    # Transforms. The functions are pure, and may close over arrays that are being traced.

    @abstractmethod
    def compile(self, fn: Function, /) -> Function:
        """A faster `fn`, safe across threads, always called with the same shapes and dtypes."""

    @abstractmethod
    def gradient(self, fn: Function, xs: Arrays, /) -> tuple[Arrays, Arrays]:
        """`fn(xs)`, and the gradients of its first output, a scalar. Calls may nest.

        The many terms of a 16-bit gradient, as of a broadcast operand, are added in float32.

        Args:
            xs: The arrays that `fn` is called with and differentiated by.
        """

    @abstractmethod
    def custom_gradient(
        self,
        forward: Callable[[Arrays], tuple[Arrays, Arrays]],
        backward: Callable[[Arrays, Arrays], Sequence[Array]],
        xs: Arrays,
        /,
    ) -> Arrays:
        """The outputs of `forward(xs) -> (outputs, saved)`, with a gradient of their own.

        `backward(saved, output_gradients)` gives one gradient for each of `xs`; those of
        operands that are not floats are ignored. A gradient may be computed only when it is
        indexed, so read just those that are needed. Neither function closes over traced arrays.
        If only operands are saved, an enclosing gradient uses `backward` for the outputs too.

        Args:
            forward: Computes the outputs, and the arrays that `backward` will need.
            backward: Turns those and the outputs' gradients into the operands' gradients.
            xs: The operands.
        """

    @abstractmethod
    def cond(self, condition: Array, then: Branch, otherwise: Branch, /) -> Arrays:
        """Run one branch, chosen by a boolean scalar. Only called within `compile`.

        Args:
            condition: A boolean scalar, known only at run time.
            then: A function of no arguments that gives the arrays if it is true.
            otherwise: The same if it is false, with equal shapes and dtypes.
        """

    @abstractmethod
    def scan(
        self, body: Body, carry: Arrays, xs: Arrays, /, *, reverse: bool
    ) -> tuple[Arrays, Arrays]:
        """Fold `body(carry, rows) -> (carry, outputs)` over the first axis of `xs`.

        Returns the last carry and the stacked outputs. Only called within `compile`.

        Args:
            xs: Arrays of one length. Each step gets a row of each.
            reverse: Whether to go from the last row to the first. Outputs keep their rows' places.
        """

    @abstractmethod
    def loop(
        self, body: Body, carry: Arrays, xs: Arrays, start: Array, stop: Array, /
    ) -> tuple[Arrays, Arrays]:
        """`scan` over rows `start` to `stop`, which are int32 scalars known only at run time.

        Other rows of the outputs are zero. It is never differentiated.

        Args:
            xs: Arrays of one length. Each step gets a row of each.
            start: The first row that is visited.
            stop: The row before which the loop ends.
        """

    # Primitives with a default, which a backend may improve on.

    def fmod(self, x: Array, y: Array, /) -> Array:
        """The remainder of floats, with the sign of `x`. Unlike C's, this default rounds."""
        quotient = self.divide(x, y)
        whole = self.multiply(self.sign(quotient), self.floor(self.abs(quotient)))
        return self.subtract(x, self.multiply(whole, y))

    def peak(self, x: Array, /, *, axes: Shape) -> Array:
        """What softmax subtracts: `max` with no gradient, and any value for a row with NaN."""
        return self.max(self.stop_gradient(x), axes=axes)

    def routine(self, *operands: Array, kind: str, **params: Any) -> Array:
        """A Fourier transform, factorization or the like, as `references` defines each `kind`.

        Floats are float32 or float64, and the frontend has the gradients. This default computes on
        the host, and so cannot be compiled.

        Args:
            *operands: The arrays that the routine takes.
            kind: The routine's name.
            **params: Its settings, which are known when compiling.
        """
        from keraslite.backend.contract import references

        try:
            arrays = [self.to_host(x) for x in operands]
        except Exception as error:
            if not any(map(self.is_traced, operands)):
                raise
            raise NotImplementedError(
                f"{type(self).__name__} cannot compile `{kind}`, since it does not implement "
                "`routine`. Use another backend, or compile(run_eagerly=True)."
            ) from error
        return self.from_host(references.compute(kind, *arrays, **params))

    # Tuning, which a backend may leave as it is.

    def fuses_eager_ops(self) -> bool:
        """Whether an eager op that is made of many primitives should go through `compile` now."""
        return False

    def inference_limits(self, has_scan: bool, /) -> InferenceLimits:
        """How to run `predict` and `evaluate`. The step of a recurrent model `has_scan`.

        Args:
            has_scan: Whether the step loops over time.
        """
        return InferenceLimits()

    def compile_inference(self, fn: Function, /) -> Function:
        """`compile`, for steps that train nothing, which several threads may run at once."""
        return self.compile(fn)

    def kept_bytes(self, compiled: Function, /) -> int:
        """Roughly how much memory of its own a result of `compile` holds, once it has run.

        Args:
            compiled: What `compile` or `compile_inference` returned.
        """
        return 1 << 19
