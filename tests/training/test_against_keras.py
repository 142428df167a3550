"""The same script in both libraries, from the same weights, gives the same history and weights."""

import numpy as np
import pytest

import keraslite
from tests.support import BACKENDS
from tests.training.support import LOSS, data, two_headed

X, Y = data(48)
WEIGHTS = np.linspace(0.5, 2, 48, dtype="float32")


def weighted_classifier(keras):
    regularized = keras.layers.Dense(5, kernel_regularizer="l2")
    stack = [regularized, keras.layers.BatchNormalization(), keras.layers.Dense(3, "softmax")]
    model = keras.Sequential([keras.Input((4,)), *stack])
    model.compile("sgd", LOSS, metrics=["accuracy"], weighted_metrics=["accuracy"])
    return model, Y, {"class_weight": {0: 2.0, 1: 0.5}, "validation_split": 1 / 3}


def several_outputs(keras):
    model = two_headed(keras)
    metrics = {"label": ["accuracy"], "amount": ["mae", keras.metrics.RootMeanSquaredError()]}
    model.compile("adam", [LOSS, "mse"], loss_weights=[1.0, 0.25], metrics=metrics)
    return model, [Y, X[:, 3:]], {"sample_weight": WEIGHTS, "steps_per_epoch": 3}


def outputs_in_a_dict(keras):
    model = two_headed(keras, as_dict=True)
    model.compile("rmsprop", {"label": LOSS, "amount": "huber"}, metrics={"amount": "mse"})
    return model, {"label": Y, "amount": X[:, 3:]}, {}


@pytest.mark.parametrize("script", [weighted_classifier, several_outputs, outputs_in_a_dict])
def test_fit_equals_keras(script):
    def run(library, start=None):
        model, y, options = script(library)
        model.set_weights(start or model.get_weights())
        start = model.get_weights()
        history = model.fit(X, y, batch_size=8, epochs=3, shuffle=False, verbose=0, **options)
        scores = model.evaluate(X, y, batch_size=8, verbose=0, return_dict=True)
        listed = model.evaluate(X, y, batch_size=8, verbose=0)
        return start, history.history, model.get_weights(), scores, listed, model.metrics_names

    start, history, weights, scores, listed, names = run(pytest.importorskip("keras"))
    for name in BACKENDS:
        with keraslite.config.set_backend(name):
            ours = run(keraslite, start)
        assert list(ours[1]) == list(history)
        for key, values in history.items():
            np.testing.assert_allclose(ours[1][key], values, rtol=1e-5, err_msg=key)
        for actual, expected in zip(ours[2], weights, strict=True):
            np.testing.assert_allclose(actual, expected, atol=1e-5)
        assert ours[3] == pytest.approx(scores, rel=1e-5) and ours[5] == names
        if len(listed) == len(scores):  # Keras lists a metric twice if it is also weighted.
            assert ours[4] == pytest.approx(listed, rel=1e-5)
