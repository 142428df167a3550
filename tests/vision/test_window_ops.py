"""Convolution and pooling as functions, beyond what the table of layers reaches."""

import jax
import keras
import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import keraslite
from keraslite import ops
from tests.layer_table import floats
from tests.support import examples


@examples(40)
@given(
    st.integers(1, 5), st.integers(1, 3), st.integers(1, 2), st.integers(1, 7), st.integers(1, 2)
)
def test_conv_transpose_is_the_adjoint_of_conv(size, stride, dilation, spare, channels):
    length = (size - 1) * dilation + spare * stride
    x, kernel = floats(2, length, channels), floats(size, channels, 3)
    options = {"strides": stride, "dilation_rate": dilation}
    y = ops.conv(x, kernel, **options)
    g = floats(*y.shape)
    back = ops.conv_transpose(g, kernel, output_padding=stride - 1, **options)
    np.testing.assert_allclose(float((y * g).sum()), float((back * x).sum()), atol=1e-4)


@pytest.mark.parametrize("padding", ["valid", "same"])
def test_conv_transpose_crops_as_keras_does(padding):
    cases = [(k, s, e) for k in (1, 2, 3, 4) for s in (1, 2, 3) for e in (None, *range(s))]
    x = floats(1, 3, 1)

    def run(library):
        return [library.conv_transpose(x, floats(k, 1, 1), s, padding, e) for k, s, e in cases]

    for case, got, wanted in zip(cases, run(ops), jax.jit(lambda: run(keras.ops))(), strict=True):
        np.testing.assert_allclose(got.numpy(), wanted, atol=1e-6, strict=True, err_msg=str(case))


@pytest.mark.parametrize("dtype", ["int8", "uint8", "float16", "bool"])
def test_max_pool_keeps_the_dtype_and_never_picks_padding(backend, dtype):
    x = np.array([-3, -5, -4]).astype(dtype).reshape(1, 3, 1)
    pooled = keraslite.jit(ops.max_pool)(x, 2, padding="same")
    np.testing.assert_array_equal(pooled.numpy(), x[:, [0, 2]], strict=True)


@pytest.mark.parametrize(("size", "strides"), [(2, 2), (3, 2), ((6, 1), (6, 1))])
def test_the_first_of_tied_maxima_takes_the_gradient(backend, size, strides):
    x = np.ones((1, 7, 5, 1), "float32")
    slopes = keraslite.jit(ops.grad(lambda x: ops.max_pool(x, size, strides).sum()))(x)
    rows, columns = ops.max_pool(x, size, strides).shape[1:3]
    steps = np.broadcast_to(strides, 2)
    expected = np.zeros_like(x)
    expected[0, : rows * steps[0] : steps[0], : columns * steps[1] : steps[1]] = 1
    np.testing.assert_array_equal(slopes.numpy(), expected)


def test_average_pool_adds_half_precision_in_float32():
    pooled = ops.average_pool(np.full((1, 4, 4, 1), 60000, "float16"), 3, 1, "same")
    np.testing.assert_array_equal(pooled.numpy(), np.full((1, 4, 4, 1), 60000, "float16"))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: ops.conv(x, floats(3, 4, 2)), "a size for each spatial axis"),
        (lambda x: ops.conv(x, floats(3, 3, 3, 2)), "4 channels"),
        (lambda x: ops.conv(x, floats(3, 3, 8, 2)), "4 channels"),
        (lambda x: ops.conv(x, floats(7, 3, 4, 2)), "does not fit an input of size"),
        (lambda x: ops.conv(x, floats(3, 3, 4, 2), strides=None), "strides"),
        (lambda x: ops.conv(x, floats(3, 3, 4, 2), padding="causal"), "padding"),
        (lambda x: ops.conv(x, floats(3, 3, 4, 2), data_format="NHWC"), "data_format"),
        (lambda x: ops.depthwise_conv(x, floats(3, 3, 2, 2)), "4 channels"),
        (lambda x: ops.conv_transpose(x, floats(3, 3, 4, 2)), "4 channels"),
        (lambda x: ops.conv_transpose(x, floats(3, 3, 2, 4), 2, output_padding=2), "less than"),
        (lambda x: ops.max_pool(x, 7), "does not fit"),
        (lambda x: ops.average_pool(x, 7), "does not fit"),
        (lambda x: ops.average_pool(x, (2, 2, 2)), "2 of them"),
        (lambda x: ops.max_pool(x, 2, strides=0), "strides"),
        (lambda x: ops.max_pool(x[0, 0], 2), "spatial"),
    ],
)
def test_bad_operands_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call(floats(1, 6, 6, 4))


def penalty_gradient(function, *operands):
    """The output, and gradients of the first and second order."""

    def slope(*operands):
        return jax.grad(lambda *xs: jax.numpy.sin(function(*xs)).sum())(*operands)

    argnums = tuple(range(len(operands)))
    second = jax.grad(lambda *xs: (slope(*xs) ** 2).sum(), argnums)
    return function(*operands), slope(*operands), *second(*operands)


@examples(40)
@example([(3, 1, 54)], "valid", 120, False)  # A line of several long rows.
@given(
    st.lists(st.tuples(*[st.integers(1, 4)] * 3), min_size=1, max_size=3),
    st.sampled_from(["valid", "same"]),
    st.sampled_from([2, 3, 256]),
    st.booleans(),
)
def test_depthwise_convolution_and_two_orders_of_gradient_are_xlas(axes, padding, depth, dilates):
    (window, steps, spare), rank = zip(*axes, strict=True), len(axes)
    strides, dilation = ((1,) * rank, steps) if dilates else (steps, (1,) * rank)
    space = [(size - 1) * rate + n for size, rate, n in zip(window, dilation, spare, strict=True)]
    operands = floats(2, *space, depth) / 4, floats(*window, depth, 1) / 4

    def ours(x, kernel):
        return ops.depthwise_conv(x, kernel, strides, padding, dilation_rate=dilation)

    def xlas(x, kernel):
        layout = [f"{a}{'DHW'[:rank]}{b}" for a, b in (("N", "C"), ("", "OI"), ("N", "C"))]
        arguments = strides, padding.upper(), None, dilation, tuple(layout), depth
        return jax.lax.conv_general_dilated(x, kernel, *arguments)

    def results(convolve, grad, sin, *operands):
        slopes = grad(lambda *xs: sin(convolve(*xs)).sum(), (0, 1))
        second = grad(lambda *xs: sum((slope**2).sum() for slope in slopes(*xs)), (0, 1))
        return convolve(*operands), *slopes(*operands), *second(*operands)

    got = keraslite.jit(lambda *xs: results(ours, ops.grad, ops.sin, *xs))(*operands)
    wanted = jax.jit(lambda *xs: results(xlas, jax.grad, jax.numpy.sin, *xs))(*operands)
    for a, b in zip(got, wanted, strict=True):
        np.testing.assert_allclose(a.numpy(), b, rtol=1e-4, atol=1e-4 * np.abs(b).max())


def conv_case(inputs, kernel, strides, dilation, padding, groups=1):
    options = {"strides": strides, "dilation": dilation, "padding": padding, "groups": groups}
    return "conv", [inputs, kernel], options, "conv"


@pytest.mark.parametrize(
    ("name", "shapes", "options", "native"),
    [
        conv_case((2, 7, 4), (2, 2, 6), (2,), (2,), ((1, 0),), groups=2),
        conv_case((1, 5, 4, 3), (2, 3, 1, 3), (2, 1), (1, 1), ((0, 1), (1, 1)), groups=3),
        conv_case((2, 8, 7, 3), (3, 2, 1, 3), (2, 1), (1, 2), ((2, 0), (0, 0)), groups=3),
        # Lines long enough to be cut in pieces, with some left over and with none.
        conv_case((2, 139, 2), (3, 1, 2), (2,), (1,), ((1, 0),), groups=2),
        conv_case((1, 3, 80, 2), (2, 2, 1, 4), (1, 1), (1, 2), ((0, 0), (1, 1)), groups=2),
        conv_case((1, 3, 4, 3, 2), (2, 2, 1, 2, 3), (1, 1, 2), (1, 2, 1), ((0, 0),) * 3),
        conv_case((2, 9, 8, 6), (3, 2, 6, 3), (3, 2), (1, 1), ((1, 2), (3, 0))),
        conv_case((2, 9, 12), (3, 12, 2), (1,), (2,), ((2, 2),)),
        conv_case((3, 8, 9, 1), (3, 3, 1, 4), (2, 1), (1, 1), ((1, 1), (0, 1))),
        conv_case((2, 7, 6, 8), (3, 2, 8, 3), (1, 2), (2, 1), ((1, 2), (0, 1))),
        conv_case((2, 7, 6, 4), (3, 3, 4, 9), (1, 1), (1, 1), ((1, 1), (1, 1))),
        conv_case((2, 5, 4, 6), (1, 1, 6, 3), (2, 1), (1, 1), ((0, 0), (1, 0))),
        (
            "conv_transpose",
            [(2, 2, 3, 3), (3, 2, 2, 3)],
            {"space": (6, 4), "strides": (2, 1), "dilation": (1, 1), "groups": 1},
            "conv",
        ),
        ("max_pool", [(2, 5, 7, 2)], {"window": (2, 3), "strides": (2, 3)}, "reduce_window"),
        ("max_pool", [(2, 8, 9, 2)], {"window": (3, 5), "strides": (2, 2)}, "reduce_window"),
        ("max_pool", [(2, 9, 7, 2)], {"window": (2, 3), "strides": (4, 1)}, "reduce_window"),
        ("max_pool", [(2, 6, 2)], {"window": (3,), "strides": (1,)}, "reduce_window"),
    ],
)
def test_native_kernels_agree_with_the_cpu_ones(monkeypatch, name, shapes, options, native):
    from keraslite_jax import convolution, pooling, products

    # Rounded, so that maxima tie.
    operands = [floats(*shape).round() / 2 for shape in shapes]
    results, programs = [], []
    for is_native in (False, True):
        monkeypatch.setattr(products, "on_cpu", lambda value=is_native: not value)

        def function(*xs):
            return getattr(pooling if name == "max_pool" else convolution, name)(*xs, **options)

        programs.append(str(jax.make_jaxpr(function)(*operands)))
        results.append(jax.jit(lambda *xs, f=function: penalty_gradient(f, *xs))(*operands))
    assert f"{native}_" in programs[1] and programs[0] != programs[1]
    for composed, direct in zip(*results, strict=True):
        np.testing.assert_allclose(composed, direct, rtol=1e-4, atol=1e-4)
