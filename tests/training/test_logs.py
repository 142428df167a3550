"""The logs are true, whatever callbacks and custom methods do."""

import threading

import numpy as np
import pytest
from numpy.testing import assert_allclose

import keraslite as keras
from keraslite import layers, losses, metrics, ops
from tests.training.support import classifier, data, fit, regressor

X, Y = data()


@pytest.mark.parametrize("hook", ["on_epoch_begin", "on_train_batch_end", "on_test_batch_end"])
@pytest.mark.parametrize("method", ["evaluate", "test_on_batch", "evaluate in a thread"])
def test_evaluating_in_a_callback_changes_no_log(hook, method):
    def history(meddles):
        model, seen = classifier(), []

        def meddle(*_):
            run = model.test_on_batch if method == "test_on_batch" else model.evaluate
            options = {} if method == "test_on_batch" else {"verbose": 0}
            if method.endswith("thread") and hook != "on_test_batch_end":
                thread = threading.Thread(target=lambda: seen.append(run(X, 2 - Y, **options)))
                thread.start()
                thread.join()
            else:
                seen.append(run(X, 2 - Y, **options))

        callback = keras.callbacks.LambdaCallback(**{hook: meddle if meddles else lambda *_: None})
        logs = fit(model, X, Y, 8, epochs=2, validation_data=(X, Y), callbacks=[callback])
        assert bool(seen) == meddles
        return logs

    assert history(True) == history(False)


def test_evaluating_a_part_of_the_model_leaves_its_shared_metric():
    class Counter(layers.Layer):
        def __init__(self):
            super().__init__()
            self.rows = metrics.Sum(name="rows")

        def call(self, x):
            self.rows.update_state(len(x))
            return x

    counter = Counter()
    whole, part = (keras.Sequential([counter, layers.Dense(1)]) for _ in range(2))
    whole.compile("sgd", "mse")
    part.compile("sgd", "mse")
    peek = keras.callbacks.LambdaCallback(
        on_train_batch_end=lambda *_: part.evaluate(X[:3], X[:3, 0], verbose=0)
    )
    assert fit(whole, X, X[:, 0], 8, callbacks=[peek])["rows"] == [len(X)]


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (lambda loss, extra: 0.1 * loss, lambda loss, extra: 0.1 * loss),
        (lambda loss, extra: loss / 4 - 1, lambda loss, extra: loss / 4 - 1),
        (lambda loss, extra: extra + loss * 3, lambda loss, extra: extra + 3 * loss),
        (lambda loss, extra: ops.square(loss), lambda loss, extra: (4**2 + 1**2) / 2),
    ],
)
def test_a_masked_loss_is_logged_through_the_users_arithmetic(change, expected, backend):
    class Model(keras.Sequential):
        def compute_loss(self, x=None, y=None, y_pred=None, sample_weight=None, training=True):
            return change(super().compute_loss(x, y, y_pred, sample_weight), ops.mean(y))

    x, y = np.ones((8, 10), "int32"), np.ones((8, 10, 1), "float32")
    x[:4, 1:], y[:4] = 0, 2
    model = Model([layers.Embedding(5, 1, "zeros", mask_zero=True)])
    model.compile("sgd", "mse")
    over_all_steps = (4 * 4 + 40 * 1) / 44
    assert_allclose(model.evaluate(x, y, 4, 0), expected(over_all_steps, 1.5), rtol=1e-6)


LOGITS = np.array([[3.0, 0.2, -2], [-2, 2, 3], [1, 2, -1]], "float32")
SEVERAL, ONE = np.array([[1, 1, 0], [0, 1, 1], [1, 0, 0]]), np.eye(3)[[0, 2, 0]]


@pytest.mark.parametrize(
    ("activation", "loss", "labels", "expected"),
    [
        ("sigmoid", "binary_crossentropy", SEVERAL, 8 / 9),
        ("sigmoid", losses.BinaryFocalCrossentropy(), SEVERAL, 8 / 9),
        (None, losses.BinaryCrossentropy(from_logits=True), SEVERAL, 8 / 9),
        ("sigmoid", lambda y, p: ops.mean(ops.abs(y - p), -1), SEVERAL, 8 / 9),
        ("sigmoid", "mse", ONE, 2 / 3),
        ("softmax", "binary_crossentropy", ONE, 2 / 3),
        ("sigmoid", "categorical_crossentropy", ONE, 2 / 3),
    ],
)
def test_accuracy_follows_the_loss_and_the_labels(activation, loss, labels, expected, backend):
    model = keras.Sequential([keras.Input((3,)), layers.Activation(activation)])
    model.compile("sgd", loss, metrics=["accuracy"])
    for batch_size in (1, 3):
        assert_allclose(model.evaluate(LOGITS, labels, batch_size, 0)[1], expected, rtol=1e-6)


def test_the_crossentropy_metric_reads_logits_as_its_loss_does():
    model = keras.Sequential([keras.Input((3,)), layers.Identity()])
    model.compile("sgd", losses.CategoricalCrossentropy(from_logits=True), metrics=["ce"])
    loss, metric = model.evaluate(LOGITS, ONE, verbose=0)
    assert_allclose(metric, loss, rtol=1e-6)


def test_threads_may_evaluate_one_model():
    model = regressor()
    targets = [X[:, 0] * scale for scale in range(4)]
    expected = [model.evaluate(X, y, 4, 0) for y in targets]
    found = {}
    watcher = keras.callbacks.LambdaCallback(on_test_batch_end=lambda *_: None)

    def run(index):
        found[index] = model.evaluate(X, targets[index], 4, 0, callbacks=[watcher])

    threads = [threading.Thread(target=run, args=(index,)) for index in range(4)]
    for action in (threading.Thread.start, threading.Thread.join):
        list(map(action, threads))
    assert_allclose([found[index] for index in range(4)], expected, rtol=1e-6)
