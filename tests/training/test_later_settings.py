"""Arguments of `compile` that are assigned later, and `losses` after compiled calls."""

import io

import numpy as np
import pytest
from numpy.testing import assert_allclose

import keraslite as keras
from keraslite import layers, ops, regularizers

X = np.float32([[1], [2], [3], [4]])


class Twice(keras.Model):
    def call(self, x):
        return x, 2 * x


class PassesItsWeights(Twice):
    def __init__(self):
        super().__init__()
        self.loss_weights = [1.0, 1.0]


def loss_of(model):
    return model.evaluate(X, [0 * X, 0 * X], verbose=0, return_dict=True)["loss"]


@pytest.mark.parametrize("cls", [Twice, PassesItsWeights])
def test_loss_weights_that_are_set_later_are_used_and_saved(backend, cls):
    model = cls()
    model.compile("sgd", ["mae", "mae"], getattr(model, "loss_weights", None))
    assert loss_of(model) == 7.5
    model.loss_weights = [2.0, 0.0]
    assert loss_of(model) == 5
    model.loss_weights[1] = 1.0
    model.save(file := io.BytesIO())
    assert loss_of(model) == loss_of(keras.models.load_model(file, {cls.__name__: cls})) == 10


def test_a_subclass_keeps_the_name_loss_weights_for_its_own_loss():
    class Own(Twice):
        def compute_loss(self, x, y, y_pred, sample_weight=None):
            return ops.mean(y_pred[0]) * self.loss_weights["first"]

    model = Own()
    model.compile("sgd")
    for factor in (2, 4):
        model.loss_weights = {"first": factor}
        assert loss_of(model) == 2.5 * factor


@pytest.mark.parametrize("name", ["metrics", "weighted_metrics", "auto_scale_loss"])
def test_other_arguments_of_compile_cannot_be_set(name):
    model = Twice()
    model.compile("sgd", "mae")
    with pytest.raises(AttributeError, match=name):
        setattr(model, name, [])


def penalized():
    """Its added loss is the mean square of its input."""
    dense = layers.Dense(1, kernel_initializer="ones", activity_regularizer=regularizers.L2(1.0))
    return keras.Sequential([keras.Input((1,)), dense])


def added(model):
    return list(map(float, model.losses))


@pytest.mark.parametrize("eager", [False, True])
def test_losses_are_those_of_the_last_step(backend, eager):
    model = penalized()
    model.compile(keras.optimizers.SGD(0.0), "mse", run_eagerly=eager)
    model(X * 100)
    model.fit(X, X, batch_size=1, epochs=2, shuffle=False, verbose=0)
    assert added(model) == added(model.layers[0]) == [16]
    model.evaluate(X, X, batch_size=2, verbose=0)
    assert added(model) == [12.5]


def test_losses_are_those_of_the_latest_compiled_call(backend):
    model = penalized()
    function = keras.jit(lambda x: model(x))
    for scale in (1, 2):
        assert_allclose(function(X * scale), X * scale)
        assert added(model) == [7.5 * scale**2]


@pytest.mark.parametrize("batch_size", [None, 1])
def test_losses_that_prediction_skips_are_refused(batch_size):
    model = penalized()
    for _ in range(2):
        model(X)
        assert added(model) == [7.5]
        model.predict(X * 2, batch_size, verbose=0)
        with pytest.raises(RuntimeError, match=r"model\(x\)"):
            added(model)


def test_a_loss_of_training_alone_is_gone_after_prediction():
    class InTraining(keras.Model):
        def call(self, x, training=False):
            if training:
                self.add_loss(ops.sum(x))
            return x

    model = InTraining()
    model(X, training=True)
    model.predict(X, verbose=0)
    assert added(model) == []


@pytest.mark.parametrize(
    ("make", "name", "value"),
    [
        (lambda: layers.Dense(1), "kernel", np.zeros((1, 1))),
        (lambda: layers.Dense(1), "bias", None),
        (layers.BatchNormalization, "moving_mean", np.ones(1)),
        (layers.LayerNormalization, "rms_scaling", True),
        (layers.LeakyReLU, "alpha", 0.5),
        (lambda: layers.SimpleRNN(1), "stateful", True),
        (lambda: layers.Bidirectional(layers.SimpleRNN(1)), "dropout", 0.5),
        (lambda: keras.Sequential([layers.Dense(1)]), "lr", 0.1),
    ],
)
def test_a_setting_that_would_be_ignored_or_lost_is_refused(make, name, value):
    layer = make()
    layer(X[None])
    with pytest.raises(AttributeError, match=name):
        setattr(layer, name, value)


@pytest.mark.parametrize(
    ("make", "name"),
    [
        (keras.optimizers.Adam, "decay"),
        (keras.optimizers.Adam, "momentum"),
        (lambda: keras.optimizers.schedules.CosineDecay(0.1, 5), "learning_rate"),
        (keras.losses.MeanSquaredError, "from_logits"),
        (keras.metrics.BinaryAccuracy, "thresholds"),
        (keras.regularizers.L2, "l1"),
        (lambda: keras.Sequential([keras.Input((1,))]), "input_shape"),
        (keras.Sequential, "class_weight"),
        (lambda: keras.layers.Dense(1), "training"),
    ],
)
def test_a_familiar_setting_that_an_object_lacks_is_refused(make, name):
    obj = make()
    with pytest.raises(AttributeError, match=f"no `{name}`"):
        setattr(obj, name, 0.5)
    obj.note = "allowed"
