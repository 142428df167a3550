"""The callbacks that stop training or set the learning rate."""

from types import SimpleNamespace

import keras
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import keraslite
from keraslite import callbacks
from tests.support import examples

VALUES = st.lists(st.integers(0, 8).map(lambda n: n / 4), min_size=3, max_size=12)
SHARED = {
    "mode": st.sampled_from(["auto", "min", "max"]),
    "patience": st.integers(0, 3),
    "min_delta": st.sampled_from([0, 0.25, -0.5]),
}


def run(callback, values, k=keraslite):
    """The learning rates logged for a run with these values, and the epoch of its weights."""
    model = SimpleNamespace(stop_training=False, optimizer=k.optimizers.SGD(1.0), weights=None)
    model.get_weights = lambda: model.weights
    model.set_weights = lambda weights: setattr(model, "weights", weights)
    callback.set_model(model)
    callback.on_train_begin()
    rates = []
    for epoch, value in enumerate(values):
        callback.on_epoch_begin(epoch)
        model.weights = epoch
        callback.on_epoch_end(epoch, logs := {"val_loss": value})
        rates.append(logs.get("learning_rate"))
        if model.stop_training:
            break
    callback.on_train_end()
    return rates, model.weights


@examples(60)
@given(
    VALUES,
    st.fixed_dictionaries(
        SHARED
        | {
            "baseline": st.sampled_from([None, 1.0]),
            "restore_best_weights": st.booleans(),
            "start_from_epoch": st.integers(0, 2),
        }
    ),
)
def test_early_stopping_stops_where_keras_does(values, options):
    ours, theirs = (
        run(k.callbacks.EarlyStopping(**options), values, k) for k in (keraslite, keras)
    )
    assert ours == theirs


@examples(60)
@given(
    VALUES,
    st.fixed_dictionaries(
        SHARED | {"cooldown": st.integers(0, 2), "min_lr": st.sampled_from([0.0, 0.05])}
    ),
)
def test_the_rate_falls_where_it_does_in_keras(values, options):
    ours, theirs = (
        run(k.callbacks.ReduceLROnPlateau(factor=0.3, **options), values, k)
        for k in (keraslite, keras)
    )
    assert ours == theirs


def test_nan_is_never_the_best_value():
    stopping = callbacks.EarlyStopping(patience=2, restore_best_weights=True)
    assert run(stopping, [np.nan, 2.0, 1.0, np.nan, 3.0, 0.0]) == ([None] * 5, 2)


@pytest.mark.parametrize(
    ("monitor", "higher"), [("val_auc", True), ("mae", False), ("loss", False)]
)
def test_the_metric_says_which_way_is_better(monitor, higher):
    model = keraslite.Sequential([keraslite.layers.Dense(1, "sigmoid")])
    model.compile("sgd", "mse", metrics=[keraslite.metrics.AUC(name="auc"), "mae"])
    stopping, x = callbacks.EarlyStopping(monitor), np.eye(2)[:, :1]
    model.fit(x, x, validation_data=(x, x), callbacks=[stopping], verbose=0)
    assert stopping._is_improvement(2.0, 1.0) == higher


def test_a_monitor_that_is_absent_or_has_no_direction_is_reported():
    with pytest.warns(UserWarning, match=r"'val_los', which is not available.*\['val_loss'\]"):
        run(callbacks.EarlyStopping("val_los"), [1.0])
    with pytest.raises(ValueError, match="mode='max'"):
        callbacks.EarlyStopping("score").on_epoch_end(0, {"score": 1.0})
    with pytest.raises(ValueError, match="one number"):
        callbacks.EarlyStopping("f1", mode="max").on_epoch_end(0, {"f1": np.ones(3)})


@pytest.mark.parametrize(
    "options", [{"mode": "best"}, {"factor": 1.0}, {"patience": -1}, {"eps": 1}]
)
def test_bad_arguments_are_named(options):
    with pytest.raises((ValueError, NotImplementedError), match=next(iter(options))):
        callbacks.ReduceLROnPlateau(**options)


def test_a_schedule_takes_the_epoch_and_perhaps_the_rate():
    def rates(schedule):
        return run(callbacks.LearningRateScheduler(schedule), [0, 0])[0]

    assert rates(lambda epoch: epoch + 1) == [1, 2]
    assert rates(lambda epoch, rate: rate * keraslite.ops.exp(0.0) / 2) == [0.5, 0.25]
    with pytest.raises(TypeError, match="has no len"):
        rates(lambda epoch, rate: len(rate))
    for bad in (None, np.nan, -1.0, [1.0]):
        with pytest.raises(ValueError, match="must return a learning rate"):
            rates(lambda epoch, *, bad=bad: bad)


def test_terminate_on_nan_stops_with_finite_weights_or_raises():
    model = keraslite.Sequential([keraslite.Input((1,)), keraslite.layers.Dense(1)])
    model.compile(keraslite.optimizers.SGD(1e6), "mse")
    x = np.full((8, 1), 100.0)
    options = {"batch_size": 1, "epochs": 9, "verbose": 0}
    history = model.fit(x, x, callbacks=[callbacks.TerminateOnNaN()], **options)
    assert len(history.epoch) < 9 and all(np.isfinite(w).all() for w in model.get_weights())
    with pytest.raises(RuntimeError):
        model.fit(x, x, callbacks=[callbacks.TerminateOnNaN(raise_error=True)], **options)
