"""A compiled gradient computes bfloat16 in float32, and still rounds where the program says."""

import numpy as np
import pytest
from ml_dtypes import bfloat16
from numpy.testing import assert_allclose, assert_array_equal

import keraslite
from keraslite import layers, ops

X = np.random.default_rng(0).normal(size=(8, 6)).astype("float32")


def with_gradient(function):
    """`function`, compiled beside its gradient."""
    return keraslite.jit(lambda x: (function(x), ops.grad(lambda x: ops.sum(function(x)))(x)))


def test_only_a_program_with_a_gradient_skips_the_roundings_in_between():
    def detour(x):
        return (x + 256) - 256

    x = X.astype(bfloat16)
    values, slopes = with_gradient(detour)(x)
    assert (values.dtype, slopes.dtype) == ("bfloat16", "bfloat16")
    assert_allclose(np.float32(values), np.float32(x), atol=1e-4)
    assert_array_equal(keraslite.jit(detour)(x), (x + bfloat16(256)) - bfloat16(256))


def test_a_cast_to_bfloat16_rounds():
    values, _ = with_gradient(lambda x: ops.cast(ops.cast(x, "bfloat16"), "float32"))(X)
    assert_array_equal(values, X.astype(bfloat16).astype("float32"))


@pytest.mark.parametrize("in_a_branch", [False, True])
def test_a_maximum_finds_its_operand_again(in_a_branch):
    def peaks(x):
        y = ops.sin(x * 1.1)
        if in_a_branch:
            return ops.cond(ops.sum(x * x) > 0, lambda: ops.max(y, 1), lambda: ops.min(y, 1))
        return ops.max(y, 1)

    _, slopes = with_gradient(peaks)(X.astype(bfloat16))
    assert np.count_nonzero(np.float32(slopes), 1).min() >= 1


def test_mixed_training_follows_float32():
    losses = []
    for policy in ("float32", "mixed_bfloat16"):
        keraslite.utils.set_random_seed(0)
        keraslite.config.set_dtype_policy(policy)
        stack = [layers.Embedding(5, 8), layers.GRU(8), layers.Dropout(0.1), layers.Dense(6)]
        model = keraslite.Sequential(stack)
        model.compile(keraslite.optimizers.SGD(1.0), "mse")
        losses += [model.fit(np.int32(abs(X)), X, 4, epochs=5, verbose=0).history["loss"]]
    assert losses[0][-1] < 0.95 * losses[0][0]
    assert_allclose(losses[1], losses[0], rtol=5e-3)


def test_the_gradient_of_a_widening_is_rounded_only_where_it_leaves_the_program():
    def weighted(x):
        return ops.cast(ops.cast(x, "bfloat16"), "float32") * ops.stop_gradient(x) * X

    assert_array_equal(with_gradient(weighted)(X)[1], X * X)
    half = X.astype(bfloat16)
    assert_array_equal(with_gradient(weighted)(half)[1], (np.float32(half) * X).astype(bfloat16))
