"""Integer data never wrap in a model, and a 16-bit policy never rounds an index."""

import numpy as np
import pytest

import keraslite as keras
from keraslite import layers, ops

pytestmark = pytest.mark.usefixtures("backend")


def energy(x):
    return ops.sum((x + x - 1) * x, axis=1, keepdims=True) / 2


class Energy(keras.Model):
    def call(self, x):
        return energy(x)


def of_ops(dtype):
    inputs = keras.Input((3,), dtype=dtype)
    return keras.Model(inputs, energy(inputs))


MODELS = {
    "sequential": lambda dtype: keras.Sequential([layers.Lambda(energy)]),
    "subclassed": lambda dtype: Energy(),
    "narrow input": of_ops,
}


def assert_energy(model, x):
    expected = ((2.0 * x - 1) * x).sum(1, keepdims=True) / 2
    np.testing.assert_allclose(model(x), expected, rtol=1e-6)
    np.testing.assert_allclose(model.predict(x, verbose=0), expected, rtol=1e-6)


@pytest.mark.parametrize("dtype", ["uint8", "int8", "int16", "uint16"])
@pytest.mark.parametrize("kind", MODELS)
def test_narrow_integers_do_not_wrap(kind, dtype):
    limits = np.iinfo(dtype)
    assert_energy(MODELS[kind](dtype), np.array([[limits.min, 1, limits.max]], dtype))


@pytest.mark.parametrize("kind", ["sequential", "subclassed"])
def test_a_sole_boolean_input_is_numbers(kind):
    assert_energy(MODELS[kind](None), np.array([[True, False, True]]))


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_a_sequential_model_with_no_input_squares_large_counts(dtype):
    assert_energy(MODELS["sequential"](None), np.array([[0, 1, 100_000]], dtype))


def test_booleans_beside_other_inputs_stay_masks_and_ids_stay_indices():
    layer = layers.Lambda(lambda pair: ops.take(np.arange(256) * 2, pair[0])[pair[1]])
    assert layer([np.array([3, 255], "uint8"), np.array([False, True])]).tolist() == [510]


def test_an_image_layer_clips_to_the_images_dtype_and_what_follows_does_not_wrap():
    image = np.array([[0, 255, 255, 0]] * 4, "uint8")[None, :, :, None]
    resizing = layers.Resizing(4, 8, "bicubic")
    resized = np.asarray(resizing(image))
    inputs = keras.Input((4, 4, 1), dtype="uint8")
    alone = keras.Model(inputs, resizing(inputs)).predict(image, verbose=0)
    np.testing.assert_array_equal(alone, resized, strict=True)
    centred = keras.Sequential([resizing, layers.Lambda(lambda x: x - 128)])
    np.testing.assert_array_equal(centred.predict(image, verbose=0), resized - 128.0)


COUNT = 3000
IDS = np.array([[255, 257], [2049, 2997]])


def table():
    """Each id's row is its digits in base 100, which 16 bits hold exactly."""
    return layers.Embedding(COUNT, 2, weights=np.stack(np.divmod(np.arange(COUNT), 100), 1))


class Tokens(layers.Layer):
    def __init__(self):
        super().__init__()
        self.table, self.dense = table(), layers.Dense(1)

    def call(self, ids):
        self.features = self.dense(ids).dtype
        return self.table(ids)


def through_own_cast(x):
    return layers.Lambda(lambda ids: ops.stack([ops.cast(ids, "int32") // 100, ids % 100], -1))(x)


def through_one_hot(x):
    ids = layers.Lambda(lambda x: ops.argmax(ops.one_hot(x, COUNT), -1))(x)
    return ops.stack([ids // 100, ids % 100], -1)


ROUTES = {
    "custom layer": lambda x: Tokens()(x),
    "reshaping": lambda x: table()(layers.Flatten()(layers.Reshape((2, 1))(x))),
    "arithmetic": lambda x: table()(layers.Lambda(lambda x: x + 2999 - 2999)(x)),
    "concatenation": lambda x: table()(layers.Concatenate()([x[:, :1], x[:, 1:]])),
    "nested model": lambda x: keras.Sequential([layers.Identity(), table()])(x),
    "own cast": through_own_cast,
    "one_hot": through_one_hot,
}


@pytest.fixture(params=["mixed_float16", "mixed_bfloat16"])
def half(request):
    keras.mixed_precision.set_global_policy(request.param)
    yield request.param.removeprefix("mixed_")
    keras.mixed_precision.set_global_policy("float32")


@pytest.mark.parametrize("route", ROUTES)
def test_ids_reach_their_own_rows(half, route):
    inputs = keras.Input((2,))
    model = keras.Model(inputs, ROUTES[route](inputs))
    for result in (model(IDS), model.predict(IDS, verbose=0)):
        np.testing.assert_array_equal(np.asarray(result, "float32") @ [100, 1], IDS)


def test_only_indices_escape_the_cast(half):
    class Both(layers.Layer):
        def call(self, ids, features):
            return ops.one_hot(ids, COUNT), features

    ids = IDS.astype("float32")
    hot, features = Both()(ids, ids)
    np.testing.assert_array_equal(ops.argmax(hot, -1), IDS)
    assert features.dtype == half
    (tokens := Tokens())(ids)
    assert tokens.features == half
