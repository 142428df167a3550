"""The NumPy compiler's shortcuts give what its eager operations give."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import keraslite
from keraslite import layers, ops, optimizers
from keraslite.backend import tree
from keraslite.backend.contract import bits
from keraslite.backend.control_flow import loop
from keraslite_numpy import (
    NumpyBackend,
    blas,
    graph,
    narrow_products,
    packing,
    randomness,
    simplify,
    workers,
)
from tests.layer_table import floats
from tests.support import examples


@pytest.fixture
def packs(monkeypatch):
    """The number of updates in each pack made."""
    sizes, packed_loop = [], packing._packed_loop

    def noting(loop, operands, packs):
        sizes.extend(map(len, packs))
        return packed_loop(loop, operands, packs)

    monkeypatch.setattr(packing, "_packed_loop", noting)
    return sizes


def trained(optimizer, eagerly, **first):
    keraslite.config.set_floatx("float64")
    keraslite.utils.set_random_seed(1)
    stack = [layers.Dense(5, "tanh", **first), layers.Dropout(0.3), layers.Dense(2)]
    model = keraslite.Sequential([keraslite.Input((3,)), *stack])
    model.compile(optimizer, "mse", run_eagerly=eagerly)
    model.fit(floats(30, 3), floats(30, 2), 4, 2, verbose=0)
    return [x.numpy() for x in (*model.weights, *model.optimizer.variables)]


@pytest.mark.parametrize(
    ("make", "first", "packed"),
    [
        (optimizers.Adam, {}, 4),
        (lambda: optimizers.SGD(momentum=0.9, nesterov=True), {}, 4),
        (lambda: optimizers.AdamW(global_clipnorm=0.1, use_ema=True), {}, 4),
        (lambda: optimizers.RMSprop(centered=True), {"kernel_constraint": "unit_norm"}, 3),
        (optimizers.Adam, {"kernel_regularizer": "l2"}, 3),
    ],
)
def test_packed_updates_equal_separate_ones(make, first, packed, packs):
    for pair in zip(trained(make(), False, **first), trained(make(), True, **first), strict=True):
        assert_allclose(*pair, rtol=0, atol=1e-12)
    assert max(packs) == packed


def test_packed_carries_may_trade_places_and_be_stacked(packs):
    def run(a, b, c, d):
        def step(carry, row):
            a, b, c, d = carry
            return (b * row + 1, a * row + 1, c * row + 1, ops.sin(d)), a

        return loop(step, (a, b, c, d), ops.arange(1.0, 5.0), 1, 4)

    operands = floats(2, 3), floats(2, 3, seed=1), floats(4), floats(4, seed=1)
    compiled, eager = (tree.flatten(f(*operands)) for f in (keraslite.jit(run), run))
    assert packs == [3]
    for pair in zip(compiled, eager, strict=True):
        assert_array_equal(*pair)


def test_a_large_carry_is_loaded_again_unless_it_is_the_last_result():
    total = keraslite.Variable(np.zeros(1 << 16, "float32"))

    def step(_, row):
        total.assign_add(ops.take(ops.arange(3.0), row))
        return (), ()

    add = keraslite.jit(lambda rows: loop(step, (), rows, 0, 2))
    add(np.array([1, 2]))
    add(np.array([1, 1]))
    assert set(total.numpy()) == {5}
    with pytest.raises(IndexError):
        add(np.array([2, 7]))
    add(np.array([0, 1]))
    assert set(total.numpy()) == {6}
    total.assign(np.ones(total.shape))
    add(np.array([0, 2]))
    assert set(total.numpy()) == {3}


@examples(30)
@given(
    st.integers(0, bits.MASK_64),
    st.lists(st.tuples(st.sampled_from([0, 1, 2]), st.integers(1, 80), st.booleans()), max_size=4),
    st.integers(0, 9),
)
def test_masks_hashed_ahead_are_those_of_their_keys(key, runs, offset):
    kernel, out = randomness._SmallMasks((2, 5)), np.empty((2, 5), bool)
    for spacing, count, is_rare in runs:
        threshold = np.array(2**30 if is_rare else 2**31, np.uint32)
        for _ in range(count):
            key = (key + spacing * bits.KEY_STEP) & bits.MASK_64
            kernel(np.array(key, np.uint64), threshold, np.array(offset), out)
            assert_array_equal(
                out.ravel(), bits.reference(key, (offset + 10,))[offset:] < threshold
            )


@pytest.mark.parametrize("name", ["max", "min", "sum"])
@pytest.mark.parametrize("axis", [(3,), (2, 3), (1,), (2,), (1, 2), (0, 2)], ids=str)
def test_reductions_of_many_rows(name, axis):
    x = floats(5, 7, 3, 6).astype("float64")
    x[1, 2, 0, 3], x[2, 2, 1, 1], x[3, 0, 2, 0] = np.nan, np.inf, -np.inf
    reduce = keraslite.jit(lambda x: getattr(ops, name)(ops.flip(x, 1), axis))
    assert_allclose(reduce(x), getattr(np, name)(x[:, ::-1], axis), rtol=1e-12)


@pytest.mark.parametrize("name", ["max", "min"])
@pytest.mark.parametrize("length", [1, 2, 3, 10, 33, 63])
def test_extrema_of_short_rows_stay_within_them(name, length):
    x = floats(30, 10, length)
    x[1, 2, 0], x[2, 2, -1], x[3, 0, 0], x[4, 9, -1] = np.nan, np.nan, np.inf, -np.inf
    reduce = keraslite.jit(lambda x: getattr(ops, name)(ops.flip(x, 1), -1))
    assert_array_equal(reduce(x), getattr(np, name)(x[:, ::-1], -1))


def test_narrow_products_are_stacked_to_the_same_result(monkeypatch):
    rewritten, stacked = [], narrow_products._stacked

    def noting(node, operands):
        if (result := stacked(node, operands)) is not None:
            rewritten.append(node.op)
        return result

    monkeypatch.setattr(narrow_products, "_stacked", noting)
    monkeypatch.setattr(workers, "cores", lambda: 2)
    monkeypatch.setattr(blas, "architecture", lambda: "SkylakeX")
    # Small integers, so that every order of adding gives the same bits.
    x, w, g = (floats(*shape).round() for shape in ((16384, 48), (48, 40), (16384, 40)))
    with keraslite.config.set_backend("numpy"):
        d_x, d_w = keraslite.jit(ops.grad(lambda x, w: ops.sum(ops.relu(x @ w) * g), (0, 1)))(x, w)
    assert {"matmul", "product"} <= set(rewritten)
    assert_array_equal(d_x, g * (x @ w > 0) @ w.T)
    assert_array_equal(d_w, x.T @ (g * (x @ w > 0)))


@pytest.mark.parametrize("source", ["bool", "uint8", "int32", "uint64", "float32"])
@pytest.mark.parametrize("middle", ["int8", "int64"])
def test_a_second_cast_skips_only_a_cast_that_changes_nothing(source, middle):
    backend, x = NumpyBackend(), np.array([0, 1, 100.5, 127]).astype(source)
    x = ~x if x.dtype.kind in "iu" else x

    def twice(x):
        return backend.cast(backend.cast(x, dtype=np.dtype(middle)), dtype=np.dtype("float64"))

    (result,) = backend.compile(lambda xs: [twice(*xs)])([x])
    assert_array_equal(result, x.astype(middle).astype("float64"))
    param = graph.placeholder(x)
    casts = graph.body_of(simplify.simplify(graph.Block([param], [twice(param)])))
    assert len(casts) == (1 if np.can_cast(source, middle) else 2)


@pytest.mark.parametrize("limit", [6.0, 0.0, -1.0, np.nan, np.inf])
@pytest.mark.parametrize("rows", [1, 5000])
def test_a_cap_keeps_nan_and_the_sign_of_zero(limit, rows):
    x = np.tile(np.float32([np.nan, -np.inf, -0.0, 0.0, 5.0, 6.0, 7.0, np.inf]), (rows, 1))
    capped = keraslite.jit(lambda x: ops.where(x >= limit, limit, x))(x)
    assert capped.numpy().tobytes() == np.where(x >= limit, np.float32(limit), x).tobytes()
