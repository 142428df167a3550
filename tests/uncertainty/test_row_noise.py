"""A row's samples are its own, whatever the batch."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import keraslite as keras
from keraslite import layers, ops
from keraslite.uncertainty.sampling import SampleStep
from tests.layer_table import floats

X = floats(11, 4, 3)


class Custom(layers.Layer):
    """Draws with the rows on a later axis, with no rows, and with rows folded into an axis."""

    def call(self, x):
        by_step = keras.random.uniform((4, len(x), 3))
        x = x * ops.transpose(by_step, (1, 0, 2)) * keras.random.uniform((4, 3))
        return ops.reshape(keras.random.dropout(ops.reshape(x, (-1, 3)), 0.5), x.shape)


NOISY = {
    "dropout": lambda x: layers.SpatialDropout1D(0.3)(layers.Dropout(0.3)(x)),
    "gaussian": lambda x: layers.GaussianNoise(1.0)(layers.GaussianDropout(0.3)(x)),
    "others": lambda x: layers.StochasticDepth(0.3)(layers.AlphaDropout(0.3)(x)),
    "block": lambda x: layers.DropBlock2D(0.3, 2)(x[..., None]),
    "recurrent": lambda x: layers.GRU(2, dropout=0.3, recurrent_dropout=0.3)(x),
    "attention": lambda x: layers.MultiHeadAttention(2, 2, dropout=0.3)(x, x),
    "custom": lambda x: Custom()(x),
}


@pytest.mark.parametrize("name", NOISY)
def test_seeded_samples_do_not_depend_on_the_batch_size(name):
    inputs = keras.Input((4, 3))
    model = keras.Model(inputs, NOISY[name](inputs))
    expected = model.predict_samples(X, 3, seed=1)
    assert expected.std(0).any()
    for batch_size in (1, 4):
        actual = model.predict_samples(X, 3, batch_size, verbose=0, seed=1)
        assert_allclose(actual, expected, atol=1e-5)
    model.run_eagerly = True
    streamed = model.predict_samples(iter([X[:3], X[3:]]), 3, verbose=0, seed=1)
    assert_allclose(streamed, expected, atol=1e-5)


def test_a_first_call_that_builds_the_model_gives_each_row_its_noise_too():
    model = keras.Sequential([layers.Dense(4), layers.Dropout(0.5)])
    first = model.predict_samples(X, 3, seed=1)
    assert_allclose(model.predict_samples(X, 3, 4, verbose=0, seed=1), first, atol=1e-5)


def test_padding_leaves_the_noise_of_a_sequence_alone():
    model = keras.Sequential([keras.Input((None, 3)), layers.Dropout(0.5)])
    short, long = (model.predict_samples(x, 3, seed=1) for x in (X[:, :2], X))
    assert_allclose(short, long[:, :, :2])


def test_rows_are_dropped_independently():
    model = keras.Sequential([layers.Dropout(0.3)])
    kept = model.predict_samples(np.ones((256, 4000)), 1, seed=0)[0] > 0
    assert kept.mean() == pytest.approx(0.7, abs=0.002)
    correlations = np.corrcoef(kept)[np.triu_indices(256, 1)] * np.sqrt(4000)
    assert correlations.std() == pytest.approx(1, abs=0.05) and abs(correlations).max() < 5
    assert kept.sum(0).var() == pytest.approx(256 * 0.21, rel=0.2)


def test_request_sizes_share_a_few_compilations(backend):
    model = keras.Sequential([keras.Input((3,)), layers.Dropout(0.5), layers.Dense(1)])
    model.compile(loss="mse")
    x, dispatcher = floats(16, 3), model._keras_engine.dispatcher("sample", SampleStep)
    model.calibrate(x, x[:, 0], samples=2)
    counts, results = [], []
    for size in range(16, 8, -1):
        samples = model.predict_samples(x[:size], 2, seed=0)
        summary = model.predict_uncertainty(x[:size], 2, seed=0)
        results.append([*samples[:, :9], summary.std[:9], model.predict_interval(x[:size])[0][:9]])
        counts.append(dispatcher.compilations)
    assert counts[-1] == counts[0]
    assert_allclose(results, [results[0]] * 8, atol=1e-6)


def test_a_model_that_mixes_rows_is_never_padded():
    model = keras.Sequential([layers.Lambda(lambda x: x - ops.mean(x, 0)), layers.Dropout(0.5)])
    x = floats(5, 3)
    assert_allclose(abs(model.predict_samples(x, 30, seed=0)).max(0), 2 * abs(x - x.mean(0)), 1e-4)


def test_noise_that_has_no_rows_still_differs_between_batches():
    def noisy(x):
        return x + ops.sum(keras.random.uniform((len(x), len(x))), 1, keepdims=True)

    samples = keras.Sequential([layers.Lambda(noisy)]).predict_samples(np.ones((8, 1)), 2, 4, 0)
    assert len(np.unique(samples)) == 16
