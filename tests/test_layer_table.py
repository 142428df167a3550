"""Every layer against Keras 3: outputs, masks, state, gradients, shapes and configs."""

import json

import jax
import keras
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from keras.src.backend.common import masking

import keraslite
from keraslite import ops
from keraslite.backend import tree
from tests.layer_table import floats, rows
from tests.support import BACKENDS, examples

ROWS = rows()
TOLERANCE = {"rtol": 2e-4, "atol": 2e-5}


def is_float(array):
    return np.dtype(array.dtype).kind == "f"


def symbolic_call(library, layer, case):
    def symbol(leaf):
        is_array = isinstance(leaf, np.ndarray)
        return library.Input(leaf.shape[1:], dtype=leaf.dtype.name) if is_array else leaf

    inputs, call = tree.map_structure(symbol, (case.inputs, case.call))
    return [(x.shape, x.dtype) for x in tree.flatten(layer(inputs, **call))]


def projection(outputs):
    """A scalar that depends on every element of every float output."""
    return sum((y * floats(*y.shape, seed=1)).sum() for y in tree.flatten(outputs) if is_float(y))


def assemble(case, points, attach):
    """The case's inputs, with the floats among them replaced by `points`, and masks attached."""
    supply = iter(points)
    leaves = [next(supply) if is_float(x) else x for x in tree.flatten(case.inputs)]
    masks = tree.flatten(case.mask) if case.mask is not None else [None] * len(leaves)
    leaves = [x if mask is None else attach(x, mask) for x, mask in zip(leaves, masks, strict=True)]
    return tree.pack_sequence_as(case.inputs, leaves)


def run_keras(layer, case, points):
    def attach(x, mask):
        x = jax.numpy.asarray(x) + 0
        masking.set_keras_mask(x, jax.numpy.asarray(mask))
        return x

    def forward(weights, points):
        with keras.StatelessScope(
            list(zip(layer.trainable_weights, weights, strict=True))
        ) as scope:
            outputs = layer(assemble(case, points, attach), **case.call)
        masks = [masking.get_keras_mask(y) for y in tree.flatten(outputs)]
        state = [scope.get_current_value(w) for w in layer.non_trainable_weights]
        state = [
            w.value if new is None else new
            for w, new in zip(layer.non_trainable_weights, state, strict=True)
        ]
        return projection(outputs) + 0.0, (tree.flatten(outputs), masks, state)

    weights = [weight.value for weight in layer.trainable_weights]
    gradients, results = jax.jit(jax.grad(forward, (0, 1), has_aux=True))(weights, points)
    return (*results, *gradients)


def run_keraslite(layer, case, points):
    variables = [keraslite.Variable(point) for point in points]

    def forward():
        points = [variable.value for variable in variables]
        outputs = layer(
            assemble(case, points, lambda x, mask: ops.array(x).with_mask(ops.array(mask))),
            **case.call,
        )
        return projection(outputs) + 0.0, tree.flatten(outputs)

    step = keraslite.value_and_grad(forward, [layer.trainable_weights, variables], has_aux=True)
    (_, outputs), gradients = keraslite.jit(step)()
    return outputs, [y._keras_mask for y in outputs], layer.non_trainable_weights, *gradients


@pytest.mark.parametrize("name", ROWS)
@examples(3)
@given(data=st.data())
def test_layer_matches_keras(name, data):
    case = data.draw(ROWS[name])
    theirs, ours = case.make(keras), case.make(keraslite)
    assert symbolic_call(keraslite, ours, case) == symbolic_call(keras, theirs, case)
    assert [(w.name, w.shape, w.trainable) for w in ours.weights] == [
        (w.name, tuple(w.shape), w.trainable) for w in theirs.weights
    ]
    # Statistics stay positive, since some of them are variances.
    weights = [
        0.5 * floats(*w.shape, seed=seed) if w.trainable else 0.5 + abs(floats(*w.shape, seed=seed))
        for seed, w in enumerate(ours.weights)
    ]
    theirs.set_weights(weights)
    points = [x for x in tree.flatten(case.inputs) if is_float(x)]
    expected = run_keras(theirs, case, points)

    for backend in BACKENDS:
        # Rebuilt from its config, which must therefore hold every argument.
        config = json.loads(json.dumps(keraslite.serialization.serialize_keras_object(ours)))
        twin = keraslite.serialization.deserialize_keras_object(config)
        with keraslite.config.set_backend(backend):
            symbolic_call(keraslite, twin, case)
            twin.set_weights(weights)
            actual = run_keraslite(twin, case, points)
        parts = ("outputs", "masks", "state", "weight gradients", "input gradients")
        for part, got, wanted in zip(parts, actual, expected, strict=True):
            for a, b in zip(got, wanted, strict=True):
                assert (a is None) == (b is None), f"{part} on {backend}"
                if a is not None:
                    np.testing.assert_allclose(
                        np.asarray(a),
                        np.asarray(b),
                        strict=True,
                        err_msg=f"{part} on {backend}",
                        **TOLERANCE,
                    )
