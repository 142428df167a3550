"""Data reach the model as they were given, and a source neither stalls nor loses its place."""

import itertools
import os
import threading
import time

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import keraslite as keras
from keraslite import layers
from keraslite.training import dispatch
from keraslite.training.data import blocks
from tests.training.support import Recorder, assert_same, batches, data, fit, regressor, state

X, Y = data()


class OneBuffer(keras.utils.PyDataset):
    def __init__(self, **options):
        super().__init__(**options)
        self.buffer = np.empty((4, 4), "float32")

    def __len__(self):
        return 10

    def __getitem__(self, index):
        self.buffer[:] = X[index * 4 :][:4]
        return self.buffer


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize(
    "make",
    [
        OneBuffer,
        lambda: OneBuffer(workers=0),
        lambda: OneBuffer(workers=2, use_multiprocessing=True),
        lambda: iter(OneBuffer()),
    ],
)
def test_a_source_may_refill_one_array(make):
    model = regressor()
    assert_allclose(model.predict(make(), verbose=0), model(X), atol=1e-6)


def frame_of(library, columns):
    module = pytest.importorskip(library.removesuffix(" lazy"))
    if library == "pyarrow":
        return module.table(columns)
    return module.LazyFrame(columns) if library.endswith("lazy") else module.DataFrame(columns)


@pytest.mark.parametrize("library", ["pandas", "polars", "polars lazy", "pyarrow"])
def test_any_librarys_frame_is_read_and_must_keep_its_columns(library):
    def frame(array, names):
        return frame_of(library, {name: array[:, "abcd".index(name)] for name in names})

    model, twin = regressor(2), regressor(2)
    fit(model, frame(X, "abcd"), frame(X, "ab"))
    fit(twin, X, X[:, :2])
    assert_same(state(model), state(twin))
    with pytest.raises(ValueError, match="another order"):
        model.predict(frame(X, "bacd"))
    with pytest.raises(ValueError, match="another order"):
        model.evaluate(frame(X, "abcd"), frame(X, "ba"))
    with pytest.raises(ValueError, match="another order"):
        fit(regressor(), [(frame(X, "abcd"), Y)], validation_data=(frame(X, "bacd"), Y))

    a, b = keras.Input((1,), name="a"), keras.Input((1,), name="b")
    found = keras.Model([a, b], a - b).predict(frame(X, "ba"), verbose=0)
    assert_allclose(found[:, 0], X[:, 0] - X[:, 1])


class Tagger(keras.Model):
    def __init__(self, as_dict=False):
        super().__init__()
        self.head, self.as_dict = layers.Dense(3, "softmax", kernel_initializer="zeros"), as_dict

    def call(self, x):
        return {"tags": self.head(x), "features": x} if self.as_dict else self.head(x)


@pytest.mark.parametrize("one_hot", [False, True])
@pytest.mark.parametrize("kind", ["unbuilt", "subclassed", "dict", "eager"])
def test_class_weights_for_each_step_need_no_graph(kind, one_hot):
    x, labels = np.ones((6, 3, 4)), np.arange(18).reshape(6, 3) ** 2 % 5 % 3
    y, loss, table = np.eye(3)[labels] if one_hot else labels, "crossentropy", {0: 0.0, 1: 10.0}
    model = keras.Sequential([Tagger().head]) if kind == "unbuilt" else Tagger(kind == "dict")
    if kind == "dict":
        loss, table = {"tags": loss}, {"tags": table}
    model.compile(keras.optimizers.SGD(0.0), loss, run_eagerly=kind == "eager")
    expected = np.log(3) * np.array([0, 10, 1])[labels].mean()
    assert_allclose(fit(model, x, y, class_weight=table)["loss"], expected, rtol=1e-6)


def test_a_custom_steps_arithmetic_on_bytes_does_not_wrap(backend):
    class Centring(keras.Model):
        def predict_step(self, data):
            return (data - 128) * 2

    assert_array_equal(Centring().predict(np.array([[0, 200]], "uint8")), [[-256, 144]])


class Reshuffled:
    """Like a DataLoader, it takes a new order for each pass."""

    def __init__(self):
        self.random = np.random.default_rng(0)

    def __iter__(self):
        order = self.random.permutation(len(X))
        return iter(batches(X[order], Y[order], size=5))


class Sized(Reshuffled):
    def __len__(self):
        return 8


class SelfShuffling(keras.utils.PyDataset):
    def __init__(self):
        super().__init__()
        self.loader = Reshuffled()
        self.on_epoch_end()

    def __len__(self):
        return 8

    def __getitem__(self, index):
        return self.batches[index]

    def on_epoch_end(self):
        self.batches = list(self.loader)


@pytest.mark.filterwarnings("ignore:The input ran out")
@pytest.mark.parametrize("save_freq", ["epoch", 3])
@pytest.mark.parametrize(
    ("make", "steps"),
    [
        *itertools.product([Sized, Reshuffled, SelfShuffling], [None, 3, 4]),
        (lambda: batches(X, Y, size=5), 3),
        (lambda: itertools.cycle(batches(X, Y, size=5)), 3),
        (lambda: (batch for _ in range(9) for batch in batches(X, Y, size=5)), 5),
    ],
)
def test_a_backup_resumes_a_stream_where_it_was(make, steps, save_freq, tmp_path):
    def run(*callbacks):
        model = regressor()
        validation = {"validation_data": (x for x in batches(X, Y, size=2)), "validation_steps": 1}
        options = {"epochs": 6, "steps_per_epoch": steps, "callbacks": callbacks, **validation}
        return fit(model, make(), **options)["val_loss"][-1], state(model)

    def crash(epoch, _):
        if epoch == 4:
            raise OSError

    def backup():
        return keras.callbacks.BackupAndRestore(tmp_path, save_freq)

    with pytest.raises(OSError):
        run(backup(), keras.callbacks.LambdaCallback(on_epoch_end=crash))
    (loss, resumed), (expected_loss, expected) = run(backup()), run()
    assert_same(resumed, expected)
    assert loss == expected_loss


def test_initial_epoch_moves_on_in_a_list_but_skips_nothing_of_a_generator():
    rows = batches(np.arange(6, dtype="float32")[:, None], size=1)
    for stream, expected in [(rows, [[4], [5]]), (iter(rows), [[0], [1]])]:
        fit(model := Recorder(), stream, steps_per_epoch=2, initial_epoch=2, epochs=3)
        assert model.rows() == expected


def test_a_slow_stream_is_not_read_far_ahead_of_the_steps(monkeypatch):
    model, now, ahead = regressor(), [0.0], []
    fit(model, batches(X, Y) * 4)
    monkeypatch.setattr(blocks, "time", type("Clock", (), {"perf_counter": lambda: now[0]}))

    def slow():
        for count in range(40):
            now[0] += 0.1
            ahead.append(20 + count - int(model.optimizer.iterations))
            yield X[:8], Y[:8]

    fit(model, slow())
    assert max(ahead) == 2


def test_each_batch_shape_and_each_edit_has_its_steps_timed_anew(monkeypatch):
    counts, run = [], dispatch.Dispatcher.run
    monkeypatch.setattr(dispatch, "SECONDS_A_DISPATCH", 1e6)
    monkeypatch.setattr(dispatch.Dispatcher, "run", lambda *x: counts.append(x[3]) or run(*x))
    model = regressor()
    fit(model, X, Y, 4, epochs=2)
    fit(model, X, Y, 8)
    model.layers[0].activation = keras.activations.tanh
    fit(model, X, Y, 8)
    assert counts == [1, 9, 10, 1, 4, 1, 4]


def test_shuffled_lengths_are_each_compiled_once():
    model = keras.Sequential([layers.GlobalAveragePooling1D(), layers.Dense(1)])
    model.compile("sgd", "mse")
    for lengths in ([1, 2, 3, 1, 2, 3], [1, 1, 2, 2, 2, 3]):
        fit(model, [(np.ones((2, length, 1)), np.ones(2)) for length in lengths])
    assert model._keras_engine.dispatcher("train").compilations == 3


class Stuck(keras.utils.PyDataset):
    """Its later batches take an hour, unless they are released."""

    release = threading.Event()

    def __len__(self):
        return 9

    def __getitem__(self, index):
        if index > 1:
            time.sleep(3600) if self.use_multiprocessing else self.release.wait(3600)
        return X[:8], Y[:8]


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("processes", [False, True])
def test_an_interruption_waits_for_no_load(processes):
    import multiprocessing

    def interrupt(step, _):
        if step == 1:
            raise KeyboardInterrupt

    model, callback = regressor(), keras.callbacks.LambdaCallback(on_train_batch_end=interrupt)
    try:
        with pytest.raises(KeyboardInterrupt):
            fit(model, Stuck(2, processes), shuffle=False, callbacks=[callback])
    finally:
        Stuck.release.set()
    assert int(model.optimizer.iterations) == 2
    assert not multiprocessing.active_children()


class Dying(Stuck):
    def __getitem__(self, index):
        return os._exit(1) if index == 3 else (X[:8], Y[:8])


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_worker_that_dies_is_an_error_and_workers_leave_numpys_generator():
    model, before = regressor(), np.random.get_state()[1:3]
    with pytest.raises(RuntimeError, match="worker process died"):
        fit(model, Dying(2, True), shuffle=False)
    assert_same(np.random.get_state()[1:3], before)
