"""The proof that rows do not mix: what it must refuse, and what it must still prove."""

import contextlib
import dataclasses
import json
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose

import keraslite as keras
from benchmarks import workloads
from keraslite import layers, ops
from keraslite.backend import rows, tree, trials
from tests import layer_table
from tests.layer_table import floats
from tests.support import footprint

X = floats(19, 4)


def caught(x):
    with contextlib.suppress(BaseException):
        return ops.reshape(ops.reshape(x, (4, -1))[::-1], x.shape)
    return x


def serialized(x):
    try:
        return x * len(json.dumps(x.shape[0] * 3))
    except TypeError:
        return x


def looped(x):
    return ops.scan(lambda total, _: (total + 1, None), x, length=x.shape[0])[0]


def in_a_branch(x):
    count = ops.cond(ops.array(True) & (ops.array(1) > 0), lambda: x.shape[0], lambda: 0)
    return x * count


@ops.custom_gradient
def centred(x):
    return x - ops.mean(x, 0), lambda upstream: upstream


MIXING = [
    lambda x: x * 2 if x.shape[0] == 3 else x,
    lambda x: x * 2 if len(x) % 4 == 0 else x,
    lambda x: x / min(x.shape[0], 64),
    lambda x: x / x.shape[0] if isinstance(x.shape[0], int) else x,
    lambda x: x / x.shape[0] if type(x.shape[0]) is int else x,
    *(lambda x, n=n: x / (x.shape[0] if type(x.shape[0]) is int else n) for n in (4, 8, 32)),
    lambda x: x * len(str(x.shape[0] * 3)),
    lambda x: x * {3: 2}.get(x.shape[0], 1),
    lambda x: x * ops.size(x),
    lambda x: x + ops.arange(x.shape[0])[:, None],
    lambda x: x + ops.array(np.arange(64.0))[: x.shape[0], None],
    lambda x: x + ops.array(np.arange(64.0))[x.shape[0]],
    lambda x: x + ops.sum(ops.ones(x.shape[0])),
    lambda x: ops.roll(x, 1, 0),
    lambda x: ops.concatenate([x[1:], x[:1]]),
    lambda x: ops.reshape(ops.transpose(x), x.shape),
    lambda x: ops.tile(x, (2, 1))[::2],
    lambda x: x @ ops.transpose(x) @ x,
    lambda x: ops.grad(lambda x: ops.mean(x * x))(x),
    lambda x: centred(x),
    caught,
    serialized,
    looped,
    in_a_branch,
]


@pytest.mark.parametrize("function", MIXING)
def test_a_layer_that_depends_on_the_batch_sees_the_batches_asked_for(function):
    assert footprint(function, X[:5]) is None
    model = keras.Sequential([keras.Input((4,)), layers.Lambda(function)])
    expected = np.concatenate([function(ops.array(X[i : i + 4])) for i in range(0, len(X), 4)])
    assert_allclose(model.predict(X, 4, verbose=0), expected, atol=1e-5)
    assert_allclose(model.predict(X[:3], verbose=0), function(ops.array(X[:3])), atol=1e-5)


A, B = keras.Variable(floats(4)), keras.Variable(floats(4) + 1)
LARGE = floats(4, 100)


def running_sum(x, reverse):
    sums = ops.scan(
        lambda total, row: (total + row,) * 2, x[:, 0], ops.transpose(x), reverse=reverse
    )
    return ops.transpose(sums[1])


# Each differs, where `odd` holds, in one thing that a transcript must note.
DIFFERENCES = {
    "a primitive": lambda x, odd: ops.exp(x) if odd else ops.sin(x),
    "a setting": lambda x, odd: ops.cumsum(x, 0 if odd else 1),
    "a large constant": lambda x, odd: x @ (LARGE + odd),
    "the order of operands": lambda x, odd: ops.subtract(*[x, ops.exp(x)][:: -1 if odd else 1]),
    "the result": lambda x, odd: [ops.exp(x), ops.sin(x)][odd],
    "a variable": lambda x, odd: x * [A.value, B.value][odd],
    "a gradient's point": lambda x, odd: x * ops.grad(lambda w: w @ w)([A.value, B.value][odd]),
    "a loop's direction": running_sum,
    "a branch": lambda x, odd: ops.cond(A[0] > 9, *[x, -x][:: -1 if odd else 1]),
}


@pytest.mark.parametrize("difference", DIFFERENCES)
# The batches asked for have 4 rows and 3. Merged they have 19, which are padded to 32.
@pytest.mark.parametrize("count", [3, 4, 19, 32])
def test_code_that_tells_an_integer_from_a_symbol_sees_the_batches_asked_for(difference, count):
    def function(x):
        return DIFFERENCES[difference](x, type(x.shape[0]) is int and x.shape[0] == count)

    prover = rows.Prover(function)
    assert prover.footprint(X, 5) is not None
    assert prover.footprint(X, count) is None
    model = keras.Sequential([keras.Input((4,)), layers.Lambda(function)])
    expected = np.concatenate([function(ops.array(X[i : i + 4])) for i in range(0, len(X), 4)])
    assert_allclose(model.predict(X, 4, verbose=0), expected, atol=1e-5)
    for size in (3, 19):
        assert_allclose(model.predict(X[:size]), function(ops.array(X[:size])), atol=1e-5)
    model.compile(loss="mae")
    assert model.evaluate(X, expected, 4, verbose=0) < 1e-5


@pytest.mark.parametrize(
    "function",
    [
        lambda x: ops.reshape(x, (ops.shape(x)[0], -1, 2)),
        lambda x: ops.reshape(ops.reshape(x, (-1, 2)) @ np.eye(2), (-1, 4)),
        lambda x: ops.concatenate([ops.zeros((x.shape[0], 1)), x[:, 1:]], 1),
        lambda x: ops.tile(ops.ones((1, 4)), (x.shape[0], 1)) + x,
        lambda x: x if x.shape[0] > 0 and isinstance(x.shape[0], int) else x[::-1],
        lambda x: ops.transpose(ops.cumsum(ops.transpose(x), 0)),
        lambda x: ops.einsum("bi,ij,bj->b", x, np.eye(4), x),
    ],
)
def test_using_the_batch_size_only_in_shapes_is_proved(function):
    assert footprint(function, X) is not None


def test_the_footprint_is_a_rows_share_of_the_largest_tensor():
    assert footprint(lambda x: ops.sum(x @ np.ones((4, 100)), 1), X) == (400, False)


def test_the_proof_leaves_no_symbol_in_a_layer():
    class Notes(layers.Layer):
        def call(self, x):
            self.sizes = [*getattr(self, "sizes", ()), x.shape[0]]
            return x

    layer = Notes()
    assert footprint(layer, X) is not None
    assert {type(size) for size in layer.sizes} == {int}


@pytest.mark.parametrize("name", workloads.STANDARD)
def test_the_benchmarks_models_are_proved_for_predict_and_evaluate(name, monkeypatch):
    proofs, prove = [], rows.Prover.footprint
    monkeypatch.setattr(
        rows.Prover, "footprint", lambda *args: proofs.append(prove(*args)) or proofs[-1]
    )
    spec = dataclasses.replace(workloads.STANDARD[name], batch=2, steps=3, widths=(8, 8))
    model, (x, y) = workloads.compiled_model(keras, spec), spec.data()
    model.predict(x, 2, verbose=0)
    model.evaluate(x, y, 2, verbose=0)
    assert len(proofs) == 5  # Each for 2 rows and for the merged 6, which `predict` pads to 8.
    assert None not in proofs


TABLE = layer_table.rows()
# These choose between cropping and resizing by the images' size.
NEED_THE_SIZE = {"CenterCrop", "RandomCrop"}
# A penalty is summed over the batch, and counts are scattered into one table for all its rows.
NOT_PROVED = {"ActivityRegularization", "CategoryEncoding", "Discretization"}


def symbolic_call(case, unknown):
    def symbol(x):
        if not isinstance(x, np.ndarray):
            return x
        shape = [None if axis in unknown else size for axis, size in enumerate(x.shape)]
        return keras.Input(batch_shape=shape, dtype=x.dtype.name)

    inputs, call = tree.map_structure(symbol, (case.inputs, case.call))
    return case.make(keras)(inputs, **call)


@pytest.mark.parametrize("name", TABLE)
def test_a_built_in_layer_never_looks_at_a_size_and_is_proved(name, monkeypatch):
    looks, look = [], trials.Trial.look
    monkeypatch.setattr(trials.Trial, "look", lambda *args: looks.append(args) or look(*args))
    warnings.simplefilter("ignore")  # Of masks that a layer drops.
    for case in layer_table.varied_cases(TABLE[name], checks=1):
        layer = case.make(keras)
        real = tree.flatten(layer(case.inputs, **case.call))
        config = json.dumps(keras.saving.serialize_keras_object(layer))
        unknown = {0}
        for axis in (1, 2, 3):
            # A layer refuses, as it is built, an unknown size that its weights depend on.
            with contextlib.suppress(ValueError):
                symbolic_call(case, unknown | {axis})
                unknown.add(axis)
        for y, claimed in zip(real, tree.flatten(symbolic_call(case, unknown)), strict=True):
            assert all(a in (None, b) for a, b in zip(claimed.shape, y.shape, strict=True))
        assert not looks or name in NEED_THE_SIZE or '"unroll": true' in config

        arrays = {k: x for k, x in case.call.items() if any(map(np.ndim, tree.flatten(x)))}

        def step(data, case=case, layer=layer):
            x, others, mask = data
            if mask is not None:
                x = tree.map_structure(lambda x, mask: x.with_mask(mask), x, mask)
            return layer(x, **case.call | others | {"training": False})

        prover = rows.Prover(step)
        for count in (3, 1, 2, 16):
            proof = prover.footprint((case.inputs, arrays, case.mask), count)
            assert proof is not None or name in NOT_PROVED, count


def test_predict_adds_no_padding_to_a_metric_that_the_model_does_not_hold():
    seen = keras.metrics.MeanAbsoluteError()

    def noting(x):
        seen.update_state(x, x * 0)
        return x

    model = keras.Sequential([keras.Input((1,)), layers.Lambda(noting)])
    model.predict(np.float32([[0], [0], [0], [0], [10]]))
    assert (float(seen.count), float(seen.result())) == (5, 2)


class Relative(keras.metrics.MeanAbsoluteError):
    """The error over some running total, which it reads before or after its own update."""

    def __init__(self, total):
        super().__init__()
        self.read_total, self.inner = total, keras.metrics.MeanAbsoluteError()

    def update_state(self, y_true, y_pred, sample_weight=None):
        self.inner.update_state(y_true, y_pred)
        super().update_state(y_true / (1 + self.read_total(self)), y_pred)


@pytest.mark.parametrize("case", ["inner", "own", "the loss's", "in a branch", "batch last"])
def test_evaluate_keeps_the_batches_of_a_metric_that_depends_on_them(case):
    model = keras.Sequential([keras.Input((2,)), layers.Identity()])
    metric = {
        "inner": Relative(lambda self: self.inner.result()),
        "own": Relative(lambda self: self.result()),
        "the loss's": Relative(lambda self: model.metrics[0].result()),
        "in a branch": Relative(lambda self: ops.cond(self.result() > 0, 5.0, 1.0)),
        "batch last": lambda y_true, y_pred: ops.transpose(ops.abs(y_true - y_pred)),
    }[case]
    x, y, scores = np.zeros((17, 2)), np.arange(34.0).reshape(17, 2), []
    for eager in (False, True):
        model.compile(loss="mae", metrics=[metric], run_eagerly=eager)
        scores.append(model.evaluate(x, y, 8, verbose=0))
    assert_allclose(*scores, rtol=1e-5)
