"""Text and lookup layers run before the compiled part of a model."""

import numpy as np
import pytest

import keraslite
from keraslite import Input, Model, Sequential, layers, ops
from keraslite.backend import tree

TEXTS = ["a b", "b", "c a a"]


def vectorizer(**options):
    return layers.TextVectorization(vocabulary=["a", "b"], output_mode="count", **options)


def mixed():
    text, number = Input((1,), dtype="string", name="text"), Input((1,), name="number")
    code = Input((1,), dtype="int64", name="code")
    inner = Sequential([Input((1,), dtype="string"), vectorizer(), layers.Dense(2)])
    lookup = layers.IntegerLookup(vocabulary=[2**40 + 1], output_mode="one_hot")(code + 1)
    parts = [inner(text), layers.Dense(2)(number), ops.cast(lookup, "float32")]
    model = Model([text, number, code], ops.concatenate(parts, axis=1))
    return model, {"text": TEXTS, "number": np.ones(3), "code": np.array([2**40, 0, 2**40])}


def deferred():
    return Sequential([Sequential([vectorizer()]), layers.Dense(2)]), np.array(TEXTS)


def shaped():
    return Sequential([vectorizer(input_shape=(1,)), layers.Dense(2)]), np.array(TEXTS)[:, None]


@pytest.mark.parametrize("make", [mixed, deferred, shaped])
def test_the_stage_and_the_compiled_rest_equal_a_direct_call(backend, make):
    model, raw = make()
    staged = model._keras_host_stage()(raw)
    assert all(x.dtype.kind in "if" and len(x) == 3 for x in tree.flatten(staged))
    np.testing.assert_allclose(keraslite.jit(model)(staged), model(raw), rtol=1e-6)
    np.testing.assert_allclose(model.predict(raw, batch_size=2, verbose=0), model(raw), rtol=1e-6)


def test_every_weight_trains_behind_a_stage():
    model, raw = mixed()
    np.testing.assert_array_equal(model(raw)[:, -1], [1, 0, 1])
    before = model.get_weights()
    model.compile("sgd", "mse")
    model.fit(raw, np.ones((3, 6)), verbose=0)
    assert not any(map(np.array_equal, before, model.get_weights()))


def test_a_model_of_numbers_has_no_stage():
    assert Sequential([layers.Dense(1)])._keras_host_stage() is None
    assert Model()._keras_host_stage() is None


def test_weights_before_a_host_layer_are_refused_by_the_stage():
    x = Input((2,))
    model = Model(x, layers.Hashing(4)(ops.argmax(layers.Dense(3, name="early")(x), axis=1)))
    assert model(np.ones((5, 2))).shape == (5,)
    with pytest.raises(ValueError, match="'early' has trainable weights"):
        model._keras_host_stage()(np.ones((5, 2)))


def test_text_and_numbers_are_not_mistaken_for_each_other():
    model, raw = mixed()
    with pytest.raises(TypeError, match="'text' takes strings"):
        model(raw | {"text": np.ones(3)})
    with pytest.raises(TypeError, match="'number' takes float32"):
        model(raw | {"number": TEXTS})
