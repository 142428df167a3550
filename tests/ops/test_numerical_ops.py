"""Each row of the numerical table: values, gradients, unknown sizes, files and every backend."""

import inspect
import operator
import os
import warnings

import keras
import numpy as np
import pytest

import keraslite
from keraslite import ops
from keraslite.backend import tree
from tests.ops.numerical_table import ROWS
from tests.parity.running import BASELINE, assert_close, compiled, eagerly, on_baseline, on_host
from tests.support import BACKENDS

DEPTH = int(os.environ.get("KERASLITE_TEST_DEPTH", "1"))
FAMILIES = {family: [row for row in ROWS if row.family == family] for family, *_ in ROWS}


def each(rows):
    return pytest.mark.parametrize("row", rows, ids=lambda row: row.name)


def narrowed(arrays):
    return [x.astype("float32") if x.dtype == float else x for x in arrays]


def viewed(row):
    return lambda *arrays: row.view(row.call(arrays))


def moving(row):
    """The places of the arrays that have a gradient."""
    return [i for i, x in enumerate(row.arrays) if x.dtype == float and row.differentiable]


def objective(row):
    """A scalar that depends on each finite float of the result, and not linearly."""

    def total(*arrays):
        results = [y for y in tree.flatten(viewed(row)(*arrays)) if y.dtype.kind == "f"]
        finite = [ops.ravel(ops.where(ops.isfinite(y), y, 0)) for y in results]
        terms = [ops.sum(ops.sin(y + np.arange(y.size))) for y in finite]
        return sum(terms, ops.zeros((), "float64"))

    return total


def gradients(row):
    return ops.grad(objective(row), moving(row)) if moving(row) else lambda *_: ()


@each(ROWS)
def test_values(row):
    with warnings.catch_warnings(action="ignore"):  # NumPy warns of a row that is all NaN.
        expected = row.view(row.call(row.arrays, row.oracle))
    with keraslite.config.set_backend(BASELINE):
        wide = compiled(viewed(row), *row.arrays)
        narrow = eagerly(viewed(row), *narrowed(row.arrays))
    for a, b, c in zip(*map(tree.flatten, (wide, narrow, expected)), strict=True):
        assert a.shape == b.shape == np.shape(c)
        assert b.dtype != float
        # Keras's answers, and those for integers, are float32.
        tolerance = 1e-12 if a.dtype == np.asarray(c).dtype == float else 2e-6
        np.testing.assert_allclose(a, c, tolerance, tolerance)
        np.testing.assert_allclose(b, c, 1e-5, 1e-5)


@each([row for row in ROWS if moving(row)])
def test_two_orders_of_gradient_match_finite_differences(row):
    rng, step = np.random.default_rng(0), 1e-6
    directions = {i: rng.normal(size=row.arrays[i].shape) for i in moving(row)}

    def slope(*arrays):
        pairs = zip(gradients(row)(*arrays), directions.values(), strict=True)
        return sum(ops.sum(gradient * direction) for gradient, direction in pairs)

    def difference(function):
        above, below = (
            [x + h * directions[i] if i in directions else x for i, x in enumerate(row.arrays)]
            for h in (step, -step)
        )
        return (on_baseline(function, *above) - on_baseline(function, *below)) / (2 * step)

    assert on_baseline(slope, *row.arrays) == pytest.approx(difference(objective(row)), 1e-6, 1e-7)
    curvatures = on_baseline(ops.grad(slope, moving(row)), *row.arrays)
    curvature = sum(np.sum(x * directions[i]) for i, x in zip(directions, curvatures, strict=True))
    assert curvature == pytest.approx(difference(slope), 1e-5, 1e-6)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("name", [name for name in BACKENDS if name != BASELINE])
def test_other_backends_give_the_same_values_and_gradients(name, family):
    # Compiling is slow. So a family is one program and, but at depth, has one row for each op and
    # the gradient of its first: backends share the rules, and the parity tests cover the rest.
    rows = FAMILIES[family]
    if DEPTH == 1:
        rows = [
            next(row for row in rows if row.name == op)
            for op in dict.fromkeys(x.name for x in rows)
        ]
    first = rows[0]

    def everything(operands):
        return [
            (viewed(row)(*arrays), gradients(row)(*arrays) if DEPTH > 1 or row is first else ())
            for row, arrays in zip(rows, operands, strict=True)
        ]

    operands = [row.arrays for row in rows]
    expected = on_baseline(everything, operands)
    with keraslite.config.set_backend(name):
        for actual, wanted in zip(compiled(everything, operands), expected, strict=True):
            for a, b in zip(tree.flatten(actual), tree.flatten(wanted), strict=True):
                assert_close(a, b, 1e-10 if a.dtype == float else 2e-6)


def symbolic(row, unknown):
    """Inputs whose first `unknown` axes have no known size, and the op's outputs for them."""
    inputs = [
        keraslite.Input(batch_shape=(None,) * unknown + x.shape[unknown:], dtype=x.dtype.name)
        if x.ndim >= unknown and (row.name, i) != ("image.gaussian_blur", 1)
        else keraslite.Input(batch_shape=x.shape, dtype=x.dtype.name)
        for i, x in enumerate(narrowed(row.arrays))
    ]
    return inputs, tree.flatten(row.call(inputs))


@each([row for row in ROWS if row.arrays])
def test_unknown_sizes(row):
    with keraslite.config.set_backend(BASELINE):
        expected = tree.flatten(on_host(row.call(narrowed(row.arrays))))
        for unknown in (1, 2):
            inputs, outputs = symbolic(row, unknown)
            for output, value in zip(outputs, expected, strict=True):
                pairs = zip(output.shape, value.shape, strict=True)
                assert all(size in (None, real) for size, real in pairs)
                assert output.dtype == value.dtype
        actual = keraslite.Model(inputs, outputs)(narrowed(row.arrays))
        for a, b in zip(tree.flatten(on_host(actual)), expected, strict=True):
            np.testing.assert_allclose(a, b, 1e-6, 1e-6)


def test_a_model_of_every_op_is_saved_as_keras_names_them(tmp_path):
    rows = list({row.name: row for row in ROWS if row.arrays}.values())
    inputs, outputs = map(tree.flatten, zip(*(symbolic(row, 0) for row in rows), strict=True))
    arrays, model = (
        [x for row in rows for x in narrowed(row.arrays)],
        keraslite.Model(inputs, outputs),
    )
    model.save(tmp_path / "ops.keras")
    with keraslite.config.set_backend(BASELINE):
        loaded = keraslite.saving.load_model(tmp_path / "ops.keras")
        assert_close(on_host(loaded(arrays)), on_host(model(arrays)), 0)
    for entry in model.get_config()["layers"]:
        if entry["module"].startswith("keras.src.ops."):
            cls = operator.attrgetter(f"{entry['module'][6:]}.{entry['class_name']}")(keras)
            inspect.signature(cls.__init__).bind(None, **entry["config"])


@pytest.mark.parametrize("name", sorted({row.name for row in ROWS}))
def test_the_arguments_are_those_of_keras(name):
    ours, theirs = (
        [(x.name, x.default) for x in inspect.signature(function).parameters.values()]
        for function in map(operator.attrgetter(name), (ops, keras.ops))
    )
    # Keras takes `num_tokens` through **kwargs.
    assert ours[: -1 if name == "multi_hot" else None] == [x for x in theirs if x[0] != "kwargs"]
