"""`evaluate` and `predict` run several batches as one, only where nobody can tell."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import keraslite as keras
from keraslite import layers, losses, metrics, ops
from keraslite.backend import selection, tree
from keraslite.backend.contract import InferenceLimits
from keraslite.training import dispatch
from keraslite.training.data.sources import ArraySource
from keraslite_numpy import workers
from tests.training.support import classifier, data, regressor, two_headed

X, Y = data(75)


@pytest.fixture
def merges(monkeypatch):
    counts, merged = [], ArraySource.merged
    monkeypatch.setattr(
        ArraySource, "merged", lambda *args: counts.append(args[1]) or merged(*args)
    )
    return counts


def batch_by_batch(model, *arrays, **options):
    watcher = keras.callbacks.LambdaCallback(on_test_batch_end=lambda *_: None)
    return model.evaluate(*arrays, 8, 0, callbacks=[watcher], **options)


def masked():
    stack = [layers.Masking(), layers.Dense(1, kernel_regularizer="l2")]
    model = keras.Sequential([keras.Input((4, 1)), *stack])
    model.compile("sgd", "mse", metrics=["mae"])
    return model, np.maximum(X, 0)[..., None], X[..., None]


def with_two_losses():
    model = two_headed()
    model.compile("sgd", ["crossentropy", "mae"], [1, 3], weighted_metrics=[["acc"], ["mse"]])
    return model, X, [Y, X[:, 0]]


@pytest.mark.parametrize(
    "make",
    [
        lambda: (classifier(), X, Y),
        lambda: (regressor(loss=lambda a, b: (a - b) ** 4), X, X[:, 0]),
        lambda: (regressor(metrics=[metrics.RootMeanSquaredError()]), X, X[:, 0]),
        masked,
        with_two_losses,
    ],
)
@pytest.mark.parametrize("weights", [None, np.linspace(0, 2, 75)], ids=["plain", "weighted"])
def test_merged_results_equal_those_of_the_batches(make, weights, merges):
    model, x, y = make()
    expected = batch_by_batch(model, x, y, sample_weight=weights)
    assert not merges
    assert_allclose(model.evaluate(x, y, 8, 0, weights), expected, rtol=1e-6)
    assert merges


class Rooted(losses.MeanSquaredError):
    def __call__(self, *args, **kwargs):
        return ops.sqrt(super().__call__(*args, **kwargs))


class Batches(metrics.Metric):
    def __init__(self):
        super().__init__()
        self.count = self.add_weight()

    def update_state(self, y_true, y_pred, sample_weight=None):
        self.count.assign_add(1)

    def result(self):
        return self.count


def with_activity():
    model = keras.Sequential([keras.Input((4,)), layers.Dense(1, activity_regularizer="l2")])
    model.compile("sgd", "mse")
    return model


@pytest.mark.parametrize(
    "make",
    [
        lambda: regressor(loss=losses.MeanSquaredError(reduction="sum")),
        lambda: regressor(loss=Rooted()),
        lambda: regressor(loss=lambda a, b: ops.sqrt(losses.MeanSquaredError()(a, b))),
        lambda: regressor(loss=lambda a, b: (a - b) ** 2 / len(a)),
        lambda: regressor(loss=losses.Dice()),
        lambda: regressor(metrics=[lambda a, b: ops.max(a - b)]),
        lambda: regressor(metrics=[Batches()]),
        with_activity,
    ],
)
def test_what_depends_on_the_batches_sees_exactly_them(make, merges):
    model = make()
    assert model.evaluate(X, X[:, 0], 8, 0) == batch_by_batch(model, X, X[:, 0])
    assert not merges


class LessItsMeanError(layers.Layer):
    def __init__(self):
        super().__init__()
        self.error = metrics.MeanAbsoluteError()

    def call(self, x):
        self.error.update_state(ops.zeros_like(x), x)
        return x - self.error.result()


def test_a_layer_that_reads_its_running_metric_sees_each_batch(merges):
    model = keras.Sequential([keras.Input((4,)), LessItsMeanError()])
    means = [np.abs(X[: row // 8 * 8 + 8]).mean() for row in range(len(X))]
    assert_allclose(model.predict(X, 8, 0), X - np.array(means)[:, None], atol=1e-6)
    assert not merges


def test_an_edit_of_the_loss_withdraws_the_proof():
    model = regressor(loss=(loss := losses.MeanSquaredError()))
    model.evaluate(X, X[:, 0], 8, 0)
    loss.reduction = "sum"
    assert model.evaluate(X, X[:, 0], 8, 0) == batch_by_batch(model, X, X[:, 0])


def test_steps_are_counted_and_limited_as_the_user_gave_them(merges, capsys):
    model = classifier()
    outputs = model.predict(X, 8, verbose=1)
    assert merges
    assert "10/10" in capsys.readouterr().out
    assert_allclose(model.predict(X, 8, 0, steps=3), outputs[:24], rtol=1e-6)


def test_a_repeated_prediction_of_one_row_notices_changes(backend):
    model = regressor()
    first = model.predict(X[:1])
    model.layers[0].bias.assign([2.0])
    assert_allclose(model.predict(X[:1]), first + 2, rtol=1e-6)
    model.layers[0].activation = ops.negative
    assert_allclose(model.predict(X[:1]), -first - 2, rtol=1e-6)


@pytest.fixture
def counted_threads(monkeypatch):
    """Makes even tiny steps worth a thread, and collects how many each dispatch had."""
    counts, side_by_side = [], dispatch.Dispatcher._side_by_side
    monkeypatch.setattr(dispatch, "FEWEST_BYTES_A_THREAD", 1)
    monkeypatch.setattr(dispatch, "SECONDS_A_DISPATCH", 1e6)
    monkeypatch.setattr(
        dispatch.Dispatcher,
        "_side_by_side",
        lambda *args: counts.append(len(args[1])) or side_by_side(*args),
    )
    return counts


@pytest.fixture
def thread_counts(backend, counted_threads, monkeypatch):
    monkeypatch.setattr(selection.active(), "inference_limits", lambda _: InferenceLimits(3, 8))
    return counted_threads


@pytest.mark.parametrize("make", [masked, with_two_losses])
def test_threads_give_the_results_of_one(make, thread_counts):
    model, x, y = make()
    model.fit(x, y, 8, verbose=0)
    expected = batch_by_batch(model, x, y)
    assert not thread_counts
    assert_allclose(model.evaluate(x, y, 8, 0), expected, rtol=1e-6)
    outputs = tree.flatten(model.predict(x, 8, 0))
    for pair in zip(outputs, tree.flatten(model(x)), strict=True):
        assert_allclose(*pair, atol=1e-6)
    assert thread_counts == [3, 3]


def test_numpy_runs_recurrent_steps_in_two_threads(counted_threads, monkeypatch):
    counts, limits = counted_threads, selection.active().inference_limits
    monkeypatch.setattr(workers, "cores", lambda: 2)
    monkeypatch.setattr(
        selection.active(), "inference_limits", lambda scan: limits(scan)._replace(merged_rows=8)
    )
    classifier().predict(X, 8, 0)
    assert not counts
    model = keras.Sequential([keras.Input((4, 1)), layers.GRU(3)])
    assert_allclose(model.predict(X[..., None], 8, 0), model(X[..., None]), atol=1e-6)
    assert counts == [2]


def test_large_steps_do_not_multiply_their_memory(thread_counts, monkeypatch):
    monkeypatch.setattr(dispatch, "MOST_BYTES_A_THREADED_STEP", 16)
    classifier().predict(X, 8, 0)
    assert not thread_counts


def test_a_bad_label_in_any_thread_is_named(thread_counts):
    labels = Y.copy()
    labels[70] = 9
    with pytest.raises(ValueError, match="label 9"):
        classifier().evaluate(X, labels, 8, 0)
    assert thread_counts
