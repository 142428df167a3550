"""Ctrl-C ends a run also when it lands where Python cannot raise it."""

import gc
import signal
import sys
import weakref

import numpy as np
import pytest

import keraslite as keras

X = np.ones((8, 1), "float32")


def press(*_):
    signal.raise_signal(signal.SIGINT)


def in_weak_reference(action=press):
    weakref.finalize(set(), action)


def in_collector():
    gc.callbacks.append(press)
    try:
        gc.collect(0)
    finally:
        gc.callbacks.remove(press)


@pytest.fixture
def model():
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    yield model
    signal.signal(signal.SIGINT, earlier)


@pytest.mark.parametrize(
    ("land", "error"),
    [
        (in_weak_reference, KeyboardInterrupt),
        (in_collector, KeyboardInterrupt),
        (lambda: in_weak_reference(sys.exit), SystemExit),
    ],
)
def test_fit_stops_before_its_next_step_and_can_go_on(model, land, error):
    hook = sys.unraisablehook
    callback = keras.callbacks.LambdaCallback(on_train_batch_end=lambda n, _: n == 2 and land())
    with pytest.raises(error):
        model.fit(X, X, batch_size=1, callbacks=[callback], verbose=0)
    assert int(model.optimizer.iterations) == 3
    assert sys.unraisablehook is hook
    model.fit(X, X, batch_size=1, verbose=0)
    assert int(model.optimizer.iterations) == 11


def test_it_is_raised_after_the_last_step_and_while_tracing(model):
    callback = keras.callbacks.LambdaCallback(on_train_end=lambda _: in_weak_reference())
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, X, callbacks=[callback], verbose=0)
    with pytest.raises(KeyboardInterrupt):
        keras.jit(lambda x: in_weak_reference() or x)(X)


def test_other_errors_reach_the_users_hook(model, monkeypatch):
    seen = []
    monkeypatch.setattr(sys, "unraisablehook", lambda event: seen.append(event.exc_type))
    fail = keras.callbacks.LambdaCallback(on_train_begin=lambda _: in_weak_reference({}.popitem))
    model.fit(X, X, callbacks=[fail], verbose=0)
    assert seen == [KeyError]
