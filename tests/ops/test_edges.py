"""Indexing by NumPy's rules, numerical edges, and the mistakes that ops refuse."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import keraslite
from keraslite import ops
from tests.parity.running import compiled, eagerly
from tests.support import examples

BLOCK = np.arange(60, dtype="float32").reshape(3, 4, 5)
X = BLOCK[0]

_bound = st.none() | st.integers(-6, 6)
_entries = st.one_of(
    st.integers(-4, 4),
    st.builds(slice, _bound, _bound, st.sampled_from([None, 2, -1, -3])),
    st.sampled_from([None, ..., [], [0, 2], [-1], [[1], [0]], [0, 4], np.array([2, 1], "uint8")]),
    st.sampled_from([np.array([True, False, True]), BLOCK[0] % 3 == 0, np.array(1)]),
)


@examples(400)
@given(st.lists(_entries, max_size=4).map(tuple))
def test_indexing_is_numpys(key):
    try:
        expected = BLOCK[key]
    except (IndexError, DeprecationWarning):  # Before 2.3, NumPy only warns if the result is empty.
        with pytest.raises((IndexError, ValueError)):
            ops.array(BLOCK)[key]
        return
    try:
        np.testing.assert_array_equal(ops.array(BLOCK)[key].numpy(), expected, strict=True)
    except IndexError:
        # NumPy overlooks an index out of range when nothing is selected.
        assert not expected.size


def test_traced_indices_count_from_the_end_and_carry_gradients(backend):
    slopes = compiled(ops.grad(lambda x, i: x[i, 1:3] * 2), X, np.array([-1, 0, -1], "int32"))
    np.testing.assert_array_equal(slopes[:, 1], [2, 0, 0, 4])
    assert slopes.sum() == 12


@pytest.mark.parametrize(
    ("function", "value", "message"),
    [
        (lambda i: ops.array(X)[i], [1, 4], "Index 4 is out of range for axis 0 of size 4"),
        (lambda i: ops.take(X, i, axis=1), [-6], "Index -6 is out of range for axis 1"),
        (lambda i: ops.take(X, i, axis=1), [2**32 + 1], "Index 4294967297"),
        (lambda i: ops.take_along_axis(X, i, 0), [[7]], "Index 7"),
        (lambda i: ops.slice(X, i, (2, 2)), [3, 0], "2 elements from position 3"),
        (lambda i: ops.slice_update(X, i, X[:2]), [0, 1], "5 elements from position 1"),
        (lambda i: ops.scatter(i, [1.0], (3,)), [[3]], "Index 3"),
        (lambda i: ops.scatter_update(X, i, 0.0), [[1], [1]], "one index twice"),
        (lambda i: ops.segment_sum(X, i, 2), [0, 1, 2, 0], "segment id 2"),
        (lambda i: ops.one_hot(i, 3), [2**32 + 1], "received 4294967297"),
        (lambda i: ops.one_hot(i, 3), [1.5], "1.5 is not a whole number"),
        (lambda i: ops.sparse_categorical_crossentropy(i, X), [0, 1, 5, 0], "label 5"),
        (lambda i: ops.switch(i, [lambda: 1.0]), 1, "index 1"),
        (lambda i: 7 // i, [1, 0], "division by zero"),
        (lambda i: 2**i, [-1], "no negative integer power"),
        (lambda i: i & 1, [2], "logical"),
    ],
)
def test_a_bad_value_is_the_same_error_eager_and_compiled(function, value, message, backend):
    for run in (eagerly, compiled):
        with pytest.raises((ValueError, ZeroDivisionError), match=message):
            run(function, np.array(value))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda: ops.add(X, X.T), r"\(4, 5\) and \(5, 4\) cannot be broadcast"),
        (lambda: ops.matmul(X, X), "Cannot multiply matrices"),
        (lambda: ops.reshape(X, (-1, 3)), r"Cannot reshape a tensor of shape \(4, 5\)"),
        (lambda: ops.reshape(X, (None, 5)), "write -1"),
        (lambda: ops.sum(X, axis=2), "Axis 2 is out of range"),
        (lambda: ops.sum(X, axis=(0, -2)), "same axis twice"),
        (lambda: ops.max(X[:0], axis=0), "empty axis"),
        (lambda: ops.squeeze(X, 0), "size is not 1"),
        (lambda: ops.split(X, 3), "3 equal parts"),
        (lambda: ops.stack([]), "nothing to join"),
        (lambda: ops.concatenate([X, X.T]), "other axes must match"),
        (lambda: ops.pad(X, 1, constant_values=(1, 2)), "one number"),
        (lambda: ops.pad(X, -1), "non-negative"),
        (lambda: ops.slice(X, (3, 0), (2, 2)), "does not fit"),
        (lambda: ops.take(X, [0.5]), "must be integers"),
        (lambda: ops.top_k(X, 6), "top 6"),
        (lambda: ops.norm(X, "trace"), "no norm with ord='trace'"),
        (lambda: ops.cond(X > 0, list, list), "one condition"),
        (lambda: ops.array(["a"]), "not numbers"),
        (lambda: ops.add(X, None), "not numbers"),
        (lambda: ops.cast(X, "float31"), "Unknown dtype 'float31'"),
        (lambda: ops.cast(X, "complex64"), "not complex64"),
        (lambda: compiled(lambda: ops.while_loop(bool, abs, 1)), "maximum_iterations"),
    ],
)
def test_a_bad_call_names_its_cause(function, message):
    with pytest.raises((ValueError, TypeError), match=message):
        function()


def test_the_remainder_of_floats_is_numpys():
    a, b = np.float32([1, -1, 0.3, 1e6, 5.5, 6]), np.float32([0.1, 0.1, -0.1, 0.7, -2, 3])
    np.testing.assert_array_equal(ops.mod(a, b), a % b)
    np.testing.assert_array_equal(ops.floor_divide(a, b), np.floor(a.astype(float) / b))


def test_unsigned_ids_are_counted():
    ids = np.array([2, 0, 2], "uint8")
    assert ops.bincount(ids).tolist() == [1, 0, 2]
    assert ops.bincount(ids, np.full(3, 200, "uint8")).tolist() == [200, 0, 400]
    assert ops.segment_sum([1, 2, 4], ids).tolist() == [2, 0, 5]


def test_large_integers_are_told_apart():
    x = ops.array([2**24 + 1, 2**24 + 3])
    assert not ops.isclose(x, x - 1, 0, 0).any()
    assert float(ops.var(x)) == 1
    assert ops.tensordot(x, [1, -1], np.int64(1)).item() == -2


def test_logarithms_of_exact_powers_are_whole(backend):
    assert ops.log2(2.0 ** np.arange(30, dtype="float32")).tolist() == list(range(30))


def test_half_precision_is_added_up_in_float32(backend):
    x = np.full(70_000, 1.5, "float16")
    mean, norm = compiled(lambda x: (ops.mean(x), ops.norm(x)), x)
    assert (mean.dtype, mean, norm) == ("float16", 1.5, np.float16(1.5 * 70_000**0.5))


@pytest.mark.parametrize(
    "loss",
    [
        lambda z: ops.binary_crossentropy([1.0], ops.sigmoid(z[:1])),
        lambda z: ops.categorical_crossentropy([1.0, 0.0], ops.softmax(z)),
        lambda z: ops.sparse_categorical_crossentropy(0, ops.softmax(z)),
    ],
)
def test_a_confident_mistake_keeps_its_loss_and_gradient(loss):
    logits = ops.array([-30.0, 0.0])
    assert (float(loss(logits)), float(ops.grad(loss)(logits)[0])) == pytest.approx((30, -1))


def test_segments_are_counted_where_values_are_known():
    assert ops.segment_sum([1, 2, 4], [2, 0, 2]).tolist() == [2, 0, 5]


def test_while_loop_without_a_limit_runs_eagerly():
    assert int(ops.while_loop(lambda n: n < 100, lambda n: n * 3, 1)) == 243


def test_questions_about_a_tensor():
    x, symbolic = ops.array(X), keraslite.Input((5,), dtype="int32")
    assert (ops.shape(x), ops.ndim(x), ops.dtype(x)) == ((4, 5), 2, "float32")
    assert (ops.shape(symbolic), ops.dtype(symbolic)) == ((None, 5), "int32")
    assert ops.is_tensor(x) and not ops.is_tensor(X)
    assert int(ops.size(x)) == 20
    assert ops.nn.relu is ops.relu
