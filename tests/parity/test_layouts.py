"""Sizes at which backends lay arrays out differently, held to NumPy or to each other."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import keraslite
from keraslite import layers, ops
from keraslite.backend import selection, tree
from tests.layer_table import floats


def doubles(*shape):
    return floats(*shape).astype("float64")


@pytest.mark.parametrize(
    ("batch", "rows", "inner", "width"),
    [((), 70, 9, 40), ((), 70, 40, 9), ((), 8, 130, 140), ((3,), 20, 30, 6), ((3,), 20, 6, 30)],
)
def test_gradients_of_large_products(batch, rows, inner, width, backend):
    x, y, g = (doubles(*batch, *pair) for pair in ((rows, inner), (inner, width), (rows, width)))
    slopes = keraslite.jit(ops.grad(lambda x, y: ops.sum(x @ y * g), (0, 1)))(x, y)
    for found, expected in zip(slopes, (g @ y.mT, x.mT @ g), strict=True):
        assert_allclose(found, expected, rtol=0, atol=1e-12)


def awkward(*shape):
    """Few values, so that most lines have ties, among them both zeros and both infinities."""
    values = np.array([-np.inf, -2.5, -1, -0.0, 0.0, 1, 1.5, np.inf], "float32")
    rng = np.random.default_rng(shape)
    lines = values[np.minimum(rng.integers(0, 8, shape), rng.integers(0, 8, (shape[0], 1, 1)))]
    lines[0, -1, -1] = lines[0, -2, -1] = lines[0, -1, -2] = -np.nan
    return lines


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("shape", [(40, 17, 33), (40, 131, 20)])
def test_argmax_of_long_axes(shape, dtype, backend):
    x = awkward(*shape).astype(dtype)
    for axis in range(3):
        assert_array_equal(ops.argmax(x, axis), x.argmax(axis))
        assert_array_equal(keraslite.jit(ops.argmin)(x, axis), x.argmin(axis))


@pytest.mark.parametrize("axes", [(1,), (2,), (0, 2), (1, 2)])
@pytest.mark.parametrize("name", ["max", "min"])
def test_ties_along_long_axes_share_the_gradient(name, axes, backend):
    x = floats(6, 40, 19).round()
    hits = x == getattr(x, name)(axes, keepdims=True)
    slopes = keraslite.jit(ops.grad(lambda x: ops.sum(getattr(ops, name)(x, axes))))(x)
    assert_allclose(slopes, hits / hits.sum(axes, keepdims=True), rtol=1e-6)


@pytest.mark.parametrize("shape", [(90, 100), (1, 90, 100), (3, 1, 90, 100), (3, 2, 90, 100, 1)])
def test_gradients_of_a_large_broadcast_operand(shape, backend):
    x, y = floats(3, 2, 90, 100, *[2] * (len(shape) > 4)), floats(*shape)
    axes = tuple(n for n in range(-x.ndim, 0) if n < -y.ndim or y.shape[n] == 1)
    slope = ops.grad(lambda y: ops.sum((x - y) * y + ops.broadcast_to(y, x.shape)))
    expected = (x - 2 * y + 1).sum(axes).reshape(shape)
    assert_allclose(keraslite.jit(slope)(y), expected, atol=1e-5)
    curvature = keraslite.jit(ops.grad(lambda y: ops.sum(slope(y))))(y)
    assert_array_equal(curvature, -2 * x.size // y.size)


@pytest.mark.parametrize("axes", [(0,), (0, 1), (1, 2, 4), (0, 2, 4), (1, 3), (4,)])
def test_sums_of_large_arrays(axes, backend):
    x = floats(3, 2, 40, 60, 4).round()
    assert_array_equal(keraslite.jit(ops.sum)(x, axes), x.sum(axes))


def test_a_large_where_keeps_every_bit(backend):
    x, y = awkward(40, 17, 33), awkward(1, 17, 33)
    for condition in (floats(40, 17, 33) > 0, floats(40, 1, 1) > 0):
        found = keraslite.jit(lambda c, x, y: ops.where(c, x, y))(condition, x, y).numpy()
        assert_array_equal(found.view("u4"), np.where(condition, x, y).view("u4"))


def test_signs_of_a_large_array(backend):
    x = awkward(40, 17, 33) * np.float32(1e-30) ** (floats(40, 17, 33) > 0)
    assert_array_equal(keraslite.jit(ops.sign)(x), np.sign(x))


@pytest.mark.parametrize("shape", [(8,), (20, 1, 1, 1), (20, 1, 1, 8), (30, 1)])
def test_broadcasting_against_short_rows(shape, backend):
    x, y = floats(20, 18, 30, 8), floats(*shape)
    assert_array_equal(keraslite.jit(ops.subtract)(y, x), y - x)


@pytest.mark.parametrize("filters", [1, 2, 9])
@pytest.mark.parametrize(
    ("window", "options"),
    [
        ((3, 2), {"padding": "same"}),
        ((2, 3), {"dilation_rate": (3, 2)}),
        ((3, 3), {"strides": (1, 2), "padding": "same"}),
        ((4,), {"padding": "same", "dilation_rate": 2}),
        ((2, 2, 2), {}),
    ],
)
def test_convolutions_with_fewer_filters_than_channels(window, options, filters, backend):
    x, kernel = doubles(2, *(7, 8, 3)[: len(window)], 18), doubles(*window, 18, filters)

    def run(x, kernel):
        def score(x, kernel):
            return ops.sum(ops.sin(ops.conv(x, kernel, **options)))

        return [ops.conv(x, kernel, **options), *ops.grad(score, (0, 1))(x, kernel)]

    found = keraslite.jit(run)(x, kernel)
    with keraslite.config.set_backend("numpy"):
        # Filters of zeros change no result, and take the plain path.
        wider = np.pad(kernel, [(0, 0)] * (kernel.ndim - 1) + [(0, 160)])
        y, d_x, d_kernel = (z.numpy() for z in run(x, wider))
    for pair in zip(found, (y[..., :filters], d_x, d_kernel[..., :filters]), strict=True):
        assert_allclose(*pair, rtol=0, atol=1e-11)


@pytest.mark.parametrize("filters", [17, 40])
def test_a_shallow_convolution_with_part_of_a_vector_of_filters(filters, backend):
    x, kernel = doubles(2, 5, 6, 3), doubles(3, 3, 3, filters)
    windows = np.lib.stride_tricks.sliding_window_view(x, (3, 3), (1, 2))
    expected = np.einsum("nhwcij,ijcf->nhwf", windows, kernel)
    assert_allclose(keraslite.jit(ops.conv)(x, kernel), expected, rtol=0, atol=1e-12)


@pytest.mark.parametrize("kind", [layers.LSTM, layers.GRU, layers.SimpleRNN])
def test_a_wide_recurrent_loop_has_the_derivatives_of_an_unrolled_one(kind, backend):
    keraslite.config.set_floatx("float64")
    x, results = doubles(8, 3, 2), []
    for unroll in (False, True):
        keraslite.utils.set_random_seed(0)
        layer = kind(16, return_sequences=True, unroll=unroll, bias_initializer="normal")
        layer.build(x.shape)

        def penalty(x, layer=layer):
            return ops.sum(ops.grad(lambda x: ops.sum(ops.sin(layer(x))))(x) ** 2)

        def derivatives(x, layer=layer, penalty=penalty):
            first = keraslite.value_and_grad(lambda: ops.sum(layer(x) ** 2), layer.weights)()
            return first, ops.grad(penalty)(x)

        results.append(tree.flatten(keraslite.jit(derivatives)(x)))
    for pair in zip(*results, strict=True):
        assert_allclose(*pair, rtol=1e-10, atol=1e-10)


@pytest.mark.parametrize(
    ("bias", "data_format", "is_early"),
    [
        ((3,), "channels_last", True),
        ((1, 1, 1, 3), "channels_last", True),
        ((6, 3), "channels_last", False),
        ((3,), "channels_first", False),
    ],
)
def test_pooling_comes_before_a_bias_only_of_channels(
    bias, data_format, is_early, backend, monkeypatch
):
    x, b = doubles(2, 5, 6, 3).round(), doubles(*bias).round() + 0.5

    def pooled(x, b):
        return ops.max_pool(ops.relu(ops.add(x, b)), 2, padding="same", data_format=data_format)

    def run(x, b):
        weights = doubles(*(y := pooled(x, b)).shape)
        return ops.grad(lambda x, b: ops.sum(pooled(x, b) * weights), (0, 1))(x, b), y

    expected, sizes, add = tree.flatten(run(x, b)), [], selection.active().add
    monkeypatch.setattr(
        selection.active(), "add", lambda *xs: sizes.append(xs[0].shape) or add(*xs), raising=False
    )
    found = tree.flatten(keraslite.jit(run)(x, b))
    assert_array_equal(found[-1], expected[-1])
    for pair in zip(found, expected, strict=True):
        assert_allclose(*pair, rtol=0, atol=1e-12)
    assert (expected[-1].shape in sizes) == is_early


@pytest.mark.parametrize(
    ("space", "padding", "strides", "dilation", "pool", "computed"),
    [
        ((28, 28), "valid", 1, 1, (2, 2), [(24, 24), (10, 10)]),
        ((14, 15), "same", 1, 1, (2, 2), [(14, 15), (6, 6)]),
        ((41, 50), "same", 2, 1, (3, 3), [(21, 25), (3, 3)]),
        ((33, 30), "valid", 1, 2, (3, 2), [(27, 23), (9, 7)]),
        ((20,), "valid", 1, 1, (2, 2), [(16,), (6,)]),
        ((100, 100), "valid", 1, 1, (2, 2), [(98, 98), (47, 47)]),
    ],
)
def test_a_convolution_skips_the_border_that_no_pool_reads(
    space, padding, strides, dilation, pool, computed, backend, monkeypatch
):
    window = (3,) * len(space)
    operands = doubles(2, *space, 2), doubles(*window, 2, 3), doubles(3), doubles(*window, 3, 2)

    def pooled(x, first, bias, second):
        x = ops.conv(x, first, strides, padding, dilation_rate=dilation)
        x = ops.max_pool(ops.relu(x + bias), *pool)
        x = ops.conv(x, second, strides, padding, dilation_rate=dilation)
        return ops.max_pool(x, *pool), x

    def run(*operands):
        def total(*operands):  # It also reads all of the last convolution.
            return sum(ops.sum(y * doubles(*y.shape)) for y in pooled(*operands))

        return ops.grad(total, (0, 1, 2, 3))(*operands), pooled(*operands)

    expected, sizes, conv = tree.flatten(run(*operands)), [], selection.active().conv

    def noting(*args, **settings):
        sizes.append((y := conv(*args, **settings)).shape[1:-1])
        return y

    for pair in zip(tree.flatten(keraslite.jit(run)(*operands)), expected, strict=True):
        assert_allclose(*pair, rtol=1e-10, atol=1e-10)
    monkeypatch.setattr(selection.active(), "conv", noting, raising=False)
    keraslite.jit(lambda *operands: pooled(*operands)[0])(*operands)
    assert set(computed) <= set(sizes)


@pytest.mark.parametrize("width", [32, 48, 64, 70])
def test_sums_of_many_rows_and_their_gradients(width, backend):
    x, weights = floats(4, 4096, width).round(), floats(4, 4096).round()
    assert_array_equal(keraslite.jit(lambda x: ops.sum(x * x, -1))(x), (x * x).sum(-1))
    slopes = keraslite.jit(ops.grad(lambda x: ops.sum(ops.sum(x * x, -1) * weights)))(x)
    assert_array_equal(slopes, 2 * x * weights[..., None])


def test_huge_values_that_the_loss_masks_out_leave_the_gradients_alone(backend):
    """Fast algorithms such as Winograd's would spread their rounding over the neighbours."""
    x, kernel, g = floats(16, 16, 16, 128), floats(3, 3, 128, 128), floats(16, 16, 16, 128)
    g[:, :, 5:] = 0
    filled = np.where(np.arange(16)[:, None] < 6, x, np.float32(-1e9))
    slopes = keraslite.jit(
        ops.grad(lambda x, kernel: ops.sum(ops.conv(x, kernel, padding="same") * g), (0, 1))
    )
    (of_x, of_kernel), (_, expected) = slopes(filled, kernel), slopes(x, kernel)
    assert_array_equal(of_kernel, expected)
    assert_array_equal(of_x[:, :, 6:], 0)
