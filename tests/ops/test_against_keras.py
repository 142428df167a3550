"""Each op gives what Keras gives: eager, compiled, and as a node of a functional model."""

import inspect

import keras
import numpy as np
import pytest

import keraslite
from keraslite import ops
from keraslite.backend import tree
from tests.ops.numerical_table import ROWS
from tests.ops.table import CALLS, EAGER_CALLS
from tests.parity.running import compiled, eagerly
from tests.support import BACKENDS

# Held to Keras by the tests of convolutions, images, einsum and gradients, or not computations.
TESTED_ELSEWHERE = """average_pool max_pool conv conv_transpose depthwise_conv separable_conv einsum
    grad custom_gradient get_item convert_to_numpy dtype is_tensor ndim shape size print"""


def name_of(call):
    return call[0]


class Invocation:
    """A call as a function of the arrays among its arguments."""

    def __init__(self, call):
        self.name, *arguments = call
        self.leaves, self.structure = tree.split(arguments)
        self.arrays = [leaf for leaf in self.leaves if isinstance(leaf, np.ndarray)]

    def __call__(self, *arrays, module=ops):
        supply = iter(arrays)
        leaves = [next(supply) if isinstance(leaf, np.ndarray) else leaf for leaf in self.leaves]
        args, kwargs = tree.join(self.structure, leaves)
        return getattr(module, self.name)(*args, **kwargs)

    def in_keras(self):
        return self(*map(keras.ops.convert_to_tensor, self.arrays), module=keras.ops)


def assert_same(actual, expected):
    for a, b in zip(tree.flatten(actual), tree.flatten(expected), strict=True):
        np.testing.assert_allclose(np.asarray(a), np.asarray(b), 2e-6, 2e-6, strict=True)


def widened(x):
    return ops.convert_to_tensor(x, "int64") if x.dtype.kind in "iu" else x


def test_every_op_has_a_call():
    public = {name for name in ops.__all__ if inspect.isfunction(getattr(ops, name))}
    called = {row.name.removeprefix("linalg.") for row in ROWS if "image." not in row.name}
    called |= set(map(name_of, CALLS + EAGER_CALLS))
    assert public - set(TESTED_ELSEWHERE.split()) == called


@pytest.mark.parametrize("call", CALLS, ids=name_of)
def test_an_op(call):
    invoke = Invocation(call)
    expected = invoke.in_keras()
    assert_same(invoke(*invoke.arrays), expected)
    for name in BACKENDS:
        with keraslite.config.set_backend(name):
            assert_same(compiled(invoke, *invoke.arrays), expected)
    if invoke.arrays:
        inputs = [keraslite.Input(batch_shape=x.shape, dtype=x.dtype.name) for x in invoke.arrays]
        outputs = tree.flatten(invoke(*inputs))
        assert [(x.shape, x.dtype) for x in outputs] == [
            (x.shape, x.dtype.name) for x in tree.flatten(expected)
        ]
        results = tree.flatten(keraslite.Model(inputs, outputs)(invoke.arrays))
        # A model widens integer data, so that they cannot wrap, and what it computes stays wide.
        wide = tree.flatten(invoke(*map(widened, invoke.arrays)))
        for result, value, other in zip(results, tree.flatten(expected), wide, strict=True):
            is_untouched = call[0] in ("round", "trunc")
            assert_same(result, value if is_untouched else np.asarray(value, other.dtype))


@pytest.mark.parametrize("call", EAGER_CALLS, ids=name_of)
def test_an_op_that_needs_values(call, backend):
    invoke = Invocation(call)
    assert_same(eagerly(invoke, *invoke.arrays), np.asarray(invoke.in_keras()))
    with pytest.raises(TypeError, match="has no value"):
        compiled(invoke, *invoke.arrays)


@pytest.mark.parametrize(
    "function",
    [
        lambda ops, x: ops.reshape(x, (-1, 2, 3)),
        lambda ops, x: ops.mean(x, axis=1),
        lambda ops, x: ops.sum(x, axis=-1, keepdims=True) / 2,
        lambda ops, x: ops.concatenate([x, x], axis=1),
        lambda ops, x: ops.matmul(x, ops.swapaxes(x, 1, 2)),
        lambda ops, x: ops.pad(x, ((0, 0), (1, 1), (0, 2))),
        lambda ops, x: ops.split(x, 3, axis=-1)[1],
        lambda ops, x: ops.argmax(x, axis=-1),
        lambda ops, x: ops.one_hot(ops.cast(x, "int32"), 4),
        lambda ops, x: ops.top_k(x, 2)[1],
        lambda ops, x: ops.tile(x, (1, 1, 2)),
        lambda ops, x: x[:, -1, None, ::2],
        lambda ops, x: ~(x > 0) & (x < 1),
    ],
)
def test_unknown_sizes_stay_unknown(function):
    ours = function(ops, keraslite.Input((None, 6)))
    theirs = function(keras.ops, keras.Input((None, 6)))
    assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
