"""What XLA is made to compute together, and what it is kept from computing again."""

import jax
import numpy as np
import pytest

import keraslite
from keraslite import ops
from keraslite.ops.fusing import fused


@pytest.mark.parametrize("shape", [(16, 32, 32, 32), (7, 13, 61, 96), (11, 13, 4096)])
def test_a_large_sum_for_each_channel_and_its_gradient_are_numpys(shape):
    x = np.random.default_rng(0).random(shape, "float32")
    axes, weights = tuple(range(x.ndim - 1)), np.arange(shape[-1], dtype="float32")

    def squares(x):
        return ops.sum(x * x, axes)

    wanted = np.square(x, dtype="float64").sum(axes)
    np.testing.assert_allclose(keraslite.jit(squares)(x).numpy(), wanted, rtol=1e-5)
    slopes = keraslite.jit(ops.grad(lambda x: ops.sum(squares(x) * weights)))(x)
    np.testing.assert_allclose(slopes.numpy(), 2 * x * weights, rtol=1e-6)


def test_no_pass_of_a_depthwise_gradient_repeats_the_convolution():
    from keraslite_jax import convolution, options

    def loss(x, kernel):
        margins = ((2, 2), (2, 2))
        y = convolution.conv(x, kernel, strides=(1, 1), dilation=(1, 1), padding=margins, groups=16)
        return (y * y).sum()

    operands = np.ones((8, 4, 4, 16), "float32"), np.ones((5, 5, 1, 16), "float32")
    compiled = jax.jit(jax.grad(loss, (0, 1)), compiler_options=options.for_program(False, False))
    products = compiled.lower(*operands).compile().as_text().count(" multiply(")
    # One for each of 25 taps, forward and back, and one for each place of a line in 5 rows.
    assert 2 * 25 <= products < 2 * (2 * 25 + 5 * 4)


@pytest.fixture
def counted():
    """A fused function, and the list that grows whenever Python runs it."""
    runs = []

    @fused
    def halved(x):
        runs.append(x.shape)
        return x / 2

    return halved, runs


def test_a_fused_function_compiles_once_within_an_eager_metric(counted):
    halved, runs = counted

    class Half(keraslite.metrics.Mean):
        def update_state(self, values):
            super().update_state(halved(values))

    metric = Half()
    metric.update_state(ops.ones(3))
    runs.clear()
    metric.update_state(ops.full(3, 3.0))
    assert not runs
    assert float(metric.result()) == 1


def test_a_fused_function_is_plain_code_within_a_users_own_jit(counted):
    halved, runs = counted
    for _ in range(2):
        runs.clear()
        compiled = jax.jit(lambda x: 2 * halved(x))
        np.testing.assert_array_equal(compiled(np.full(3, 4, "float32")), [4, 4, 4])
        assert runs == [(3,)]


def test_a_numpy_float_keeps_all_its_digits_as_a_setting():
    scaled = fused(lambda x, factor: x * factor)
    assert float(scaled(ops.ones((), "float64"), np.float64(0.1))) == 0.1


def test_the_two_zeros_are_different_settings():
    angles = [float(ops.arctan2(ops.zeros(()), zero)) for zero in (0.0, -0.0)]
    np.testing.assert_allclose(angles, [0, np.pi])
