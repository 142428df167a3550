"""Many runs side by side take a path of their own through `cumsum` and `cumprod`."""

import numpy as np
import pytest

import keraslite
from keraslite import ops
from tests.parity.running import compiled, eagerly

SHAPE = (6, 40, 300)
AXES = pytest.mark.parametrize("axis", [0, 1, 2])
WAYS = pytest.mark.parametrize("run", [eagerly, compiled])


def near_one(seed=0):
    return np.random.default_rng(seed).uniform(0.9, 1.1, SHAPE).astype("float32")


@AXES
@WAYS
@pytest.mark.parametrize("name", ["cumsum", "cumprod"])
def test_values_match_numpy_with_nan_and_negative_zero(backend, run, name, axis):
    x = near_one()
    x[0, 0, 0], x[2, 7, 100], x[3, 9, 5] = -0.0, np.nan, np.inf
    actual = np.asarray(run(lambda x: getattr(ops, name)(x, axis), x))
    expected = getattr(np, name)(x, axis)
    np.testing.assert_allclose(actual, expected, 1e-6)
    assert np.signbit(actual[0, 0, 0])


@AXES
@WAYS
@pytest.mark.parametrize("dtype", ["int32", "uint32", "bool"])
def test_whole_numbers_add_up_exactly(backend, run, dtype, axis):
    x = np.random.default_rng(0).integers(0, 1000 if dtype != "bool" else 2, SHAPE).astype(dtype)
    np.testing.assert_array_equal(run(lambda x: ops.cumsum(x, axis), x), np.cumsum(x, axis))


@AXES
def test_gradients_gather_all_later_weights(backend, axis):
    x, weights = near_one(), near_one(1)

    def later(terms):
        return np.flip(np.cumsum(np.flip(terms.astype("float64"), axis), axis), axis)

    def slope(function):
        return keraslite.jit(ops.grad(lambda x: ops.sum(function(x, axis) * weights)))(x)

    np.testing.assert_allclose(slope(ops.cumsum), later(weights), 1e-5)
    np.testing.assert_allclose(slope(ops.cumprod), later(np.cumprod(x, axis) * weights) / x, 1e-5)
