"""A model that is gone leaves none of its traces in JAX."""

import gc

import numpy as np
from jax.extend.core import Jaxpr

import keraslite
from keraslite import layers


def traces_after_a_model(width):
    stack = [layers.Conv1D(width, 2, activation="relu"), layers.MaxPooling1D(), layers.Dropout(0.2)]
    model = keraslite.Sequential([*stack, layers.Flatten(), layers.Dense(2, "softmax")])
    model.compile("adam", "sparse_categorical_crossentropy")
    model.fit(np.ones((8, 5, 2), "float32"), np.arange(8) % 2, batch_size=4, verbose=0)
    del model, stack
    gc.collect()
    return sum(type(item) is Jaxpr for item in gc.get_objects())


def test_a_model_of_new_shapes_leaves_no_traces():
    with keraslite.config.set_backend("jax"):
        before = traces_after_a_model(3)
        assert traces_after_a_model(5) <= before
