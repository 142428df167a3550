"""NaN at a masked step, on its way through layers that have weights and ignore masks."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import keraslite as keras
from keraslite import layers, ops
from tests.layer_table import floats

MASK = np.arange(4) < np.array([[4], [2], [3]])


class MaskZerosAndNaN(layers.Layer):
    def call(self, x):
        return x

    def compute_mask(self, x, mask=None):
        return ops.all(ops.abs(x) > 0, -1)


@pytest.mark.filterwarnings("ignore:.*does not support masking")
@pytest.mark.parametrize(
    "make",
    [
        lambda: [layers.Dense(2, "tanh"), layers.LSTM(1)],
        lambda: [layers.PReLU(shared_axes=[1]), layers.GlobalAveragePooling1D()],
        lambda: [layers.Conv1D(2, 3), layers.GlobalMaxPooling1D()],
        lambda: [layers.EinsumDense("abc,cd->abd", (None, 2))],
        lambda: [layers.Dense(1)],
    ],
)
def test_gradients_are_those_of_zero_padding(backend, make):
    model = keras.Sequential([keras.Input((None, 2)), MaskZerosAndNaN(), *make()])

    def gradients(padding):
        x = np.where(MASK[..., None], floats(3, 4, 2), padding).astype("float32")
        return keras.value_and_grad(lambda: ops.sum(model(x)), model.trainable_weights)()[1]

    for got, expected in zip(gradients(np.nan), gradients(0.0), strict=True):
        assert np.abs(expected).max() > 0
        assert_allclose(got, expected, atol=1e-6)


def test_nan_at_a_step_that_counts_survives(backend):
    outputs = layers.Dense(1)(np.full((3, 4, 2), np.nan, "float32"), mask=MASK)
    assert_array_equal(np.isnan(outputs)[..., 0], MASK)
