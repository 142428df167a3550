"""Edits take effect however a step comes by the object: as an argument, an option or an import."""

import sys
import types
import weakref

import numpy as np
import pytest

import keraslite as keras
from keraslite import layers, ops

X = np.ones((2, 1), "float32")


class Options:
    scale = 2.0


class Apply(layers.Layer):
    def call(self, x, function):
        return function(x)


def predicted(model, x=X):
    return model.predict(x, verbose=0).flat[0]


def of_function(function):
    return keras.Sequential([keras.Input((1,)), layers.Lambda(function)])


@pytest.mark.parametrize("base", [object, keras.Model])
def test_a_compiled_method_follows_its_object(backend, base):
    class Sampler(base):
        @keras.jit
        def sample(self, x):
            return self.layer(x) / self.temperature

    first, second = Sampler(), Sampler()
    for sampler in (first, second):
        sampler.layer, sampler.temperature = layers.Rescaling(8.0), 2.0
        assert sampler.sample(X)[0, 0] == 4
    second.temperature = 4.0
    first.layer = layers.Rescaling(6.0)
    for _ in range(2):
        assert (first.sample(X)[0, 0], second.sample(X)[0, 0]) == (3, 2)
    assert Sampler.sample.compilations == 4


def test_a_compiled_function_follows_the_function_that_it_is_given():
    options, apply = Options(), keras.jit(lambda function, x: function(x))

    def scaled(x):
        return x * options.scale

    assert apply(scaled, X)[0, 0] == 2
    options.scale = 5.0
    assert apply(scaled, X)[0, 0] == 5


def test_the_options_of_a_wrapped_loss_and_metric_are_followed():
    def weighted(y_true, y_pred, factors):
        return ops.sum(factors * (y_true - y_pred) ** 2, -1)

    factors, model = np.float32([[2], [3]]), of_function(lambda x: x)
    loss = keras.losses.LossFunctionWrapper(weighted, factors=factors[0])
    metric = keras.metrics.MeanMetricWrapper(weighted, factors=factors[1])
    model.compile("sgd", loss, metrics=[metric])
    assert model.test_on_batch(X, 0 * X) == [2, 3]
    for row, expected in enumerate(([4, 3], [4, 6])):
        factors[row] *= 2
        assert model.test_on_batch(X, 0 * X) == expected


@pytest.mark.parametrize("call", [lambda f, x: Apply()(x, function=f), ops.vectorized_map])
def test_what_a_graph_passes_to_a_call_is_followed(call):
    options, inputs = Options(), keras.Input((1,))
    model = keras.Model(inputs, call(lambda x: x * options.scale, inputs))
    assert predicted(model) == 2
    options.scale = 5.0
    assert predicted(model) == 5


def imports_the_module(x):
    import scale_settings

    return x * scale_settings.SCALE


def imports_the_name(x):
    from scale_settings import SCALE

    return x * SCALE


@pytest.mark.parametrize("function", [imports_the_module, imports_the_name])
def test_an_import_within_a_function_is_followed(function, monkeypatch):
    monkeypatch.setitem(sys.modules, "scale_settings", module := types.ModuleType("scale_settings"))
    module.SCALE = 2.0
    model = of_function(function)
    assert predicted(model) == 2
    module.SCALE = 5.0
    assert predicted(model) == 5


def test_a_weak_reference_is_followed():
    reference = weakref.ref(options := Options())
    model = of_function(lambda x: x * reference().scale)
    assert predicted(model) == 2
    options.scale = 5.0
    assert predicted(model) == 5


def test_a_function_that_is_reloaded_in_place_is_traced_again():
    def scaled(x, scale=2.0):
        return x * scale

    model = of_function(scaled)
    assert predicted(model) == 2
    scaled.__defaults__ = (3.0,)
    assert predicted(model) == 3
    scaled.__code__ = (lambda x, scale: x + scale).__code__
    assert predicted(model) == 4


def test_a_lookup_that_is_replaced_in_a_nested_model_is_used():
    inner, words = keras.Sequential([layers.StringLookup(vocabulary=["a", "b"])]), np.array([["a"]])
    inputs = keras.Input((1,), dtype="string")
    model = keras.Model(inputs, inner(inputs))
    assert predicted(model, words) == 1
    inner.pop()
    inner.add(layers.StringLookup(vocabulary=["b", "a"]))
    assert predicted(model, words) == 2


@pytest.mark.filterwarnings("ignore:The model has no trainable weights")
@pytest.mark.parametrize("freezes_in_call", [False, True])
def test_freezing_in_turns_takes_effect_and_compiles_once(backend, freezes_in_call):
    critic = keras.Sequential([keras.Input((1,)), layers.Dense(1)])

    class Gan(keras.Model):
        def __init__(self):
            super().__init__()
            self.generator, self.critic = layers.Dense(1), critic

        def call(self, x):
            if freezes_in_call:
                self.critic.trainable = False
            return self.critic(self.generator(x))

    def moves_critic(model):
        before = critic.get_weights()[1]
        model.train_on_batch(X, 9 * X)
        return (critic.get_weights()[1] != before).all()

    gan = Gan()
    for model in (critic, gan):
        model.compile("sgd", "mse")
    counts = []
    for _ in range(4):
        critic.trainable = True
        assert moves_critic(critic)
        critic.trainable = freezes_in_call
        assert not (moves_critic(gan) or moves_critic(critic))
        counts.append([x._keras_engine.dispatcher("train").compilations for x in (critic, gan)])
    assert counts[1] == counts[-1]
