"""What a user sets on a model takes effect at the next step, or is refused."""

import io

import numpy as np
import pytest
from numpy.testing import assert_allclose

import keraslite as keras
from keraslite import layers, ops
from tests.training.support import classifier, data, fit, regressor, two_headed

X, Y = data()


def test_a_loss_that_is_set_later_is_used_and_saved(backend):
    model = regressor()
    error = model.predict(X, verbose=0)[:, 0] - X[:, 0]
    for loss, expected in [("mse", error**2), ("mae", abs(error)), ("mse", error**2)]:
        model.loss = loss
        assert_allclose(model.evaluate(X, X[:, 0], verbose=0), expected.mean(), rtol=1e-5)
    model.loss = "mae"
    model.save(file := io.BytesIO())
    assert keras.models.load_model(file).loss == "mae"


def test_losses_and_their_weights_may_be_edited_in_place():
    model, weights = two_headed(), [0.0, 1.0]
    model.compile("sgd", {"label": "crossentropy", "amount": "mse"}, weights)
    error = model.predict(X, verbose=0)[1][:, 0] - X[:, 0]
    assert_allclose(model.evaluate(X, [Y, X[:, 0]], verbose=0)[0], (error**2).mean(), rtol=1e-5)
    model.loss["amount"], weights[1] = "mae", 3.0
    assert_allclose(model.evaluate(X, [Y, X[:, 0]], verbose=0)[0], 3 * abs(error).mean(), rtol=1e-5)


def test_an_optimizer_may_be_set_by_name():
    model = regressor()
    fit(model, X, X[:, 0], 8)
    model.optimizer = "adam"
    fit(model, X, X[:, 0], 8)
    assert (type(model.optimizer).__name__, int(model.optimizer.iterations)) == ("Adam", 5)


def test_a_step_function_can_be_reset_each_time_but_not_replaced(monkeypatch):
    model = keras.Sequential([keras.Input((4,)), layers.Lambda(lambda x: x * float(np.e))])
    for value in (2.0, 3.0, 4.0):
        monkeypatch.setattr(np, "e", value)  # A library's state, which no snapshot follows.
        model.predict_function = None
        assert_allclose(model.predict(X, verbose=0), X * value)
    with pytest.raises(ValueError, match="predict_step"):
        model.predict_function = print


@pytest.mark.parametrize(
    ("hook", "steps", "epochs"),
    [
        ("on_train_begin", 0, []),
        ("on_epoch_begin", 0, []),
        ("on_train_batch_begin", 1, [0]),
        ("on_train_batch_end", 1, [0]),
        ("on_test_begin", 5, [0]),
        ("on_test_batch_end", 5, [0]),
        ("on_epoch_end", 5, [0]),
    ],
)
def test_any_hook_can_stop_training(hook, steps, epochs):
    model = classifier()
    fit(model, X, Y, 8, epochs=2)  # After this, a dispatch takes a whole epoch.
    stop = keras.callbacks.LambdaCallback(**{hook: lambda *_: setattr(model, "stop_training", 1)})
    history = model.fit(X, Y, 8, 3, 0, [stop], validation_data=(X, Y))
    assert (int(model.optimizer.iterations) - 10, history.epoch) == (steps, epochs)


def test_prediction_that_is_stopped_at_its_start_takes_one_batch():
    model = classifier()
    model.predict(X, 8, 0)
    stop = keras.callbacks.LambdaCallback(
        on_predict_begin=lambda _: setattr(model, "stop_predicting", True)
    )
    assert model.predict(X, 8, 0, callbacks=[stop]).shape == (8, 3)


def test_a_layer_that_a_callback_adds_is_trained():
    class Growing(keras.Model):
        def __init__(self):
            super().__init__()
            self.blocks = [layers.Dense(4)]

        def call(self, x):
            for block in self.blocks:
                x = block(x)
            return x

    model, added = Growing(), layers.Dense(4, kernel_initializer="identity")
    model.compile("adam", "mse")
    grow = keras.callbacks.LambdaCallback(lambda epoch, _: epoch and model.blocks.append(added))
    fit(model, X, X, 8, epochs=2, callbacks=[grow])
    assert len(model.trainable_weights) == 4
    assert np.abs(added.get_weights()[0] - np.eye(4)).min() > 0


def test_monte_carlo_prediction_runs_the_users_predict_step(backend):
    class Shifted(keras.Sequential):
        def predict_step(self, data):
            return {"shifted": self(data, training=False) + 100}

    def make(kind):
        keras.utils.set_random_seed(0)
        return kind([keras.Input((4,)), layers.Dropout(0.5), layers.Dense(2)])

    plain = make(keras.Sequential).predict_samples(X, 5, verbose=0, seed=1)
    model = make(Shifted)
    assert plain.std(0).min() > 0
    assert_allclose(model.predict_samples(X, 5, verbose=0, seed=1)["shifted"], plain + 100, 1e-6)
    summary = model.predict_uncertainty(X, 5, verbose=0, seed=1)
    assert_allclose(summary.mean["shifted"], plain.mean(0) + 100, 1e-6)


def test_a_layer_that_logs_its_calls_is_traced_a_bounded_number_of_times():
    class Logging(layers.Layer):
        def __init__(self):
            super().__init__()
            self.seen = []

        def call(self, x):
            self.seen.append(x.shape)
            return ops.tanh(x)

    model = keras.Sequential([keras.Input((4,)), layer := Logging(), layers.Dense(1)])
    model.compile("sgd", "mse")
    counts = []
    for _ in range(4):
        fit(model, X, X[:, 0], 8, validation_data=(X, X[:, 0]))
        model.predict(X, 8, 0), model.predict(X[:3]), model.train_on_batch(X, X[:, 0])
        counts.append(len(layer.seen))
    assert counts[1] == counts[3]
