"""Reading an activation inside a residual block or a nested model, and the gradient at it."""

import io

import numpy as np
import pytest
from numpy.testing import assert_allclose

import keraslite as keras
from keraslite import layers, ops

X = np.random.default_rng(0).normal(size=(2, 4, 4, 2))


@pytest.fixture(autouse=True)
def _float64():
    keras.config.set_floatx("float64")
    keras.config.set_dtype_policy("float64")


class Nudge(layers.Layer):
    """Adds a weight of zeros, so that a test can move the activation in the untouched model."""

    def build(self, input_shape):
        self.offset = self.add_weight((len(X), *input_shape[1:]), "zeros")

    def call(self, inputs):
        return inputs + self.offset


def block(x, nudge):
    y = nudge(layers.Conv2D(2, 3, padding="same", activation="tanh")(x))
    return layers.Conv2D(2, 1, name="same_name")(y) + x


def head(x):
    pooled = layers.GlobalAveragePooling2D()(ops.tanh(x))
    return layers.Dense(3, "softmax", name="same_name_too")(pooled)


def wrapped(function, shape=X.shape[1:]):
    inputs = keras.Input(shape)
    return keras.Model(inputs, function(inputs))


def base_with(nudge):
    return wrapped(lambda x: layers.Dropout(0.5)(block(x, nudge)))


def residual(nudge):
    return wrapped(lambda x: head(block(x, nudge)))


def nested(nudge):
    base = base_with(nudge)
    return wrapped(lambda x: head(base(layers.Conv2D(2, 1, name="same_name")(x), training=False)))


def twice_nested(nudge):
    middle = keras.Sequential([keras.Input(X.shape[1:]), layers.Rescaling(2), base_with(nudge)])
    return wrapped(lambda x: wrapped(head)(middle(x) * x))


def sequential(nudge):
    base = keras.Sequential([layers.Conv2D(2, 1), nudge, layers.Activation("tanh")])
    return keras.Sequential([keras.Input(X.shape[1:]), base, wrapped(head)])


def on_the_same_input(nudge):
    base = base_with(nudge)
    return keras.Model(base.input, head(base(base.input)))


MODELS = [residual, nested, twice_nested, sequential, on_the_same_input]


@pytest.mark.parametrize("make", MODELS)
def test_the_gradient_at_an_activation_matches_finite_differences(backend, make):
    model = make(nudge := Nudge())
    before = model.to_json()
    maps, scores = keras.Model(model.inputs, [nudge.output, model.output])(X)
    rest = keras.Model([*model.inputs, nudge.output], model.output)
    slopes = ops.grad(lambda maps: rest([X, maps])[:, 1])(maps).numpy()

    assert_allclose(scores, model(X), rtol=1e-12)
    assert_allclose(rest([X, maps]), model(X), rtol=1e-12)
    assert_allclose(keras.Model(model.inputs, nudge.output)(X), maps, rtol=1e-12)
    for direction in np.random.default_rng(1).normal(size=(2, *maps.shape)):
        ends = []
        for step in (1e-6, -1e-6):
            nudge.offset.assign(step * direction)
            ends.append(model(X).numpy()[:, 1].sum())
        assert abs(ends[0] - ends[1]) > 1e-10
        assert_allclose((slopes * direction).sum(), (ends[0] - ends[1]) / 2e-6, rtol=1e-5)
    assert model.to_json() == before


def test_the_activation_is_that_of_the_call_and_its_training_argument_holds():
    inner = layers.Dropout(0.5)
    base = wrapped(lambda x: inner(x) + 1, (None, None, 2))
    model = wrapped(lambda x: base(x * 3, training=False))
    both = keras.Model(model.inputs, {"maps": inner.output, "scores": model.output})
    assert both.output["maps"].shape == (None, *X.shape[1:])
    assert_allclose(both(X, training=True)["maps"], 3 * X)


def test_a_model_may_start_inside_a_nested_one():
    inner = layers.Rescaling(2)
    base = wrapped(lambda x: inner(x) + 1)
    model = wrapped(lambda x: base(x - 7) * 3)
    assert_allclose(keras.Model(inner.output, model.output)(X), (X + 1) * 3)


def test_a_new_head_on_two_nested_models_trains_and_is_saved():
    first, second = layers.Dense(2), layers.Dense(2)
    bases = [wrapped(lambda x, inner=inner: ops.tanh(inner(x))) for inner in (first, second)]
    model = wrapped(lambda x: bases[1](bases[0](x)))
    for _ in range(2):
        joined = keras.Model(model.inputs, layers.Add()([first.output, second.output]))
    assert_allclose(joined.predict(X), first(X) + second(ops.tanh(first(X))))
    joined.compile("sgd", "mse")
    before = model.predict(X)
    joined.train_on_batch(X, X)
    assert not np.allclose(model.predict(X), before)
    joined.save(file := io.BytesIO())
    file.seek(0)
    assert_allclose(keras.saving.load_model(file).predict(X), joined.predict(X))


def test_padding_gets_no_gradient(backend):
    inner = layers.Embedding(5, 2, mask_zero=True)
    base = wrapped(lambda x: layers.GlobalAveragePooling1D()(inner(x)), (4,))
    model, tokens = wrapped(base, (4,)), np.array([[3, 1, 0, 0]])
    rest = keras.Model([*model.inputs, inner.output], model.output)
    vectors = keras.Model(model.inputs, inner.output)(tokens)
    slopes = ops.grad(lambda vectors: rest([tokens, vectors])[:, 0])(vectors)
    assert_allclose(slopes[0, :, 0], [0.5, 0.5, 0, 0])


def test_a_nested_model_that_is_called_twice_is_refused():
    base = base_with(nudge := Nudge())
    model = wrapped(lambda x: base(x) - base(-x))
    with pytest.raises(ValueError, match="is called 2 times"):
        keras.Model(model.inputs, [nudge.output, model.output])


def test_a_tensor_of_an_unrelated_model_is_refused():
    nested(nudge := Nudge())
    model = residual(Nudge())
    with pytest.raises(ValueError, match="not among the model's inputs"):
        keras.Model(model.inputs, [nudge.output, model.output])
