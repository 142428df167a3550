"""Every layer against Keras 3: outputs, masks, state, gradients, shapes and configs."""

import json

import jax
import keras
import numpy as np
import pytest
from keras.src.backend.common import KerasVariable, masking

import keraslite
from keraslite import ops
from keraslite.backend import tree
from tests.layer_table import floats, rows, varied_cases
from tests.support import BACKENDS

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
    gradient = jax.grad(forward, (0, 1), has_aux=True)
    gradients, results = jax.jit(gradient)(weights, points)
    if any(np.isnan(x).any() for x in jax.tree.leaves(gradients)):
        # Compiled, JAX's gradient of a maximum is NaN when XLA rounds its operand in two ways.
        gradients, results = gradient(weights, points)
    return (*results, *gradients)


def run_keraslite(layer, case, points, compiled):
    variables = [keraslite.Variable(point) for point in points]

    def attach(x, mask):
        return ops.array(x).with_mask(ops.array(mask))

    def forward():
        outputs = layer(assemble(case, [v.value for v in variables], attach), **case.call)
        return projection(outputs) + 0.0, tree.flatten(outputs)

    step = keraslite.value_and_grad(forward, [layer.trainable_weights, variables], has_aux=True)
    (_, outputs), gradients = (keraslite.jit(step) if compiled else step)()
    return outputs, [y._keras_mask for y in outputs], layer.non_trainable_weights, *gradients


def rebuilt(layer, writer, reader):
    """A layer of `reader`, from the config that `writer` gives as JSON."""
    config = json.loads(json.dumps(writer.saving.serialize_keras_object(layer)))
    return reader.saving.deserialize_keras_object(config)


def assert_same_results(actual, expected, where):
    parts = ("outputs", "masks", "state", "weight gradients", "input gradients")
    for part, got, wanted in zip(parts, actual, expected, strict=True):
        for a, b in zip(got, wanted, strict=True):
            assert (a is None) == (b is None), f"{part}, {where}"
            if a is not None:
                a, b = np.asarray(a), np.asarray(b)
                np.testing.assert_allclose(
                    a, b, strict=True, err_msg=f"{part}, {where}", **TOLERANCE
                )


def check(case):
    theirs, ours = case.make(keras), case.make(keraslite)
    assert type(rebuilt(ours, keraslite, keras)) is type(theirs)
    # Layers made from configs must compute the same, so the configs hold every argument.
    runs = [
        (ours, "numpy", False),
        (rebuilt(theirs, keras, keraslite), "numpy", True),
        *(
            (rebuilt(ours, keraslite, keraslite), name, True)
            for name in BACKENDS
            if name != "numpy"
        ),
    ]
    signature = symbolic_call(keras, theirs, case)
    # Statistics stay positive, since some of them are variances.
    weights = [
        0.5 * floats(*w.shape, seed=seed) if w.trainable else 0.5 + abs(floats(*w.shape, seed=seed))
        for seed, w in enumerate(theirs.weights)
    ]
    theirs.set_weights(weights)
    points = [x for x in tree.flatten(case.inputs) if is_float(x)]
    expected = run_keras(theirs, case, points)

    for layer, backend, compiled in runs:
        with keraslite.config.set_backend(backend):
            assert symbolic_call(keraslite, layer, case) == signature
            assert [(w.name, w.shape, w.trainable) for w in layer.weights] == [
                (w.name, tuple(w.shape), w.trainable) for w in theirs.weights
            ]
            layer.set_weights(weights)
            actual = run_keraslite(layer, case, points, compiled)
        assert_same_results(actual, expected, f"on {backend}, {compiled=}")


@pytest.fixture(autouse=True)
def _skip_keras_initializers(monkeypatch):
    """Each would compile a random generator, for weights that are then replaced."""

    def initialize(variable, initializer):
        variable._initialize(np.zeros(variable.shape, variable.dtype))

    monkeypatch.setattr(KerasVariable, "_initialize_with_initializer", initialize)


@pytest.mark.parametrize("name", ROWS)
def test_layer_matches_keras(name):
    for case in varied_cases(ROWS[name]):
        print(case)  # Shown if it fails.
        check(case)


def test_every_layer_outside_preprocessing_that_keras_has_is_in_the_table():
    names = {
        member.__name__
        for member in vars(keraslite.layers).values()
        if isinstance(member, type) and issubclass(member, keraslite.Layer)
        if ".preprocessing." not in member.__module__ and hasattr(keras.layers, member.__name__)
    }
    # Wrapper has no `call`, and JaxLayer needs one backend. Both are compared in tests/interop.
    assert names - set(ROWS) == {"Layer", "InputLayer", "Wrapper", "JaxLayer"}
