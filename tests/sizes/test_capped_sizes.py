"""Sizes that stop growing with an unknown one, and sizes that stay behind in caches."""

import functools

import numpy as np
import pytest
from numpy.testing import assert_allclose

import keraslite as keras
from keraslite import layers, ops
from tests.layer_table import floats

CUTS = {
    "min": lambda x: x[:, : min(x.shape[1], 20)],
    "look, then slice": lambda x: (x * (len(x[0]) / x.shape[1]))[:, :20],
    "slice, then look": lambda x: x[:, :20] * (len(x[0, :20]) / x[:, :20].shape[1]),
}


class Cut(layers.Layer):
    """Keeps the first 20 steps, with a head of its own if `units` is given."""

    def __init__(self, cut, units=None, **kwargs):
        super().__init__(**kwargs)
        self.cut, self.head = cut, units and layers.Dense(units, use_bias=False)

    def call(self, x):
        kept = ops.reshape(CUTS[self.cut](x), (x.shape[0], -1))
        return self.head(kept) if self.head else kept


def check_head(model, path):
    x = floats(3, 27, 2)
    expected = x[:, :20].reshape(3, 40) @ model.get_weights()[0]
    model.save(path / "model.keras")
    loaded = keras.saving.load_model(path / "model.keras", custom_objects={"Cut": Cut})
    assert_allclose(loaded.predict(x, verbose=0), expected, atol=1e-5)


@pytest.mark.parametrize("cut", CUTS)
def test_the_next_layer_is_built_for_the_cap(backend, tmp_path, cut):
    steps = keras.Input((None, 2))
    kept = Cut(cut)(steps)
    assert kept.shape == (None, None)
    check_head(keras.Model(steps, layers.Dense(3, use_bias=False)(kept)), tmp_path)


@pytest.mark.parametrize("cut", CUTS)
def test_a_sublayer_is_built_for_the_cap(backend, tmp_path, cut):
    check_head(keras.Sequential([keras.Input((None, 2)), Cut(cut, 3)]), tmp_path)


def test_a_cap_outlasts_a_layer_that_looks_at_it():
    scaled = layers.Lambda(lambda x: x / x.shape[1] ** 0.5)(keras.Input((None, 2))[:, :20])
    head = layers.Dense(3)
    head(layers.Flatten()(scaled))
    assert head.kernel.shape == (40, 3)


def test_a_size_that_grows_slowly_has_no_cap():
    few = layers.Lambda(lambda x: x[:, : 1 + int(x.shape[1]) // 500])(keras.Input((None, 2)))
    with pytest.raises(ValueError, match="known number of features"):
        layers.Dense(3)(layers.Flatten()(few))


@pytest.mark.parametrize("length", [1, 7, 12])
def test_a_cache_may_be_keyed_by_a_size(backend, length):
    tables = {}

    @functools.cache
    def positions(n):
        return np.arange(n, dtype="float32")

    def add_positions(x):
        return x + tables.setdefault(x.shape[1], positions(x.shape[1]))

    model = keras.Sequential([keras.Input((None,)), layers.Lambda(add_positions)])
    x = floats(2, length)
    assert_allclose(model.predict(x, verbose=0), x + np.arange(length), rtol=1e-6)


class MeanOverBuiltSteps(layers.Layer):
    def build(self, input_shape):
        self.steps = input_shape[1]

    def call(self, x):
        return ops.sum(x, 1) / (self.steps or 1)


def test_a_config_that_states_the_length_of_a_slice_is_built_with_it(backend):
    steps = keras.Input((None, 2))
    config = keras.Model(steps, MeanOverBuiltSteps()(steps[:, :5])).get_config()
    config["layers"][-1]["inbound_nodes"][0]["args"][0]["config"]["shape"] = [None, 5, 2]
    with keras.saving.custom_object_scope({"MeanOverBuiltSteps": MeanOverBuiltSteps}):
        model = keras.Model.from_config(config)
    x = floats(3, 9, 2)
    assert_allclose(model(x), x[:, :5].mean(1), atol=1e-6)
