import gc
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import keraslite as keras
from keraslite import layers, ops
from keraslite.training.dispatch import Dispatcher
from tests.support import footprint
from tests.training.support import classifier, data, two_headed

X = data(300)[0]


class Applying(keras.Model):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def call(self, inputs):
        return self.function(inputs)


@pytest.mark.parametrize("batch_size", [None, 7, 500])
def test_outputs_are_joined_in_their_structure(batch_size, backend):
    model = two_headed(as_dict=True)
    with keras.config.set_backend("numpy"):
        expected = model(X)
    outputs = model.predict(X, batch_size, verbose=0)
    assert list(outputs) == ["label", "amount"]
    for name, values in outputs.items():
        assert type(values) is np.ndarray and values.flags.writeable
        np.testing.assert_allclose(values, np.asarray(expected[name]), atol=1e-6)


def test_ten_thousand_calls_from_several_threads(backend):
    model = classifier()
    kernel, bias, last_kernel, last_bias = model.get_weights()
    expected = np.exp(np.maximum(X @ kernel + bias, 0) @ last_kernel + last_bias)
    expected /= expected.sum(1, keepdims=True)

    def serve(seed):
        for start, size in np.random.default_rng(seed).integers((0, 1), (200, 65), (1250, 2)):
            outputs = model.predict(X[start : start + size], verbose=0)
            assert np.abs(outputs - expected[start : start + size]).max() < 1e-6

    def live_objects(seeds):
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(serve, seeds))
        gc.collect()
        return sys.getallocatedblocks()

    warm = live_objects(range(4))
    assert live_objects(range(4, 8)) - warm < 2500
    assert model._keras_engine.dispatcher("predict").compilations <= 8


MIXING = {
    "mean": lambda x: x - ops.mean(x, 0),
    "softmax": lambda x: ops.softmax(x, axis=0),
    "size": lambda x: x / len(x),
    "position": lambda x: x + ops.arange(len(x))[:, None],
    "flip": lambda x: ops.flip(x, 0),
    "roll": lambda x: ops.roll(x, 1, 0),
    "cumsum": lambda x: ops.cumsum(x, 0),
    "last row": lambda x: x * x[-1],
    "pairs": lambda x: x @ x.T @ x,
    "reshape": lambda x: ops.reshape(x.T, x.shape),
    "scan": lambda x: ops.scan(lambda total, row: (total + row, total), ops.zeros(4), x)[1],
    "noise": lambda x: (x.T + keras.random.normal(x.T.shape, seed=1)).T,
    "repeated": lambda x: ops.repeat(x, 2, 0),
    "tiled": lambda x: ops.sum(ops.reshape(ops.tile(x, (2, 1)), (-1, 2, 4)), 1),
    "gather": lambda x: ops.take(x, ops.cast(x[:, 0] > 0, "int32") - 1, axis=0),
}


@pytest.mark.parametrize("name", MIXING)
def test_a_model_that_mixes_rows_sees_exactly_its_batches(name):
    function = MIXING[name]
    assert footprint(function, X[:3]) is None
    expected = np.concatenate([function(ops.array(part)) for part in (X[:32], X[32:64], X[64:69])])
    np.testing.assert_allclose(Applying(function).predict(X[:69], verbose=0), expected, atol=1e-4)


def test_a_model_with_state_sees_exactly_its_batches():
    total = keras.Variable(0)
    model = Applying(lambda x: x * 0 + total.assign_add(1))
    assert np.bincount(model.predict(X[:69], verbose=0)[:, 0].astype(int)).tolist() == [
        0,
        32,
        32,
        5,
    ]


@pytest.mark.parametrize(
    ("shape", "stack"),
    [
        ((6, 6, 1), lambda: [layers.Conv2D(2, 3), layers.MaxPool2D(), layers.BatchNormalization()]),
        ((5,), lambda: [layers.Embedding(9, 4, mask_zero=True), layers.LSTM(3, dropout=0.5)]),
        ((5, 4), lambda: [Applying(lambda x, f=layers.MultiHeadAttention(2, 2): f(x, x))]),  # noqa: B008
        ((5, 4), lambda: [layers.LayerNormalization(), layers.GlobalAveragePooling1D()]),
    ],
)
def test_ordinary_layers_are_proved_to_keep_rows_apart(shape, stack):
    model = keras.Sequential([keras.Input(shape), *stack()])
    assert footprint(model, np.ones((3, *shape), "float32"))


def test_an_edit_withdraws_the_proof():
    model = Applying(ops.abs)
    model.predict(X[:5])
    model.function = MIXING["mean"]
    np.testing.assert_allclose(model.predict(X[:5]).mean(0), 0, atol=1e-6)


def test_blocks_make_room_for_large_outputs(monkeypatch):
    capacities, capacity = [], Dispatcher.capacity
    monkeypatch.setattr(
        Dispatcher, "capacity", lambda *args: capacities.append(capacity(*args)) or capacities[-1]
    )
    keras.Sequential([layers.Dense(2**13)]).predict(X, batch_size=128, verbose=0)
    assert capacities[0] == 1  # Its 4 MiB of outputs, counted thrice, leave no room for two.


def test_callbacks_see_each_batch_and_can_stop():
    seen, model = [], Applying(ops.negative)

    def look(step, logs):
        seen.append(logs["outputs"])
        model.stop_predicting = step == 1

    outputs = model.predict(
        X, verbose=0, callbacks=[keras.callbacks.LambdaCallback(on_predict_batch_end=look)]
    )
    np.testing.assert_array_equal(outputs, -X[:64])
    np.testing.assert_array_equal(np.concatenate(seen), outputs)


def test_progress_shows_unless_there_is_one_batch_and_nobody_asked(capsys):
    model = Applying(ops.negative)
    model.predict(X[:1])
    assert not capsys.readouterr().out
    model.predict(X[:1], verbose=1)
    assert "1/1" in capsys.readouterr().out


def test_batches_of_several_widths_cannot_be_joined():
    with pytest.raises(ValueError, match="cannot be joined"):
        Applying(ops.negative).predict(iter([X[:2], X[:2, :3]]), verbose=0)


@pytest.mark.parametrize("eager", [False, True])
@pytest.mark.parametrize("method", ["evaluate", "test_on_batch"])
def test_a_metric_that_was_used_before_compile_starts_afresh(method, eager):
    x, used = np.zeros((4, 1)), keras.metrics.MeanAbsoluteError()
    used.update_state(x + 100, x)
    model = keras.Sequential([keras.Input((1,)), keras.layers.Identity()])
    model.compile(loss="mae", metrics=[used], run_eagerly=eager)
    assert getattr(model, method)(x, x + 1) == [1, 1]
