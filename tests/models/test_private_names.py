"""Layers and models leave plain private names to their subclasses."""

import ast
import importlib
import inspect
import io
import pkgutil
import textwrap

import numpy as np
import pytest
from numpy.testing import assert_allclose

import keraslite as keras
from keraslite import layers

X = np.random.default_rng(0).normal(size=(8, 4)).astype("float32")
# Keras has these too, so scripts that were written for it already avoid them, or use them.
FROM_KERAS = {"_dtype_policy", "_flatten_layers", "_inbound_nodes", "_trainable"}
# Keras's files store sublayers under these.
IN_FILES = {
    ("MultiHeadAttention", "_dropout_layer"),
    ("MultiHeadAttention", "_gate_dense"),
    ("Pipeline", "_pipeline_layers"),
    ("TextVectorization", "_lookup_layer"),
}
NAMES = ["_graph", "_predictor", "_compute", "_prepare", "_run", "_stack", "_arguments", "_names"]


def plain_private(names):
    return {name for name in names if name[0] == "_" and not name.startswith(("__", "_keras_"))}


def descendants(cls):
    return {x for child in cls.__subclasses__() for x in (child, *descendants(child))}


def names_of(cls):
    """Those of the class, and the attributes that its methods set on any object."""
    nodes = ast.walk(ast.parse(textwrap.dedent(inspect.getsource(cls))))
    attributes = [x for x in nodes if isinstance(x, ast.Attribute)]
    return {*vars(cls), *(x.attr for x in attributes if isinstance(x.ctx, ast.Store))}


def test_every_built_in_layer_keeps_to_its_prefix():
    for module in pkgutil.walk_packages(keras.__path__, "keraslite."):
        if not module.name.endswith("__main__"):
            importlib.import_module(module.name)
    built_in = [x for x in descendants(keras.Layer) if x.__module__.startswith("keraslite.")]
    bases = {x for cls in built_in for x in cls.__mro__ if x.__module__.startswith("keraslite.")}
    found = {(x.__name__, name) for x in bases for name in plain_private(names_of(x)) - FROM_KERAS}
    assert len(bases) > 110 and found == IN_FILES


@pytest.mark.parametrize(
    ("base", "arguments", "name"),
    [
        (layers.MultiHeadAttention, (2, 3), "_projection"),
        (layers.LSTM, (4, "tanh"), "_states"),
        (layers.Conv1D, (4, 1), "_convolve"),
        (layers.Dropout, (0.0,), "_rate"),
        (layers.BatchNormalization, (), "_axes"),
    ],
)
def test_a_subclass_of_a_built_in_layer_trains_and_saves_its_own(base, arguments, name, tmp_path):
    class Headed(base):
        def __init__(self):
            super().__init__(*arguments)
            setattr(self, name, layers.Dense(1, kernel_initializer="zeros"))

        def call(self, *args, training=False):
            return getattr(self, name)(super().call(*args))

    def made():
        inputs = keras.Input((2, 2))
        operands = [inputs] * (2 if base is layers.MultiHeadAttention else 1)
        return keras.Model(inputs, layers.Flatten()(Headed()(*operands))[:, :1])

    model, twin, x = made(), made(), X.reshape(8, 2, 2)
    model.compile("sgd", "mse")
    model.train_on_batch(x, X[:, :1])
    assert np.any(getattr(model.layers[1], name).kernel.numpy() != 0)
    model.save_weights(path := tmp_path / "headed.weights.h5")
    twin.load_weights(path)
    assert_allclose(twin.predict(x, verbose=0), model.predict(x, verbose=0))


def test_the_base_classes_keep_to_their_prefix():
    inputs = keras.Input((4,))
    models = [keras.Model(inputs, layers.Dense(1)(inputs)), keras.Sequential([layers.Dense(1)])]
    for model in models:
        model.compile("sgd", "mse", metrics=["mae"])
        model.fit(X, X[:, 0], verbose=0, validation_split=0.5)
        model.predict(X), model(X), model.save(io.BytesIO())
    names = {name for x in (*models, keras.Layer(), keras.Model()) for name in dir(x)}
    assert plain_private(names) == FROM_KERAS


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
