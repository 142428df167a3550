"""Layers and models leave plain private names to their subclasses."""

import io

import numpy as np
import pytest
from numpy.testing import assert_allclose

import keraslite as keras
from keraslite import layers

X = np.random.default_rng(0).normal(size=(8, 4)).astype("float32")
# Keras has these too, so scripts that were written for it already avoid them, or use them.
FROM_KERAS = {"_dtype_policy", "_flatten_layers", "_inbound_nodes", "_trainable"}
NAMES = ["_graph", "_predictor", "_compute", "_prepare", "_run", "_stack", "_arguments", "_names"]


def test_the_base_classes_keep_to_their_prefix():
    inputs = keras.Input((4,))
    models = [keras.Model(inputs, layers.Dense(1)(inputs)), keras.Sequential([layers.Dense(1)])]
    for model in models:
        model.compile("sgd", "mse", metrics=["mae"])
        model.fit(X, X[:, 0], verbose=0, validation_split=0.5)
        model.predict(X), model(X), model.save(io.BytesIO())
    names = {name for x in (*models, keras.Layer(), keras.Model()) for name in dir(x)}
    private = {name for name in names if name[0] == "_" and not name.startswith(("__", "_keras_"))}
    assert private == FROM_KERAS


@pytest.mark.parametrize("base", [keras.Layer, keras.Model, keras.Sequential])
@pytest.mark.parametrize("name", NAMES)
def test_a_sublayer_of_any_name_is_trained_and_saved(base, name, tmp_path):
    class Head(base):
        def __init__(self):
            super().__init__()
            setattr(self, name, layers.Dense(1, kernel_initializer="zeros"))
            if base is keras.Sequential:
                self.add(layers.Identity())

        def call(self, x):
            return getattr(self, name)(x)

    model, twin = (keras.Sequential([keras.Input((4,)), Head()]) for _ in range(2))
    model.compile(keras.optimizers.SGD(0.5), "mse")
    model.train_on_batch(X, X[:, 0])
    model.save_weights(path := tmp_path / "head.weights.h5")
    twin.load_weights(path)
    expected = X @ (X.T @ X[:, 0] / 8) + X[:, 0].mean()
    assert_allclose(twin.predict(X)[:, 0], expected, atol=1e-5)
