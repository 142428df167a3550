"""A user's mistake shows their frames, and few of keraslite's."""

import traceback
from pathlib import Path

import numpy as np
import pytest

import keraslite
from keraslite import config, layers, ops

X = np.ones((4, 3), "float32")


@pytest.fixture(autouse=True)
def _filtering():
    config.enable_traceback_filtering()
    yield
    config.disable_traceback_filtering()


def helper(x):
    return ops.matmul(x, ops.ones((7, 7)))


class BadCall(layers.Layer):
    def call(self, inputs):
        return helper(inputs)


class BadBuild(layers.Layer):
    def build(self, input_shape):
        helper(ops.ones((1, 3)))


class BadValue(layers.Layer):
    """It fails only once the compiled step has values."""

    def call(self, inputs):
        return ops.take(inputs, ops.cast(inputs[0] * 9, "int32"), axis=1)


class Outer(keraslite.Model):
    def __init__(self, inner):
        super().__init__()
        self.inner = keraslite.Sequential([inner])
        self.offset = self.add_weight()
        self.compile("sgd", "mse")

    def call(self, inputs):
        return self.inner(inputs) + self.offset


def mapped(layer):
    return keraslite.data.Dataset.from_tensor_slices(X).batch(2).map(layer).prefetch(1)


ACTIONS = {
    "call": lambda layer: Outer(layer)(X),
    "fit": lambda layer: Outer(layer).fit(X, X, verbose=0),
    "evaluate": lambda layer: Outer(layer).evaluate(X, X, verbose=0),
    "predict": lambda layer: Outer(layer).predict(X, verbose=0),
    "train_on_batch": lambda layer: Outer(layer).train_on_batch(X, X),
    "jit": lambda layer: keraslite.jit(Outer(layer))(X),
    "build": lambda layer: Outer(layer).build((None, 3)),
    "grad": lambda layer: ops.grad(Outer(layer))(X),
    "dataset": lambda layer: list(mapped(layer)),
    "element_spec": lambda layer: mapped(layer).element_spec,
    "index": lambda layer: mapped(layer)[0],
    "reduce": lambda layer: mapped(layer).reduce(0, np.add),
    "split": lambda layer: keraslite.utils.split_dataset(mapped(layer).filter(np.any), 0.5),
    "adapt": lambda layer: layers.Normalization().adapt(mapped(layer)),
    "symbolic": lambda layer: layer(keraslite.Input((3,))),
    "sequential": lambda layer: keraslite.Sequential([keraslite.Input((3,)), layer]),
}


def frames(action, layer):
    """The functions of this file that the error shows, and the number of other frames."""
    with pytest.raises((ValueError, IndexError)) as caught:
        ACTIONS[action](layer)
    own, others = [], 0
    error = traceback.TracebackException.from_exception(caught.value)
    while error is not None:
        own += [x.name for x in error.stack if Path(x.filename) == Path(__file__)]
        others += sum(Path(x.filename) != Path(__file__) for x in error.stack)
        error = error.__cause__ or error.__context__
    return own, others


@pytest.mark.parametrize("action", ACTIONS)
@pytest.mark.parametrize(("layer", "method"), [(BadCall, "call"), (BadBuild, "build")])
def test_a_mistake_shows_the_users_frames(backend, action, layer, method):
    own, others = frames(action, layer())
    assert [method, "helper"] == own[own.index("helper") - 1 :][:2]
    assert others <= 4


def test_so_does_one_that_a_compiled_step_finds(backend):
    own, others = frames("fit", BadValue())
    assert own[-2:] == ["call", "call"]
    assert others <= 4


def test_the_switch_shows_all():
    assert config.is_traceback_filtering_enabled()
    config.disable_traceback_filtering()
    assert not config.is_traceback_filtering_enabled()
    assert frames("fit", BadCall())[1] > 10
