import copy

import numpy as np
import pytest

from keraslite import Input, Model, Sequential, layers, ops, optimizers
from keraslite.models import Ensemble, clone_model

ROWS = np.arange(6, dtype="float32").reshape(2, 3)


class Unregistered(layers.Dense):
    pass


class Subclassed(Model):
    def __init__(self, units):
        super().__init__()
        self.dense = Unregistered(units)

    def call(self, inputs):
        return self.dense(inputs)


def functional():
    x, shared = Input((3,), name="x"), Unregistered(3, activation=lambda x: x * 2, name="shared")
    inner = Sequential([shared, layers.Dense(3, trainable=False, name="frozen")], name="inner")
    return Model({"x": x}, [shared(inner(x)) + 1])


def deferred():
    return Sequential([layers.Lambda(lambda x: x + 1), layers.Dense(2)])


@pytest.mark.parametrize(
    "make",
    [
        functional,
        deferred,
        lambda: Sequential([Input((3,)), layers.Dense(2)]),
        lambda: Subclassed(2),
    ],
)
def test_a_clone_has_the_structure_but_not_the_weights(make):
    model = make()
    expected = model(ROWS)
    clone = clone_model(model)
    assert type(clone) is type(model)
    assert len(clone.trainable_weights) == len(model.trainable_weights)
    assert not np.array_equal(clone.get_weights()[0], model.get_weights()[0])
    clone.set_weights(model.get_weights())
    np.testing.assert_array_equal(clone(ROWS), expected)


def test_functions_may_replace_layers_and_calls():
    seen = []

    def keep(layer):
        seen.append(layer.name)
        return layer

    def doubled(layer, *args, **kwargs):
        return layer(*args, **kwargs) * 2

    model = functional()
    assert clone_model(model, clone_function=keep).weights == model.weights
    clone_model(model, clone_function=keep, recursive=True)
    assert seen == ["inner", "shared", "shared", "frozen"]
    x = Input((3,))
    model = Model(x, layers.Dense(2)(x))
    clone = clone_model(model, new := Input((3,)), keep, doubled)
    assert clone.input is new
    np.testing.assert_array_equal(clone(ROWS), model(ROWS) * 2)


def test_a_clone_of_a_compiled_model_trains_with_its_own_optimizer():
    model = Sequential([Input((3,)), layers.Dense(3)])
    model.compile("adam", loss=lambda y, p: (y - p) ** 2, metrics=["mae"])
    clone = clone_model(model)
    assert "mae" in clone.fit(ROWS, ROWS, verbose=0).history
    assert (int(clone.optimizer.iterations), int(model.optimizer.iterations)) == (1, 0)


def test_arguments_that_cannot_apply_are_refused():
    with pytest.raises(ValueError, match="call_function"):
        clone_model(deferred(), call_function=print)
    with pytest.raises(ValueError, match="clone_function"):
        clone_model(Subclassed(2), clone_function=print)


class Tied(layers.Layer):
    def __init__(self, source, **kwargs):
        super().__init__(**kwargs)
        self.source = source

    def call(self, inputs):
        return ops.matmul(inputs, ops.transpose(self.source.kernel))


def over_time(layer):
    return Sequential([layers.RepeatVector(1), layers.TimeDistributed(layer), layers.Flatten()])


@pytest.mark.parametrize(
    "arrange",
    [
        lambda shared: [shared, Tied(shared)],
        lambda shared: [shared, layers.Remat(shared)],
        lambda shared: [layers.Remat(shared), shared],
        lambda shared: [over_time(shared), over_time(shared)],
        lambda shared: [block := Sequential([shared]), layers.Remat(block)],
        lambda shared: [layers.Remat(block := Sequential([shared])), block, shared],
    ],
)
def test_a_layer_that_another_holds_stays_shared(arrange):
    x = y = Input((3,))
    for layer in arrange(shared := layers.Dense(3)):
        y = layer(y)
    model = Model(x, y)
    shared.enable_lora(1)
    clone = clone_model(model)
    assert [w.shape for w in clone.weights] == [w.shape for w in model.weights]
    assert not set(clone.weights) & set(model.weights)
    clone.set_weights(model.get_weights())
    for each in (model, clone):
        each.compile("sgd", "mse")
        each.train_on_batch(ROWS, ROWS)
    np.testing.assert_array_equal(clone(ROWS), model(ROWS))


def test_an_optional_input_stays_optional():
    class Shift(layers.Layer):
        def call(self, x, shift=None):
            return x if shift is None else x + shift

    inputs = [Input((3,)), Input((3,), optional=True)]
    clone = clone_model(Model(inputs, Shift()(*inputs)))
    np.testing.assert_array_equal(clone([ROWS, None]), ROWS)


def decaying(model):
    """Compile so that a step only halves the weights that decay."""
    model.compile(optimizers.SGD(0.5, weight_decay=1.0), lambda _, y: 0 * y)
    model.optimizer.exclude_from_weight_decay(model.weights[:1], ["bias"])
    return model


def of_ones():
    dense = [layers.Dense(3, kernel_initializer="ones", bias_initializer="ones") for _ in range(2)]
    return Sequential([Input((3,)), *dense])


def test_a_clone_and_the_members_of_an_ensemble_keep_the_decay_exclusions():
    clone, ensemble = clone_model(decaying(of_ones())), decaying(Ensemble([of_ones(), of_ones()]))
    for model in (clone, ensemble):
        model.fit(ROWS, ROWS, verbose=0)
    assert [w.max() for w in clone.get_weights()] == [1, 1, 0.5, 1]
    assert [w.max() for w in ensemble.get_weights()] == [1, 1, 0.5, 1, 0.5, 1, 0.5, 1]


@pytest.mark.parametrize(
    "edit",
    [lambda x: setattr(x.optimizer, "learning_rate", 0.0), lambda x: setattr(x, "loss", "mae")],
)
def test_an_ensemble_refuses_settings_that_its_members_would_not_get(edit):
    ensemble = Ensemble([of_ones(), of_ones()])
    ensemble.compile("sgd", "mse", metrics=["mae"])
    for model in (ensemble, ensemble, copy.deepcopy(ensemble)):
        model.fit(ROWS, ROWS, verbose=0)
        model.evaluate(ROWS, ROWS, verbose=0)
    edit(model)
    with pytest.raises(ValueError, match="train with copies"):
        model.fit(ROWS, ROWS, verbose=0)
