"""The contract, implemented on JAX."""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import jaxlib
import numpy as np
from jax import lax
from numpy.typing import NDArray

from keraslite.backend.contract import ESCAPED, Array, Arrays, Backend, InferenceLimits, Shape, bits
from keraslite.backend.contract.base import Branch, Function
from keraslite.backend.contract.cores import usable_cores
from keraslite_jax import (
    accumulation,
    cluster,
    compiler,
    convolution,
    cumulative,
    custom_gradients,
    extrema,
    forks,
    loops,
    pooling,
    products,
    routines,
    sums,
    tracing,
    trigonometry,
)
from keraslite_jax.extras import JaxExtras

# Each thread holds the temporary arrays of a step.
_MOST_INFERENCE_THREADS = 4
_INVERSE_INDEX_STEP = np.uint32(pow(int(bits.INDEX_STEP), -1, 2**32))


def wide(fn: Callable[..., Any]) -> Callable[..., Any]:
    """Let `fn` keep 64-bit dtypes, without changing that setting for other users of JAX.

    All of the backend's computing passes through here, so this also guards against forks.
    """

    @functools.wraps(fn)
    def call(*args: Any, **kwargs: Any) -> Any:
        forks.require_threads()
        with jax.enable_x64(True):
            try:
                return fn(*args, **kwargs)
            except jax.errors.UnexpectedTracerError as error:
                other = "Or a `custom_gradient` uses a tensor that is not among its arguments."
                raise TypeError(f"{ESCAPED} {other}") from error

    return call


def precise(fn: Callable[..., Any]) -> Callable[..., Any]:
    """Keep accelerators from rounding float32 products to fewer bits, unless JAX was told to."""

    @functools.wraps(fn)
    def call(*args: Any, **kwargs: Any) -> Any:
        if products.on_cpu() or jax.config.values["jax_default_matmul_precision"]:
            return fn(*args, **kwargs)
        with jax.default_matmul_precision("highest"):
            return fn(*args, **kwargs)

    return call


def _is_in_host_memory(x: Array) -> bool:
    """Whether reading `x` needs none of XLA's threads, so that a forked child may do it."""
    return products.on_cpu() and bool(x.is_ready())


def device_name(device: Any) -> str:
    return f"{device.platform}:{device.id}"


def _op(fn: Callable[..., Any], *static: str, compiled: bool = False) -> Any:
    """A primitive. If `compiled`, or with `static` arguments, its operations are one dispatch."""
    run = tracing.fused(fn, static) if static or compiled else fn
    return staticmethod(wide(accumulation.shared(tracing.uncached(run))))


def _convolving(fn: Callable[..., Any]) -> Callable[..., Any]:
    """The CPU's convolutions add up their taps one by one, which needs float32."""
    widened = accumulation.in_float32(fn)

    def call(x: Array, kernel: Array, **params: Any) -> Array:
        # With one tap, it is a matrix product, which adds in float32 by itself.
        is_product = x.dtype == jnp.bfloat16 and params["groups"] == max(kernel.shape[:-2]) == 1
        return (widened if products.on_cpu() and not is_product else fn)(x, kernel, **params)

    return precise(call)


def _random_bits(key: Array, *, shape: Shape) -> Array:
    scrambled = bits.scramble(key, np.uint64)
    low, high = scrambled.astype(np.uint32), (scrambled >> np.uint64(32)).astype(np.uint32)
    # With `low` folded into the indices, XLA has no array to hoist out of a loop and read back.
    index = lax.iota(np.uint32, math.prod(shape)).reshape(shape) + low * _INVERSE_INDEX_STEP
    return bits.hash_indices(index, np.uint32(0), high)


def _dropout(x: Array, key: Array, threshold: Array, scale: Array, *, noise_shape: Shape) -> Array:
    noise = _random_bits(key, shape=noise_shape)
    # Fused with a broadcast, each number would be hashed again for each element that shares it.
    noise = products.held_back(noise) if noise.size < x.size else noise
    return jnp.where(noise < threshold, x * scale, 0)


def _cast(x: Array, *, dtype: Any) -> Array:
    # JAX may leave a host array to NumPy, which warns of values that the frontend checks itself.
    with np.errstate(invalid="ignore", over="ignore"):
        return lax.convert_element_type(x, dtype)


def _concatenate(*xs: Array, axis: int) -> Array:
    joined = lax.concatenate(xs, axis)
    if joined.shape[axis:] == (2,):  # XLA removes a pair that is only taken apart, as by an FFT.
        return joined
    # XLA would compute each part, and each part's gradient, again for every later join that has it.
    return products.materialized(joined) if isinstance(joined, jax.core.Tracer) else joined


@functools.partial(jax.jit, static_argnums=2)
def _slice_from(x: Array, starts: Array, shape: Shape) -> Array:
    return lax.dynamic_slice(x, list(starts), shape, allow_negative_indices=False)


def _slice(x: Array, *, starts: Shape, stops: Shape, steps: Shape) -> Array:
    if any(step != 1 for step in steps) or not any(starts) or not tracing.is_top_level():
        return lax.slice(x, starts, stops, steps)
    # An eager loop over rows or time steps would compile a program for each start.
    return _slice_from(x, np.array(starts), tuple(map(operator.sub, stops, starts)))


def _take(x: Array, indices: Array) -> Array:
    if not indices.size:  # `jnp.take` would lose the shape of the indices.
        return jnp.zeros((*indices.shape, *x.shape[1:]), x.dtype)
    # Fused into the gather, each index would be computed again for each element of its row.
    indices = products.held_back(indices)
    if x.ndim < 2 or x.shape[-1] < products.VECTOR:
        return jnp.take(x, indices, axis=0, mode="clip")
    # A gather of long rows is vectorized only while nothing is fused with it.
    table = products.materialized(x) if indices.size >= len(x) else x
    return products.materialized(jnp.take(table, indices, axis=0, mode="clip"))


def _scatter_add(updates: Array, indices: Array, *, rows: int) -> Array:
    zeros = jnp.zeros((rows, *updates.shape[indices.ndim :]), updates.dtype)
    return zeros.at[indices].add(updates, mode="clip", wrap_negative_indices=False)


def _power(x: Array, y: Array) -> Array:
    """As `jnp.power`, whose slope at 0 ** 0 is NaN where it should be 0."""
    return jnp.power(jnp.where((x == 0) & (y == 0), 1, x), y)


class JaxBackend(JaxExtras, Backend):
    """Runs on JAX's default device."""

    @wide
    def from_host(self, x: NDArray[Any], /) -> Array:
        # Variables are placed on first use, which may come while JAX is tracing.
        with jax.ensure_compile_time_eval():
            return jax.device_put(x)

    def to_host(self, x: Array, /) -> NDArray[Any]:
        if forks.started_in_parent and isinstance(x, jax.Array) and not _is_in_host_memory(x):
            forks.require_threads()
        if not isinstance(x, jax.core.Tracer):
            # Ctrl-C can interrupt this wait, unlike that within `np.asarray`.
            return np.asarray(x.block_until_ready() if isinstance(x, jax.Array) else x)
        if (known := x.to_concrete_value()) is None and tracing.is_top_level():
            raise TypeError(ESCAPED)
        return np.asarray(x if known is None else known)

    def is_traced(self, x: Array, /) -> bool:
        return isinstance(x, jax.core.Tracer)

    @wide
    def devices(self) -> list[str]:
        return list(map(device_name, jax.devices()))

    def devices_of(self, kind: str, /) -> list[str] | None:
        return list(map(device_name, jax.devices(kind))) if kind == "cpu" else None

    def has_own_memory(self) -> bool:
        return not products.on_cpu()

    def inference_limits(self, has_scan: bool, /) -> InferenceLimits:
        if not products.on_cpu():
            return InferenceLimits()
        # XLA spreads one small operation over the cores poorly, and whole steps well. It allocates
        # a step's scratch memory at each call, and from 32 MiB glibc maps fresh pages for that.
        return InferenceLimits(min(usable_cores(), _MOST_INFERENCE_THREADS), divided_bytes=10 << 20)

    def fuses_eager_ops(self) -> bool:
        # Inside a user's own transform, the operations should become part of its program.
        return tracing.is_top_level()

    def connect(self, host: str, port: int, count: int, index: int, /) -> None:
        cluster.connect(host, port, count, index)

    def spanning(self, devices: tuple[str, ...], /) -> Backend:
        from keraslite_jax.mesh import MeshBackend

        return MeshBackend(devices)

    def versions(self) -> dict[str, str]:
        return {"numpy": np.__version__, "jax": jax.__version__, "jaxlib": jaxlib.__version__}

    random_bits = _op(_random_bits, "shape")
    dropout = _op(_dropout, "noise_shape")

    def in_train_phase(self, training: bool | Array, train: Branch, test: Branch, /) -> Arrays:
        if isinstance(training, bool):
            return train() if training else test()
        chosen: Arrays = self.cond(training, train, test)
        return chosen

    negative = _op(jnp.negative)
    abs = _op(jnp.abs)
    sign = _op(jnp.sign)
    floor = _op(jnp.floor)
    round = _op(jnp.round)
    exp = _op(jnp.exp)
    expm1 = _op(jnp.expm1)
    log = _op(jnp.log)
    log1p = _op(jnp.log1p)
    sqrt = _op(jnp.sqrt)
    sin = _op(trigonometry.sin, compiled=True)
    cos = _op(trigonometry.cos, compiled=True)
    arccos = _op(jnp.arccos)
    tanh = _op(jnp.tanh)
    add = _op(sums.broadcasting(tracing.add))
    subtract = _op(sums.broadcasting(tracing.subtract))
    multiply = _op(sums.broadcasting(tracing.multiply))
    divide = _op(sums.broadcasting(tracing.divide))
    floor_divide = _op(jnp.floor_divide)
    power = _op(sums.broadcasting(_power), compiled=True)
    fmod = _op(sums.broadcasting(jnp.fmod))
    maximum = _op(extrema.maximum, compiled=True)
    minimum = _op(extrema.minimum, compiled=True)
    equal = _op(jnp.equal)
    not_equal = _op(jnp.not_equal)
    less = _op(jnp.less)
    less_equal = _op(jnp.less_equal)
    where = _op(sums.broadcasting(jnp.where))
    erf = _op(lax.erf)
    sigmoid = _op(jax.nn.sigmoid)
    relu = _op(extrema.relu)
    stop_gradient = _op(lax.stop_gradient)
    cast = _op(_cast)

    sum = _op(sums.total, "axes")
    prod = _op(lambda x, axes: jnp.prod(x, axes, promote_integers=False))
    max = _op(extrema.reduction(jnp.max, 1), "axes")
    min = _op(extrema.reduction(jnp.min, -1), "axes")
    peak = _op(extrema.peak, "axes")
    argmax = _op(extrema.argmax, "axis")
    argsort = _op(extrema.argsort, "axis")
    cumsum = _op(cumulative.cumsum, "axis")

    reshape = _op(lambda x, shape: lax.reshape(x, shape))
    transpose = _op(lambda x, axes: lax.transpose(x, axes))
    broadcast_to = _op(sums.broadcast_to)
    flip = _op(lambda x, axes: lax.rev(x, axes))
    slice = _op(_slice)
    pad = _op(lambda x, widths: lax.pad(x, np.zeros((), x.dtype), widths))
    concatenate = _op(_concatenate)
    take = _op(accumulation.in_float32(_take), compiled=True)
    scatter_add = _op(_scatter_add, "rows")

    matmul = _op(precise(products.matmul), compiled=True)
    conv = _op(_convolving(convolution.conv), "strides", "dilation", "padding", "groups")
    conv_transpose = _op(
        _convolving(convolution.conv_transpose), "space", "strides", "dilation", "groups"
    )
    max_pool = _op(pooling.max_pool, "window", "strides")
    routine = _op(precise(routines.compute), *routines.PARAMETERS)

    def compile(self, fn: Function, /) -> Function:
        return wide(compiler.compiled(fn))

    def compile_inference(self, fn: Function, /) -> Function:
        return wide(compiler.compiled(fn, is_inference=True))

    @wide
    @precise
    @accumulation.shared
    def gradient(self, fn: Function, xs: Arrays, /) -> tuple[Arrays, Arrays]:
        def split(xs: Arrays) -> tuple[Array, Arrays]:
            with accumulation.differentiating(xs):
                value, *aux = fn(xs)
            return value, aux

        (value, aux), gradients = jax.value_and_grad(split, has_aux=True)(xs)
        return [value, *aux], gradients

    @wide
    @accumulation.shared
    def custom_gradient(
        self,
        forward: Callable[[Arrays], tuple[Arrays, Arrays]],
        backward: Callable[[Arrays, Arrays], Sequence[Array]],
        xs: Arrays,
        /,
    ) -> Arrays:
        return custom_gradients.call(forward, backward, xs)

    @wide
    def cond(self, condition: Array, then: Branch, otherwise: Branch, /) -> Arrays:
        chosen: Arrays = lax.cond(condition, then, otherwise)
        return chosen

    # These are no `_op`, under which JAX would unroll their loops.
    scan = staticmethod(wide(accumulation.shared(loops.scan)))
    loop = staticmethod(wide(accumulation.shared(loops.loop)))
