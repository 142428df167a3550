"""Many equal terms all round the same way, which random ones do not show."""

import numpy as np
import pytest

from keraslite import layers, ops
from tests.parity.running import compiled, eagerly

WAYS = pytest.mark.parametrize("run", [eagerly, compiled])


def mostly_equal(*shape):
    return np.where(np.random.default_rng(0).random(shape) < 0.9, 0.9, 0.1).astype("float32")


SUMS = pytest.mark.parametrize(
    ("shape", "axes"),
    [
        ((8, 160, 160, 3), (0, 1, 2)),
        ((200_003, 4), 0),
        ((1027, 5), 0),
        ((2, 300, 301, 3), (1, 2)),
        ((2, 3, 50_001, 2), (0, 2)),
        ((3, 100_000), 1),
        ((3, 100_000, 1), 1),
        ((600_000,), None),
    ],
)


@WAYS
@SUMS
def test_a_sum_is_right_to_rounding(backend, run, shape, axes):
    x = mostly_equal(*shape)
    np.testing.assert_allclose(run(lambda x: ops.sum(x, axes), x), x.sum(axes, "float64"), 1e-5)


@WAYS
@SUMS
def test_so_is_that_of_a_transposed_view_on_numpy(run, shape, axes):
    x = mostly_equal(*shape)
    actual = run(lambda x: ops.sum(ops.transpose(x), axes), np.ascontiguousarray(x.T))
    np.testing.assert_allclose(actual, x.sum(axes, "float64"), 1e-5)


@WAYS
@pytest.mark.parametrize("shape", [(300_000,), (50_000, 3), (5000, 300)])
def test_a_running_total_is_right_to_rounding(backend, run, shape):
    x = mostly_equal(*shape)
    np.testing.assert_allclose(run(lambda x: ops.cumsum(x, 0), x), x.cumsum(0, "float64"), 1e-5)


def test_batch_normalization_centres_white_images(backend):
    x, layer = 255 * mostly_equal(8, 224, 224, 3), layers.BatchNormalization(momentum=0.0)
    layer(x, training=True)
    np.testing.assert_allclose(layer.moving_mean, x.mean((0, 1, 2), "float64"), 1e-5)
    np.testing.assert_allclose(layer.moving_variance, x.var((0, 1, 2), "float64"), 1e-4)
