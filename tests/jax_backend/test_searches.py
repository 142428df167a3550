"""A model that is gone leaves none of its traces in JAX."""

import gc

import numpy as np
import pytest
from jax.extend.core import Jaxpr

import keraslite
from keraslite import layers
from keraslite_jax import compiler, workspace


def traces_after_a_model(width):
    stack = [layers.Conv1D(width, 2, activation="relu"), layers.MaxPooling1D(), layers.Dropout(0.2)]
    model = keraslite.Sequential([*stack, layers.Flatten(), layers.Dense(2, "softmax")])
    model.compile("adam", "sparse_categorical_crossentropy")
    model.fit(np.ones((8, 5, 2), "float32"), np.arange(8) % 2, batch_size=4, verbose=0)
    del model, stack
    gc.collect()
    return sum(type(item) is Jaxpr for item in gc.get_objects())


@pytest.mark.parametrize("has_workspace", [False, True])
def test_a_model_of_new_shapes_leaves_no_traces(has_workspace, monkeypatch):
    if has_workspace:
        monkeypatch.setattr(compiler, "_LARGEST_SERIAL_ARRAY", 0)
        monkeypatch.setattr(workspace, "FEWEST_BYTES", 0)
        monkeypatch.setattr(workspace, "FEWEST_ELEMENTS", 1)
    with keraslite.config.set_backend("jax"):
        before = traces_after_a_model(3)
        assert traces_after_a_model(5) <= before
