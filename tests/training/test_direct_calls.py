"""A direct call and `predict` treat data alike, and predicting leaves a run's logs alone."""

import numpy as np
import pytest

import keraslite as keras
from keraslite import layers, ops


class Squares(keras.Model):
    def call(self, x):
        return x * x


class SquaresInItsStep(keras.Model):
    def predict_step(self, data):
        return data * data


@pytest.mark.parametrize("dtype", ["int32", "uint32", "int64", "uint64"])
def test_wide_integers_do_not_wrap_in_a_subclassed_model(backend, dtype):
    x = np.array([[3, 100_000]], dtype)
    assert Squares()(x).tolist() == [[9, 10**10]]
    assert Squares().predict(x).tolist() == [[9, 10**10]]
    assert SquaresInItsStep().predict(x).tolist() == [[9, 10**10]]


def test_a_loop_may_mix_a_models_integer_data_with_indices(backend):
    class Loops(keras.Model):
        def call(self, x):
            total = ops.fori_loop(0, 3, lambda _, n: n + x[:, 0], ops.zeros(x.shape[:1], "int32"))
            return total, ops.fori_loop(0, 2, lambda *_: ops.argmax(x, -1), x[:, 0])

    total, last = Loops().predict(np.array([[5, 2, 9]]))
    assert (total.tolist(), last.tolist()) == ([15], [2])


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_a_direct_call_refuses_columns_in_another_order(library):
    frame = pytest.importorskip(library).DataFrame({"a": [1.0, 2.0], "b": [30.0, 40.0]})
    model = keras.Sequential([keras.Input((2,)), layers.Dense(1)])
    model.compile("adam", "mse")
    model.fit(frame, np.ones(2), verbose=0)
    np.testing.assert_allclose(model(frame), model.predict(frame), rtol=1e-6)
    with pytest.raises(ValueError, match="another order"):
        model(frame[["b", "a"]])


class Measures(layers.Layer):
    def __init__(self):
        super().__init__()
        self.mean = keras.metrics.Mean(name="level")

    def call(self, x):
        self.mean.update_state(x)
        return x


@pytest.mark.parametrize("method", ["predict", "predict_on_batch"])
def test_predicting_in_a_callback_stays_out_of_a_layers_metric(backend, method):
    x = np.ones((4, 1), "float32")
    model = keras.Sequential([keras.Input((1,)), Measures(), layers.Dense(1)])
    model.compile("sgd", "mse")
    peek = keras.callbacks.LambdaCallback(on_batch_end=lambda *_: getattr(model, method)(9 * x))
    history = model.fit(x, x, batch_size=1, callbacks=[peek], verbose=0).history
    assert history["level"] == [1]


class Doubled(keras.utils.PyDataset):
    def __len__(self):
        return 3

    def __getitem__(self, index):
        return layers.Rescaling(2.0)(ops.full((1, 1), index))


@pytest.mark.filterwarnings("ignore:.*fork")
def test_worker_processes_may_call_layers(backend):
    outputs = Squares().predict(Doubled(workers=2, use_multiprocessing=True), verbose=0)
    assert outputs.tolist() == [[0], [4], [16]]
