"""NaN at a masked step, through layers and arithmetic that drop the mask, or before it arrives."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import keraslite as keras
from keraslite import layers, ops
from keraslite.training.finiteness import NonFiniteError
from tests.layer_table import floats

pytestmark = pytest.mark.filterwarnings("ignore:.*does not support masking")

MASK = np.arange(4) < np.array([[4], [2], [3]])


class Attach(layers.Layer):
    def call(self, pair):
        return pair[0]

    def compute_mask(self, pair, mask=None):
        return pair[1]


class Residual(layers.Layer):
    def __init__(self):
        super().__init__()
        self.dense = layers.Dense(2, "tanh")

    def call(self, x):
        return x + self.dense(x)


class Gate(layers.Layer):
    def build(self, shape):
        self.kernel = self.add_weight((2, 2))

    def call(self, x):
        return x @ self.kernel


class Direction(layers.Layer):
    supports_masking = True

    def call(self, x):
        return x / ops.norm(x, axis=-1, keepdims=True)


def carried(block):
    return lambda x, mask: layers.GlobalMaxPooling1D()(block(Attach()([x, mask])))


def given_later(block):
    return lambda x, mask: layers.GlobalAveragePooling1D()(block(x), mask=mask)


def residual_and_activation(x):
    return layers.Activation("tanh")(layers.add([x, layers.Dense(2)(x)]))


NETWORKS = {
    "+ in a graph": carried(lambda x: x + layers.Dense(2)(x)),
    "+ in a layer": carried(lambda x: Residual()(x)),
    "Add, activation": carried(residual_and_activation),
    "concatenation": carried(lambda x: ops.concatenate([x, layers.Dense(2)(x)], -1)),
    "own weights": carried(lambda x: Gate()(x)),
    "made from zeros": lambda x, mask: layers.GlobalMaxPooling1D()(
        Direction()(layers.Masking()(ops.where(mask[..., None], x, 0)))
    ),
    "maximum": carried(lambda x: x),
    "later, Dense": lambda x, mask: layers.GRU(2)(layers.Dense(2, "tanh")(x), mask=mask),
    "later, residuals": given_later(lambda x: residual_and_activation(Residual()(x))),
    "later, normalization": given_later(lambda x: layers.LayerNormalization()(x)),
    "later, convolution": given_later(lambda x: layers.Conv1D(2, 2, padding="causal")(x)),
    "later, recurrence": given_later(lambda x: layers.SimpleRNN(2, return_sequences=True)(x)),
    "later, by hand": lambda x, mask: ops.sum(ops.where(mask[..., None], layers.Dense(2)(x), 0), 1),
    "later, wrapper": given_later(lambda x: layers.TimeDistributed(layers.Dense(2))(x)),
}


def compiled(name, eagerly=False):
    keras.utils.set_random_seed(0)
    x, mask = keras.Input((None, 2)), keras.Input((None,), dtype="bool")
    model = keras.Model([x, mask], layers.Dense(1)(NETWORKS[name](x, mask)))
    model.compile(keras.optimizers.SGD(0.5), "mse", run_eagerly=eagerly)
    return model


def padded(value):
    return np.where(MASK[..., None], floats(3, 4, 2), value).astype("float32")


def assert_trains_as_with_zeros(name, eagerly):
    model = compiled(name, eagerly)
    before, trained = model.get_weights(), []
    for padding in (np.nan, 0):
        model.set_weights(before)
        model.fit([padded(padding), MASK], np.ones(3), shuffle=False, verbose=0)
        trained.append(model.get_weights())
    for old, new, expected in zip(before, *trained, strict=True):
        assert np.abs(old - new).max() > 1e-4
        assert_allclose(new, expected, atol=1e-5)


@pytest.mark.parametrize("eagerly", [False, True])
@pytest.mark.parametrize("name", NETWORKS)
def test_training_is_that_of_zero_padding(name, eagerly):
    assert_trains_as_with_zeros(name, eagerly)


@pytest.mark.parametrize("name", ["+ in a layer", "later, normalization"])
def test_every_backend_trains_so(backend, name):
    assert_trains_as_with_zeros(name, eagerly=False)


def test_a_compiled_gradient_is_that_of_zero_padding(backend):
    dense, pooling = layers.Dense(1), layers.GlobalAveragePooling1D()
    dense.build((None, None, 2))

    def loss(x):
        return ops.sum(pooling(dense(x), mask=MASK))

    _, gradient = keras.jit(keras.value_and_grad(loss, dense.kernel))(padded(np.nan))
    means = padded(0).sum(1) / MASK.sum(1, keepdims=True)
    assert_allclose(gradient, means.sum(0)[:, None], atol=1e-6)


@pytest.mark.parametrize("name", ["+ in a layer", "later, Dense", "later, normalization"])
def test_nan_at_a_step_that_counts_still_stops_training(name):
    x = padded(0)
    x[1, 1, 0] = np.nan
    with pytest.raises(NonFiniteError, match="NaN at row 1"):
        compiled(name).fit([x, MASK], np.ones(3), verbose=0)


def test_padding_that_is_meant_to_be_found_or_to_lose_stays():
    lowest = layers.GlobalMaxPooling1D()(Attach()([padded(-np.inf) - 9, MASK]))
    assert_array_equal(lowest, (padded(-np.inf) - 9).max(1))
    x = Attach()([padded(np.nan), MASK])
    finder = layers.Lambda(lambda x, mask: ops.isnan(x - ops.ones(2))[..., 0])
    assert_array_equal(finder(x), ~MASK)
    assert_array_equal(layers.Masking(np.nan)(x)._keras_mask, MASK)


def test_a_layer_from_a_keras_file_predicts_nan_as_keras_does():
    pooling = layers.GlobalMaxPooling1D()
    pooling._keras_release = (3, 16)
    assert_array_equal(pooling(Attach()([padded(np.nan), MASK])), padded(np.nan).max(1))
