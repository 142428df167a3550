"""An argument that is set on a layer later takes effect, also in its config, or is refused."""

import numpy as np
import pytest

import keraslite as keras
from keraslite import initializers, layers, ops, regularizers

X = np.full((4, 2), 2, "float32")
STEPS = np.ones((2, 3, 2), "float32")


def dense_model(**options):
    layer = layers.Dense(1, kernel_initializer="ones", **options)
    model = keras.Sequential([keras.Input((2,)), layer])
    model.compile(keras.optimizers.SGD(0.0), "mse")
    return model, layer


@pytest.mark.parametrize(("activation", "expected"), [(None, 4), ("tanh", np.tanh(4))])
def test_an_activation_is_set_by_name_or_to_none(backend, activation, expected):
    model, layer = dense_model(activation="sigmoid")
    model.predict(X, verbose=0)
    layer.activation = activation
    np.testing.assert_allclose(model.predict(X, verbose=0), expected, rtol=1e-6)
    assert layer.get_config()["activation"] == (activation or "linear")


def test_regularizers_and_constraints_reach_built_weights(backend):
    model, layer = dense_model()
    y = np.zeros(4)
    assert model.evaluate(X, y, verbose=0) == 16
    layer.kernel_regularizer = regularizers.L2(3)
    assert model.evaluate(X, y, verbose=0) == 22
    layer.kernel_regularizer, layer.activity_regularizer = None, "l1"
    assert model.evaluate(X, y, verbose=0) == pytest.approx(16.04)
    model.fit(X, y, verbose=0)
    layer.kernel_constraint = "unit_norm"
    model.fit(X, y, verbose=0)
    np.testing.assert_allclose(layer.kernel, 0.5**0.5, rtol=1e-6)


@pytest.mark.parametrize(
    ("make", "role"),
    [
        (lambda **x: layers.LSTM(2, **x), "recurrent"),
        (lambda **x: layers.DepthwiseConv1D(1, **x), "depthwise"),
        (lambda **x: layers.LayerNormalization(**x), "gamma"),
        (lambda **x: layers.Embedding(2, 2, **x), "embeddings"),
        (lambda **x: layers.MultiHeadAttention(1, 2, **x), "kernel"),
    ],
)
def test_a_regularizer_set_later_equals_one_given_at_first(make, role):
    later, at_first = make(), make(**{f"{role}_regularizer": "l2"})
    for layer in (later, at_first):
        layer(*[STEPS] * (2 if isinstance(layer, layers.MultiHeadAttention) else 1))
    later.set_weights(at_first.get_weights())
    setattr(later, f"{role}_regularizer", "l2")
    assert list(map(float, later.losses)) == list(map(float, at_first.losses)) != []
    assert later.get_config() | {"name": ""} == at_first.get_config() | {"name": ""}


class Scale(layers.Layer):
    def __init__(self, factor=1.0, width=1, kernel_regularizer=None):
        super().__init__()
        self.factor, self.width = factor, width
        self.kernel_regularizer = regularizers.get(kernel_regularizer)

    def build(self, input_shape):
        self.width *= 2
        self.kernel = self.add_weight((self.width,), "ones", regularizer=self.kernel_regularizer)

    def call(self, x):
        return x * self.kernel * self.factor


def test_a_users_layer_and_its_config_follow_what_was_set_from_outside():
    layer = Scale(2.0)
    layer(X)
    layer.factor, layer.kernel_regularizer = 5.0, regularizers.L1(3)
    for same in (layer, Scale.from_config(layer.get_config())):
        assert same(X)[0].tolist() == [10, 10]
        assert list(map(float, same.losses)) == [6]


def test_arguments_that_constructors_copy_take_effect():
    layer = layers.ActivityRegularization(l1=1.0)
    layer.l2 = 0.5
    layer(X)
    assert (float(layer.losses[0]), layer.get_config()["l2"]) == (8, 0.5)
    later, at_first = (
        layers.SpatialDropout2D(0.5),
        layers.SpatialDropout2D(0.5, "channels_first", 3),
    )
    later.seed, later.data_format = 3, "channels_first"
    images = np.ones((4, 3, 3, 3), "float32")
    np.testing.assert_array_equal(later(images, training=True), at_first(images, training=True))


@pytest.mark.parametrize(
    ("make", "name", "value"),
    [
        (lambda: layers.Dense(2), "units", 3),
        (lambda: layers.Dense(2), "use_bias", False),
        (lambda: layers.Conv1D(2, 1), "kernel_size", (2,)),
        (layers.BatchNormalization, "scale", False),
        (layers.BatchNormalization, "kernel_regularizer", "l2"),
        (layers.Softmax, "activation", None),
        (lambda: layers.Bidirectional(layers.GRU(1)), "return_sequences", True),
        (lambda: layers.TimeDistributed(layers.Dense(1)), "kernel_constraint", "non_neg"),
    ],
)
def test_what_could_have_no_effect_is_refused(make, name, value):
    layer = make()
    layer(STEPS)
    config = layer.get_config()
    with pytest.raises(AttributeError, match=name):
        setattr(layer, name, value)
    assert layer.get_config() == config


def test_sizes_may_be_set_until_the_layer_is_built():
    layer = layers.Dense(2)
    layer.units = 3
    assert layer(X).shape == (4, 3)


def test_add_weight_within_call_is_refused():
    class Shift(layers.Layer):
        def call(self, x):
            return x + self.add_weight((), "zeros")

    layer = Shift()
    with pytest.raises(ValueError, match="Create weights in `build`"):
        layer(X)
    assert not layer.weights


def test_each_weight_gets_its_own_draw_of_an_unseeded_initializer():
    def kernels(seed=None):
        keras.utils.set_random_seed(1)
        shared = initializers.RandomNormal(seed=seed)
        stack = [layers.Dense(2, use_bias=False, kernel_initializer=shared) for _ in range(2)]
        weights = keras.Sequential([keras.Input((2,)), *stack]).weights
        return [x.numpy().tobytes() for x in (*weights, keras.Variable(shared, (2, 2)))]

    assert len(set(kernels())) == 3 and kernels() == kernels()
    assert len(set(kernels(seed=5))) == 1


def test_an_initializer_gives_call_the_same_values_each_time(backend):
    draw = initializers.RandomNormal()
    model = keras.Sequential([layers.Lambda(lambda x: ops.multiply(x, draw((2,))))])
    np.testing.assert_array_equal(model.predict(X, verbose=0), model(X))


@pytest.mark.parametrize("make", [layers.Dropout, lambda rate: layers.GRU(1, dropout=rate)])
def test_a_variable_is_refused_as_a_dropout_rate(make):
    with pytest.raises(ValueError, match="would not follow later changes"):
        make(keras.Variable(0.5))
