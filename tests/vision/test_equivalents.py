"""Each cheaper form of an op gives the values and gradients of the plain one."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import keraslite
from keraslite import ops


def floats(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype("float32")


def assert_same_as_in_jax(ours, theirs, *operands):
    def results(function, jit, grad, sin):
        slopes = grad(lambda *xs: sin(function(*xs)).sum(), tuple(range(len(operands))))
        return jit(lambda *xs: (function(*xs), *slopes(*xs)))(*operands)

    with jax.default_matmul_precision("highest"):
        expected = results(theirs, jax.jit, jax.grad, jax.numpy.sin)
    for got, wanted in zip(results(ours, keraslite.jit, ops.grad, ops.sin), expected, strict=True):
        assert_allclose(got, wanted, rtol=1e-4, atol=1e-4 * np.abs(wanted).max())


CONVOLUTIONS = {
    "one place": ((3, 1, 1, 8), (3, 3, 8, 4), 1, "same", 1),
    "idle first taps": ((3, 2, 1, 8), (5, 4, 8, 4), 2, "same", 1),
    "idle last taps": ((3, 2, 3, 8), (3, 7, 8, 4), (2, 3), "same", 1),
    "dilated past the map": ((2, 4, 7, 4), (3, 3, 4, 3), 1, "same", 5),
    "no tap on the map": ((2, 1, 6, 4), (2, 3, 4, 3), 1, "same", (4, 1)),
    "depthwise on a small map": ((2, 2, 2, 5), (7, 7, 1, 5), 1, "same", 1),
    "window over the map": ((40, 2, 2, 8), (3, 3, 8, 6), 1, "same", 1),
    "few rows": ((2, 4, 4, 8), (3, 3, 8, 12), 2, "same", 1),
    "whole lines": ((2, 9, 6, 2), (3, 6, 2, 4), (2, 3), "valid", 1),
    "whole columns": ((2, 5, 6, 2), (5, 2, 2, 4), 1, "valid", 1),
    "whole maps": ((2, 3, 4, 2), (3, 4, 2, 5), 1, "valid", 1),
    "whole lines in groups": ((2, 5, 3, 4), (2, 3, 2, 6), 1, "valid", 1),
    "multiplier": ((2, 5, 4, 3), (3, 2, 1, 9), (2, 1), "same", 1),
    "volume": ((2, 5, 4, 6, 3), (3, 2, 3, 3, 4), (2, 1, 2), "same", 1),
    "narrowing volume": ((2, 5, 4, 3, 6), (3, 2, 2, 6, 2), 1, "same", (2, 1, 1)),
    "dilated volume in groups": ((2, 7, 4, 4, 4), (3, 1, 2, 2, 6), 1, "valid", (2, 1, 2)),
}


@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_a_convolution_is_xlas(backend, name):
    shape, kernel, strides, padding, dilation = CONVOLUTIONS[name]
    axes = "DHW"[5 - len(shape) :]
    steps, rates = (np.broadcast_to(x, len(axes)).tolist() for x in (strides, dilation))
    layout = f"N{axes}C", f"{axes}IO", f"N{axes}C"
    arguments = steps, padding.upper(), None, rates, layout, shape[-1] // kernel[-2]
    assert_same_as_in_jax(
        lambda x, w: ops.conv(x, w, strides, padding, dilation_rate=dilation),
        lambda x, w: jax.lax.conv_general_dilated(x, w, *arguments),
        floats(*shape),
        floats(*kernel) / 4,
    )


@pytest.mark.parametrize(
    ("space", "window", "strides", "padding"),
    [
        ((9, 10), (4, 5), (4, 5), "valid"),
        ((7, 7), (5, 5), (1, 1), "same"),
        ((5, 4, 9), (3, 1, 6), (1, 2, 2), "same"),
    ],
)
def test_of_tied_maxima_in_a_large_window_the_first_takes_the_gradient(
    backend, space, window, strides, padding
):
    arguments = -np.inf, jax.lax.max, (1, *window, 1), (1, *strides, 1), padding.upper()
    assert_same_as_in_jax(
        lambda x: ops.max_pool(x, window, strides, padding),
        lambda x: jax.lax.reduce_window(x, *arguments),
        floats(2, *space, 3).round(),
    )


@pytest.mark.parametrize(("length", "k"), [(16, 1), (97, 3), (5003, 7)])
@pytest.mark.parametrize("kind", ["floats", "ties", "nan", "integers", "flags", "rising"])
def test_top_k_of_long_rows_is_the_start_of_a_stable_sort(backend, length, k, kind):
    x = floats(2, 3, length)
    x = {
        "floats": x,
        "ties": x.round() * (x < 0.6),
        "nan": np.where(x > 2.5, np.nan, np.where(x > 1, np.inf, x)),
        "integers": (3 * x).astype("int32"),
        "flags": x > 2,
        "rising": np.sort(x),
    }[kind]
    ranks = np.nan_to_num(x.astype("float64"), nan=200, posinf=100)
    expected = np.argsort(-ranks, kind="stable")[..., :k]
    values, indices = ops.top_k(x, k)
    assert_array_equal(indices, expected.astype("int32"), strict=True)
    assert_array_equal(values, np.take_along_axis(x, expected, -1))


def test_top_k_takes_its_count_in_any_form_of_integer(backend):
    x = floats(2, 100)
    for k in (np.int64(2), np.array(2), ops.minimum(2, 100)):
        assert_array_equal(ops.top_k(x, k)[0], np.sort(x)[:, :-3:-1])
    for k in (None, 2.0):
        with pytest.raises(TypeError, match="`k` must be an integer"):
            ops.top_k(x, k)


def test_an_op_that_is_compiled_eagerly_takes_a_setting_as_a_tensor(backend):
    x = floats(2, 3, 4)
    assert_allclose(ops.nansum(x, ops.array(1)), x.sum(1), atol=1e-6)


def test_the_gradient_of_top_k_reaches_the_values_that_it_took(backend):
    assert_same_as_in_jax(
        lambda x: ops.top_k(x, 2)[0], lambda x: jax.lax.top_k(x, 2)[0], floats(3, 70)
    )


@pytest.mark.parametrize("mode", ["edge", "reflect", "symmetric", "wrap"])
@pytest.mark.parametrize("widths", [((0, 0), (1, 3), (2, 0)), ((1, 1), (4, 0), (0, 7))])
def test_padding_within_and_past_an_axis_is_jaxs(backend, mode, widths):
    assert_same_as_in_jax(
        lambda x: ops.pad(x, widths, mode),
        lambda x: jax.numpy.pad(x, widths, mode),
        floats(2, 4, 3),
    )


@pytest.mark.parametrize("channels", [2, 16])
def test_resizing_short_and_long_rows_is_jaxs(backend, channels):
    assert_same_as_in_jax(
        lambda x: ops.image.resize(x, (7, 9)),
        lambda x: jax.image.resize(x, (2, 7, 9, channels), "bilinear"),
        floats(2, 3, 4, channels),
    )
