"""The table of primitives: how to draw a valid call of each, and its answer in plain NumPy."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from hypothesis import strategies as st

from keraslite.backend.contract import bits, is_float
from keraslite.backend.dtypes import as_dtype

WIDE_FLOATS = ("float32", "float64")
FLOATS = (*WIDE_FLOATS, "float16", "bfloat16")
SIGNED = (*FLOATS, "int32", "int64", "int8")
NUMBERS = (*SIGNED, "uint8", "uint32", "uint64")
ALL = (*NUMBERS, "bool")
# The frontend widens everything else before it adds up.
SUMMABLE = (*WIDE_FLOATS, "int32", "int64", "uint32")
EDGES = [0.0, -0.0, 1.0, -1.0, 0.5, 1.5, -2.5, 1e-4, -1e-4, 30.0, -100.0, np.inf, -np.inf, np.nan]


class Call(NamedTuple):
    operands: list
    params: dict


def call(*operands, **params):
    return Call(list(operands), params)


class Maker:
    """Draws the parts of one call. The simplest draw of each is already a typical one.

    `flavour` is "smooth" for distinct floats, "ties" for repeats and corners, or "edges" for
    infinities, NaN and the ends of integer ranges as well.
    """

    def __init__(self, draw, dtype, flavour):
        self.draw, self.dtype, self.flavour = draw, as_dtype(dtype), flavour
        self.rng = np.random.default_rng(draw(st.integers(0, 2**16)))

    def pick(self, *options):
        return self.draw(st.sampled_from(options))

    def size(self, least=0):
        return self.pick(*(size for size in (3, 2, 1, 5, 4, 0) if size >= least))

    def shape(self, rank=0, least=0):
        rank = self.pick(*(option for option in (2, 3, 1, 0) if option >= rank))
        return tuple(self.size(least) for _ in range(rank))

    def broadcastable(self, shape):
        kept = shape[self.draw(st.integers(0, len(shape))) :]
        return tuple(self.pick(size, size, 1) for size in kept)

    def axis(self, shape):
        return self.pick(*range(len(shape)))

    def axes(self, shape):
        return tuple(sorted(self.draw(st.sets(st.sampled_from(range(len(shape))), min_size=1))))

    def array(self, shape, low=-3.0, high=3.0, edges=True):
        dtype, rng = self.dtype, self.rng
        edges = edges and self.flavour == "edges"
        if dtype.kind == "b":
            return np.asarray(rng.random(shape) < 0.5)
        if is_float(dtype):
            values, special = rng.uniform(low, high, shape), EDGES
            if self.flavour != "smooth":
                grid = np.arange(math.ceil(low), math.floor(high) + 1)
                values = np.where(rng.random(shape) < 0.6, rng.choice(grid[:5], shape), values)
        else:
            limits = np.iinfo(dtype)
            values = rng.integers(max(limits.min, math.ceil(low)), 8, shape, dtype)
            special = np.array([limits.min, limits.max], dtype)
        if edges:
            values = np.where(rng.random(shape) < 0.3, rng.choice(special, shape), values)
        return np.asarray(values, dtype)

    def indices(self, shape, rows):
        beyond = 2 * (self.flavour == "edges")
        return np.asarray(self.rng.integers(-beyond, rows + beyond, shape), np.int32)

    def key(self):
        return np.asarray(self.rng.integers(2**64, dtype=np.uint64))


class Row(NamedTuple):
    make: Callable[[Maker], Call]
    reference: Callable
    dtypes: tuple = ALL
    # "exact"; "relative" to each element; or "summed", relative to the terms that were added.
    accuracy: str = "exact"
    differentiable: bool = True
    # Whether an operand of the wrong size can make the call invalid.
    refuses: bool = False


def calls(row, flavour, dtypes=None):
    @st.composite
    def strategy(draw):
        return row.make(Maker(draw, draw(st.sampled_from(dtypes or row.dtypes)), flavour))

    return strategy()


def unary(reference, dtypes=FLOATS, accuracy="relative", **domain):
    return Row(lambda m: call(m.array(m.shape(), **domain)), reference, dtypes, accuracy)


def binary(reference, dtypes, accuracy="relative", left=(), right=(), **traits):
    def make(m):
        shape = m.shape()
        return call(m.array(m.broadcastable(shape), *left), m.array(m.broadcastable(shape), *right))

    return Row(make, reference, dtypes, accuracy, refuses=True, **traits)


def comparison(reference):
    return binary(reference, ALL, "exact", differentiable=False)


def along_axes(reference, dtypes=ALL, accuracy="exact", least=0, **values):
    def make(m):
        shape = m.shape(rank=1, least=least)
        return call(m.array(shape, **values), axes=m.axes(shape))

    return Row(make, lambda x, axes: reference(x, axes), dtypes, accuracy)


def along_axis(reference, dtypes=ALL, least=0, **traits):
    def make(m):
        shape = m.shape(rank=1, least=least)
        return call(m.array(shape), axis=m.axis(shape))

    return Row(make, reference, dtypes, **traits)


def _floor_divide(m):
    shape = m.shape()
    divisor = m.array(m.broadcastable(shape), edges=False)
    return call(m.array(shape, edges=False), np.where(divisor == 0, m.dtype.type(3), divisor))


def _where(m):
    shape = m.shape()
    condition = np.asarray(m.rng.random(m.broadcastable(shape)) < 0.5)
    return call(condition, m.array(m.broadcastable(shape)), m.array(m.broadcastable(shape)))


def _cast(m):
    dtype = as_dtype(m.pick(*ALL) if m.flavour == "edges" else "float64")
    unspecified = dtype.kind in "iu" and is_float(m.dtype)
    return call(m.array(m.shape(), 0 if unspecified else -3, edges=not unspecified), dtype=dtype)


def _reshape(m):
    shape = m.shape()
    options = shape[::-1], (math.prod(shape),), (1, math.prod(shape[:2]), *shape[2:])
    return call(m.array(shape), shape=m.pick(*options))


def _transpose(m):
    shape = m.shape(rank=1)
    return call(m.array(shape), axes=tuple(m.draw(st.permutations(range(len(shape))[::-1]))))


def _broadcast_to(m):
    shape = m.shape()
    return call(m.array(m.broadcastable(shape)), shape=(*m.pick((2,), ()), *shape))


def _slice(m):
    shape = m.shape(rank=1)
    starts = tuple(min(m.pick(1, 0, 2), size) for size in shape)
    stops = tuple(max(a, size - m.pick(0, 1)) for a, size in zip(starts, shape, strict=True))
    steps = tuple(m.pick(1, 2, 3) for _ in shape)
    return call(m.array(shape), starts=starts, stops=stops, steps=steps)


def _pad(m):
    shape = m.shape(rank=1)
    widths = tuple((m.pick(1, 0, 2), m.pick(0, 2), m.pick(0, 1, 2)) for _ in shape)
    return call(m.array(shape), widths=widths)


def _padded(x, widths):
    for axis, (before, after, between) in enumerate(widths):
        gaps = [place for place in range(1, x.shape[axis]) for _ in range(between)]
        x = np.insert(x, np.array([0] * before + gaps + [x.shape[axis]] * after, int), 0, axis)
    return x


def _concatenate(m):
    shape = m.shape(rank=1)
    axis = m.axis(shape)
    shapes = [(*shape[:axis], m.size(), *shape[axis + 1 :]) for _ in range(m.pick(2, 3, 1))]
    return call(*map(m.array, shapes), axis=axis)


def _take(m):
    rows = m.size(least=1)
    return call(m.array((rows, *m.shape()[1:])), m.indices(m.shape()[:2], rows))


def _scatter_add(m):
    rows, shape = m.size(least=1), m.shape()[:2]
    return call(m.array(shape + m.shape()[1:], edges=False), m.indices(shape, rows), rows=rows)


def _scattered(updates, indices, rows):
    result = np.zeros((rows, *updates.shape[indices.ndim :]), updates.dtype)
    np.add.at(result, np.clip(indices, 0, rows - 1), updates)
    return result


def _matmul(m):
    *batch, rows, inner = m.shape(rank=2)
    right = (*m.pick((), batch), inner, m.size())
    return call(m.array((*batch, rows, inner), edges=False), m.array(right, edges=False))


def _geometry(m):
    """A window, its strides and dilation, and a space that it fits with some left over."""
    rank = m.pick(2, 1, 3)
    window = tuple(m.pick(2, 3, 1) for _ in range(rank))
    strides, dilation = (tuple(m.pick(1, 2, 3) for _ in range(rank)) for _ in range(2))
    space = tuple(
        (size - 1) * rate + 1 + m.pick(2, 3, 0, 1)
        for size, rate in zip(window, dilation, strict=True)
    )
    return window, strides, dilation, space


def _taps(x, window, strides, dilation):
    """For each place in the window, the index of the inputs that it meets."""
    for tap in np.ndindex(*window):
        bounds = zip(tap, window, strides, dilation, x.shape[1:-1], strict=True)
        spans = (slice(t * d, n - (w - 1 - t) * d, s) for t, w, s, d, n in bounds)
        yield tap, (slice(None), *spans)


def _ungrouped(kernel, groups):
    *window, depth, filters = kernel.shape
    connected = np.kron(np.eye(groups), np.ones((depth, filters // groups)))
    return np.tile(kernel, (*(1,) * len(window), groups, 1)) * connected


def _conv(m, margins=(1, 0, 2)):
    window, strides, dilation, space = _geometry(m)
    groups, depth = m.pick(1, 2, 3), m.pick(2, 1, 9)
    padding = tuple((m.pick(*margins), m.pick(*margins)) for _ in space)
    x = m.array((m.pick(2, 1, 0), *space, depth * groups), edges=False)
    kernel = m.array((*window, depth, groups * m.pick(2, 1)), edges=False)
    return call(x, kernel, strides=strides, dilation=dilation, padding=padding, groups=groups)


def _convolved(x, kernel, strides, dilation, padding, groups):
    x = np.pad(x, [(0, 0), *padding, (0, 0)])
    full, taps = _ungrouped(kernel, groups), _taps(x, kernel.shape[:-2], strides, dilation)
    return sum(x[index] @ full[tap] for tap, index in taps)


def _conv_transpose(m):
    (x, kernel), params = _conv(m, margins=[0])
    y = m.array(_convolved(x.astype(float), kernel.astype(float), **params).shape, edges=False)
    del params["padding"]
    return call(y, kernel, space=x.shape[1:-1], **params)


def _spread(y, kernel, space, strides, dilation, groups):
    full = _ungrouped(kernel, groups)
    x = np.zeros((len(y), *space, full.shape[-2]))
    for tap, index in _taps(x, kernel.shape[:-2], strides, dilation):
        x[index] += y @ full[tap].T
    return x


def _max_pool(m):
    window, strides, _, space = _geometry(m)
    x = m.array((m.pick(2, 1, 0), *space, m.size(least=1)))
    return call(x, window=window, strides=m.pick(window, strides))


def _pooled(x, window, strides):
    return np.max([x[index] for _, index in _taps(x, window, strides, (1,) * len(window))], axis=0)


def _dropout(m):
    shape, threshold = m.shape(), m.pick(2**31, 2**32 - 1, 0, 2**30)
    operands = m.array(shape), m.key(), np.asarray(threshold, np.uint32), m.array((), 1, 3, False)
    return call(*operands, noise_shape=m.broadcastable(shape))


def _dropped(x, key, threshold, scale, noise_shape):
    return np.where(bits.reference(int(key), noise_shape) < threshold, x * scale, 0)


def _routine(m):
    """A routine whose answer is unique. tests/ops has the rest, and the gradients of all."""
    *batch, _ = m.shape(rank=1)
    size = m.size(least=1)
    x = m.array((*batch, size, size), 0.5, 1.5, edges=False)
    triangle = np.tril(x) + 2 * np.eye(size, dtype=x.dtype)
    return m.pick(
        call(x, m.array(x.shape), kind="arctan2"),
        call(x, m.indices(x.shape[:1], 3), kind="scatter_reduce", rows=3, reduction="max"),
        call(triangle, kind="det"),
    )


def _computed(x, y=None, *, kind, rows=None, reduction=None):
    if kind == "scatter_reduce":
        goes = np.clip(y, 0, rows - 1)
        return np.stack([x[goes == row].max(0, initial=-np.inf) for row in range(rows)])
    return np.arctan2(x, y) if kind == "arctan2" else np.diagonal(x, 0, -2, -1).prod(-1)


TABLE = {
    "negative": unary(np.negative, NUMBERS, "exact"),
    "abs": unary(np.abs, SIGNED, "exact"),
    "sign": unary(np.sign, NUMBERS, "exact"),
    "floor": unary(np.floor, accuracy="exact"),
    "round": unary(np.round, accuracy="exact"),
    "exp": unary(np.exp),
    "expm1": unary(np.expm1),
    "log": unary(np.log, low=0.2),
    "log1p": unary(np.log1p, low=-0.8),
    "sqrt": unary(np.sqrt, low=0.2),
    "sin": unary(np.sin),
    "cos": unary(np.cos),
    "arccos": unary(np.arccos, low=-0.9, high=0.9),
    "tanh": unary(np.tanh),
    "erf": unary(np.vectorize(math.erf, otypes=[float])),
    "sigmoid": unary(lambda x: 1 / (1 + np.exp(-x))),
    "relu": unary(lambda x: np.maximum(x, 0), SIGNED, "exact"),
    "stop_gradient": unary(lambda x: x, ALL, "exact")._replace(differentiable=False),
    "add": binary(np.add, NUMBERS),
    "subtract": binary(np.subtract, NUMBERS),
    "multiply": binary(np.multiply, NUMBERS),
    "divide": binary(np.divide, FLOATS, right=(0.5,)),
    "floor_divide": Row(_floor_divide, np.floor_divide, NUMBERS[4:], differentiable=False),
    "power": binary(np.power, FLOATS, left=(0.5,)),
    "fmod": binary(np.fmod, WIDE_FLOATS, "exact", right=(0.5,)),
    "maximum": binary(np.maximum, ALL, "exact"),
    "minimum": binary(np.minimum, ALL, "exact"),
    "equal": comparison(np.equal),
    "not_equal": comparison(np.not_equal),
    "less": comparison(np.less),
    "less_equal": comparison(np.less_equal),
    "where": Row(_where, np.where, refuses=True),
    "cast": Row(_cast, lambda x, dtype: x.astype(dtype)),
    "sum": along_axes(np.sum, SUMMABLE, "summed"),
    "prod": along_axes(np.prod, SUMMABLE, "summed", low=-1.4, high=1.4, edges=False),
    "max": along_axes(np.max, least=1),
    "min": along_axes(np.min, least=1),
    "peak": along_axes(np.max, FLOATS, least=1, edges=False)._replace(differentiable=False),
    "argmax": along_axis(np.argmax, least=1, differentiable=False),
    "argsort": along_axis(lambda x, axis: np.argsort(x, axis, stable=True), differentiable=False),
    "cumsum": along_axis(np.cumsum, SUMMABLE, accuracy="summed"),
    "reshape": Row(_reshape, lambda x, shape: x.reshape(shape), refuses=True),
    "transpose": Row(_transpose, np.transpose),
    "broadcast_to": Row(_broadcast_to, np.broadcast_to, refuses=True),
    "flip": along_axes(np.flip),
    "slice": Row(_slice, lambda x, starts, stops, steps: x[*map(slice, starts, stops, steps)]),
    "pad": Row(_pad, _padded),
    "concatenate": Row(_concatenate, lambda *xs, axis: np.concatenate(xs, axis), refuses=True),
    "take": Row(_take, lambda x, indices: x[np.clip(indices, 0, len(x) - 1)]),
    "scatter_add": Row(_scatter_add, _scattered, (*FLOATS, "int32"), "summed", refuses=True),
    "matmul": Row(_matmul, np.matmul, (*FLOATS, "int32"), "summed", refuses=True),
    "conv": Row(_conv, _convolved, FLOATS, "summed", refuses=True),
    "conv_transpose": Row(_conv_transpose, _spread, FLOATS, "summed", refuses=True),
    "max_pool": Row(_max_pool, _pooled, FLOATS),
    "random_bits": Row(
        lambda m: call(m.key(), shape=m.pick(m.shape(), (3, 30_000))),
        lambda key, shape: bits.reference(int(key), shape),
        differentiable=False,
    ),
    "dropout": Row(_dropout, _dropped, WIDE_FLOATS, "relative", refuses=True),
    "routine": Row(_routine, _computed, WIDE_FLOATS, "relative", differentiable=False),
}
