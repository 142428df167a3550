"""What the comparisons of losses, metrics and optimizers with Keras share."""

import inspect
import json

import jax
import keras
import numpy as np
from hypothesis import strategies as st

import keraslite
from tests.support import BACKENDS

seeds = st.integers(0, 2**16).map(np.random.default_rng)


def arguments(**choices):
    """Keyword arguments, each drawn from its list."""
    return st.fixed_dictionaries({name: st.sampled_from(x) for name, x in choices.items()})


def each_backend():
    for name in BACKENDS:
        with keraslite.config.set_backend(name):
            yield name


def assert_close(actual, expected, rtol=2e-5, atol=2e-6):
    for ours, theirs in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        assert np.shape(ours) == np.shape(theirs)
        np.testing.assert_allclose(np.asarray(ours), np.asarray(theirs), rtol, atol, False)


def public(module, base):
    """The names of a module's classes below `base`."""
    members = vars(module).items()
    return {
        name for name, x in members if inspect.isclass(x) and issubclass(x, base) and name[0] != "_"
    } - {base.__name__}


def assert_round_trip(ours, module, keras_module):
    """Keras reads our config and we read the one it then writes, with nothing lost."""
    theirs = keras_module.deserialize(json.loads(json.dumps(module.serialize(ours))))
    assert type(theirs) is getattr(keras_module, type(ours).__name__)
    written = json.dumps(keras.saving.serialize_keras_object(theirs))
    back = module.deserialize(json.loads(written))
    assert type(back) is type(ours)
    assert json.dumps(back.get_config()) == json.dumps(ours.get_config())


def targets_and_outputs(kind, rng, shape):
    """Random data for a kind of loss or metric. The classes are on the last axis."""
    logits = rng.normal(size=shape).astype("float32")
    softmax = np.exp(logits) / np.exp(logits).sum(-1, keepdims=True)
    sigmoid = 1 / (1 + np.exp(-logits))
    labels = rng.integers(0, shape[-1], shape[:-1])
    bits = rng.integers(0, 2, shape).astype("float32")
    return {
        "real": (2 * rng.normal(size=shape).astype("float32"), logits),
        "positive": (rng.uniform(0.1, 3, shape).astype("float32"), np.exp(logits)),
        "binary": (bits, sigmoid),
        "one_hot": (np.eye(shape[-1], dtype="float32")[labels], softmax),
        "sparse": (labels, softmax),
        "one_real": (logits.mean(-1, keepdims=True), logits),
        "ids": (labels, softmax.argmax(-1)),
    }[kind]
