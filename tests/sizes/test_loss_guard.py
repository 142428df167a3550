"""Which targets a user's loss or metric gets, and which broadcasts are refused."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import keraslite as keras
from keraslite import layers, losses, metrics, ops
from tests.layer_table import floats

QUANTILES = np.array([0.1, 0.5, 0.9], "float32")


def pinball(y, p):
    return ops.mean(ops.maximum(QUANTILES * (y - p), (QUANTILES - 1) * (y - p)), -1)


def test_a_quantile_loss_learns_its_quantiles(backend):
    y = np.linspace(0, 1, 101)[:, None]
    model = keras.Sequential([keras.Input((1,)), layers.Dense(3)])
    model.compile(keras.optimizers.Adam(0.02), pinball)
    model.fit(np.zeros((101, 1)), y, 101, epochs=150, verbose=0)
    assert_allclose(model(np.zeros((1, 1)))[0], QUANTILES, atol=0.03)


@pytest.mark.parametrize(
    ("fn", "true_shape", "output_shape"),
    [
        (pinball, (5, 1), (5, 3)),
        (pinball, (5, 2, 1), (5, 2, 3)),
        (lambda y, p: ops.min(ops.abs(y - p), -1), (5, 1), (5, 3)),
        (lambda y, p: ops.square(ops.repeat(y, 3, 1) - p), (5, 1), (5, 3)),
        (lambda y, p: ops.square(y - p[:, 0]), (5,), (5, 1)),
        (lambda y, p: ops.square(y[:, 0] - p), (5, 1), (5,)),
        (lambda y, p: y[:, 1] * ops.square(y[:, 0] - p[:, 0]), (5, 2), (5, 1)),
        # These compare each sample with every other, and mean to.
        (lambda y, p: (y - ops.transpose(y)) * (p - ops.transpose(p)), (5, 1), (5, 1)),
        (lambda y, p: (y[:, None] > y) * (p[:, None] - p), (5,), (5,)),
        (lambda y, p: ops.sum(ops.square(y[:, None] - p), -1), (5, 3), (5, 3)),
        (
            lambda y, p: ops.sum(y * y, 1)[:, None] + ops.sum(p * p, 1) - y @ ops.transpose(p),
            (5, 3),
            (5, 3),
        ),
    ],
)
def test_a_function_that_can_take_its_pair_gets_it_as_given(fn, true_shape, output_shape):
    y, p = ops.array(floats(*true_shape)), ops.array(floats(*output_shape, seed=1))
    expected = np.mean(fn(y, p).numpy())
    assert_allclose(losses.LossFunctionWrapper(fn)(y, p), expected, rtol=1e-5)
    assert_allclose(metrics.MeanMetricWrapper(fn)(y, p), expected, rtol=1e-5)


@pytest.mark.parametrize(
    "fn",
    [
        lambda y, p: ops.square(y - p),
        lambda y, p: ops.square(y[:, 0] - p[:, 0]),
        lambda y, p: ops.square(ops.sum(y, -1) - ops.sum(p, -1)),
        lambda y, p: np.square(y.numpy() - p.numpy()),
    ],
)
def test_a_vector_of_targets_is_paired_with_a_column_where_that_is_needed(fn):
    y, p = floats(5), floats(5, 1)
    assert_allclose(losses.LossFunctionWrapper(fn)(y, p), np.mean((y - p[:, 0]) ** 2), rtol=1e-5)


def test_weights_reach_each_sample_of_a_function_that_reduces_the_last_axis():
    loss = losses.LossFunctionWrapper(lambda y, p: ops.mean(ops.abs(y - p), -1))
    assert float(loss(np.zeros(2), np.array([1.0, 3.0]), np.array([1.0, 0.0]))) == 0.5


@pytest.mark.parametrize(
    ("fn", "true_shape", "output_shape"),
    [
        (lambda y, p: ops.square(y - p[:, 0]), (5, 1), (5, 1)),
        (lambda y, p: ops.square(y - p[:, 0]) / len(y), (5, 1), (5, 2)),
        (lambda y, p: ops.equal(y, ops.argmax(p, -1)), (5, 1), (5, 3)),
        (lambda y, p: y[:, 1:] * ops.mean(ops.square(y[:, :1] - p), -1), (5, 2), (5, 1)),
        (lambda y, p: ops.sum(y * p, -1, keepdims=True) / ops.norm(p, axis=-1), (5, 3), (5, 3)),
        (lambda y, p: ops.square(y - p), (3,), (3, 3)),
        (pinball, (3,), (3, 3)),
    ],
)
@pytest.mark.parametrize("wrap", [losses.LossFunctionWrapper, metrics.MeanMetricWrapper])
def test_a_batch_axis_spread_against_another_is_refused(fn, true_shape, output_shape, wrap):
    with pytest.raises(ValueError, match="mix each sample with the others"):
        keras.jit(wrap(fn).__call__)(floats(*true_shape), floats(*output_shape))
