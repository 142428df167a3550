import numpy as np
import pytest

import keraslite as keras
from keraslite import layers, ops
from tests.training.support import assert_same, data, fit, regressor, state


class Linear(keras.Model):
    """Not built until it is first called. It starts as the sum of its inputs."""

    def __init__(self):
        super().__init__()
        self.dense = layers.Dense(1, kernel_initializer="ones")

    def call(self, inputs):
        return self.dense(inputs)


class OwnStep(Linear):
    def train_step(self, data):
        x, y = data

        def forward():
            y_pred = self(x, training=True)
            return self.compute_loss(y=y, y_pred=y_pred), y_pred

        weights = self.trainable_weights
        (loss, y_pred), gradients = keras.value_and_grad(forward, weights, has_aux=True)()
        self.optimizer.apply(gradients, weights)
        for metric in self.metrics:
            metric.update_state(*([loss] if metric.name == "loss" else [y, y_pred]))
        return {metric.name: metric.result() for metric in self.metrics}


def test_a_custom_step_equals_the_built_in_one(backend):
    x, y = data()
    custom, plain = OwnStep(), Linear()
    histories = []
    for model in (custom, plain):
        model.compile("adam", "mse", metrics=["mae"])
        histories.append(fit(model, x, y, batch_size=8, epochs=2, shuffle=False))
    assert_same(state(custom), state(plain))
    assert list(histories[0]) == ["loss", "mae"]
    for key, values in histories[1].items():
        assert histories[0][key] == pytest.approx(values)


class Autoencoder(keras.Model):
    """No `call`, no compiled loss, unbuilt parts, and a step that returns one batch's loss."""

    def __init__(self):
        super().__init__()
        self.encoder, self.decoder = layers.Dense(2), layers.Dense(4)
        self.tracker = keras.metrics.Mean(name="loss")

    def train_step(self, x):
        def error():
            return ops.mean((self.decoder(self.encoder(x)) - x) ** 2)

        loss, gradients = keras.value_and_grad(error, self.trainable_weights)()
        self.optimizer.apply(gradients, self.trainable_weights)
        self.tracker.update_state(loss)
        return {"loss": loss}


@pytest.mark.parametrize("eagerly", [False, True])
def test_a_custom_step_needs_no_loss_and_no_call(eagerly):
    model = Autoencoder()
    model.compile(keras.optimizers.SGD(0.1), run_eagerly=eagerly)
    losses = fit(model, data()[0], batch_size=8, epochs=5)["loss"]
    assert losses[-1] < 0.7 * losses[0] and losses[-1] == float(model.tracker.result())
    assert int(model.optimizer.iterations) == 25


def test_added_losses_and_layer_metrics_are_enough():
    class Shrinking(Linear):
        def __init__(self):
            super().__init__()
            self.size = keras.metrics.Mean(name="size")

        def call(self, inputs):
            outputs = super().call(inputs)
            self.add_loss(ops.mean(outputs**2))
            self.size.update_state(ops.abs(outputs))
            return outputs

    model = Shrinking()
    model.compile(keras.optimizers.SGD(0.1))
    history = fit(model, data()[0], batch_size=8, epochs=3)
    assert history["loss"][-1] < history["loss"][0] / 10 and history["size"][-1] < 0.2
    with pytest.raises(ValueError, match="no loss to compute"):
        fit(regressor(loss=None), *data())


def test_compute_loss_compute_metrics_and_predict_step_can_be_overridden():
    class Doubled(Linear):
        def compute_loss(self, x, y, y_pred, sample_weight):
            return 2 * super().compute_loss(x, y, y_pred, sample_weight)

        def compute_metrics(self, x, y, y_pred, sample_weight=None):
            return super().compute_metrics(x, y, y_pred, sample_weight) | {"rows": len(x)}

        def predict_step(self, data):
            return {"twice": 2 * super().predict_step(data)}

    x, y = data()
    model = Doubled()
    model.compile("sgd", "mse")
    expected = {"loss": 2 * np.mean((x.sum(1) - y) ** 2), "rows": 8}
    assert model.evaluate(x, y, verbose=0, return_dict=True) == pytest.approx(expected)
    twice = model.predict(x, verbose=0)["twice"]
    np.testing.assert_allclose(twice[:, 0], 2 * x.sum(1), atol=1e-5)


def test_run_eagerly_has_values_and_the_same_results(backend):
    seen = []

    class Looking(Linear):
        def call(self, inputs):
            outputs = super().call(inputs)
            seen.append(float(ops.sum(outputs)))
            return outputs

    x, y = data(16)
    eager, compiled = Looking(), Linear()
    eager.compile("sgd", "mse", run_eagerly=True)
    compiled.compile("sgd", "mse")
    losses = [fit(model, x, y, batch_size=8, shuffle=False)["loss"] for model in (eager, compiled)]
    assert losses[0] == pytest.approx(losses[1])
    assert seen[-2] == pytest.approx(x[:8].sum(), rel=1e-5)
    np.testing.assert_allclose(eager.predict(x[:8]), compiled.predict(x[:8]), atol=1e-6)


def test_a_step_must_return_logs():
    model = regressor()
    model.train_step = lambda data: 1.0
    with pytest.raises(TypeError, match="must return a dict"):
        fit(model, *data())
