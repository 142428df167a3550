"""`K.dropout` and the learning phase."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import keraslite
from keraslite import Variable, jit, layers, ops
from keraslite import backend as K
from keraslite.backend.contract import Backend
from keraslite.random import SeedGenerator
from tests.parity.running import compiled, eagerly, for_all, on_baseline

ONES = np.ones((256, 256), "float32")
rates, seeds = st.floats(0.05, 0.95), st.integers(0, 2**64)


def assert_share(hits, expected):
    """The share of true values is within five standard errors."""
    assert abs(hits.mean() - expected) < 5 * math.sqrt(expected * (1 - expected) / hits.size)


def kept(result):
    return np.asarray(result) != 0


@given(rates, seeds)
def test_the_share_kept_and_the_scale(rate, seed):
    result = K.dropout(ONES * -0.6318, rate, seed=seed).numpy()
    assert_share(kept(result), 1 - rate)
    np.testing.assert_allclose(result[kept(result)], -0.6318 / (1 - rate), 3e-7)


@given(rates, seeds)
def test_elements_are_independent(rate, seed):
    mask = kept(K.dropout(ONES, rate, seed=seed))
    for lag in (1, 2, 3, 16, 255, 256, 4096):
        pairs = mask.ravel()[: mask.size // (2 * lag) * 2 * lag].reshape(-1, 2, lag)
        assert_share(pairs[:, 0] == pairs[:, 1], rate**2 + (1 - rate) ** 2)
    for axis in (0, 1):
        assert mask.sum(axis).var() == pytest.approx(256 * rate * (1 - rate), rel=0.5)


@given(rates, seeds)
def test_calls_seeds_and_layers_are_independent(rate, seed):
    keraslite.utils.set_random_seed(seed)
    generator = SeedGenerator(seed)
    for draw in (
        lambda _: K.dropout(ONES, rate),
        lambda _: K.dropout(ONES, rate, seed=generator),
        lambda index: K.dropout(ONES, rate, seed=seed + index),
        lambda _: layers.Dropout(rate, name="same")(ONES, training=True),
    ):
        assert_share(kept(draw(0)) == kept(draw(1)), rate**2 + (1 - rate) ** 2)


def test_compiled_code_draws_new_masks_in_the_eager_order(backend):
    def masks(x):
        return ops.stack([K.dropout(x, 0.5), *ops.map(lambda _: K.dropout(x, 0.5), np.arange(2))])

    sequences = []
    for function in (masks, jit(masks)):
        keraslite.utils.set_random_seed(3)
        sequences.append(np.concatenate([function(ONES[0]), function(ONES[0])]))
    np.testing.assert_array_equal(*sequences)
    assert len(np.unique(sequences[0], axis=0)) == 6


def test_masks_are_identical_and_the_gradient_is_the_scaled_mask(backend):
    shapes = st.sampled_from([(5, 7), (), (70_001,), (2, 3, 4, 5), (0, 3)])

    @for_all(st.tuples(shapes, rates, seeds), baseline=15, others=5)
    def check(drawn):
        shape, rate, seed = drawn
        x = np.ones(shape, "float32")

        def drop(x):
            return K.dropout(x, rate, seed=seed)

        expected = on_baseline(drop, x)
        for run in (eagerly, compiled):
            np.testing.assert_array_equal(run(drop, x), expected, strict=True)
        np.testing.assert_array_equal(compiled(ops.grad(drop), x), expected, strict=True)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float64"])
def test_every_dtype_gets_the_same_mask_and_one_rounding(dtype, backend):
    x = ops.cast(np.linspace(1, 2, 10_000), dtype).numpy()
    result = compiled(lambda x: K.dropout(x, 0.001, seed=1), x)
    mask = kept(K.dropout(np.ones(x.shape, "float32"), 0.001, seed=1))
    assert 0 < np.sum(~mask) < 30
    expected = np.where(mask, x.astype(float) * (1 / 0.999), 0).astype(x.dtype)
    np.testing.assert_array_equal(result, expected, strict=True)


def test_a_dropped_infinity_is_zero(backend):
    x = np.float32([np.inf, np.nan] * 20)
    mask = kept(K.dropout(np.ones(40), 0.5, seed=1))
    for run in (eagerly, compiled):
        result = run(lambda x: K.dropout(x, 0.5, seed=1), x)
        np.testing.assert_array_equal(result, np.where(mask, x, 0))


def test_noise_shape_shares_draws_along_its_unit_axes():
    mask = kept(K.dropout(np.ones((64, 5, 64)), 0.5, noise_shape=(None, 1, 64)))
    assert (mask == mask[:, :1]).all()
    assert_share(mask[:, 0], 0.5)
    for bad in ((2, 1, 1), (1, 1, 1, 1), 64):
        with pytest.raises(ValueError, match="noise_shape"):
            K.dropout(np.ones((64, 5, 64)), 0.5, noise_shape=bad)


@pytest.mark.parametrize("level", [1, 1.0, -0.1, 1.5, math.nan, math.inf, "0.5", None, True, [0.5]])
def test_a_bad_level_is_refused(level):
    with pytest.raises(ValueError, match="0 <= level < 1"):
        K.dropout(ONES, level)


def test_level_zero_is_the_identity():
    np.testing.assert_array_equal(K.dropout(ONES, 0), ONES, strict=True)


def test_the_level_may_be_a_variable(backend):
    level = Variable(0.5)
    drop = jit(lambda: K.dropout(ONES, level, seed=1))
    for rate in (0.5, 0.75):
        level.assign(rate)
        np.testing.assert_array_equal(drop(), K.dropout(ONES, rate, seed=1))
    level.assign(1.0)
    with pytest.raises(ValueError, match=r"received 1\.0"):
        drop()


def test_the_phase_is_inference_unless_set():
    def seen():
        return K.learning_phase(), K.in_train_phase("a", "b"), K.in_test_phase(lambda: "a", "b")

    assert seen() == (0, "b", "a")
    with pytest.raises(KeyError), K.learning_phase_scope(1):
        assert seen() == (1, "a", "b")
        assert K.in_train_phase("a", "b", training=False) == "b"
        raise KeyError
    assert seen() == (0, "b", "a")
    K.set_learning_phase(True)
    assert seen() == (1, "a", "b")


def test_a_phase_that_would_be_misread_is_refused():
    with pytest.raises(ValueError, match="not 2"):
        K.set_learning_phase(2)
    with pytest.raises(TypeError, match="'False'"):
        K.in_train_phase(1, 2, training="False")
    x = keraslite.Input((2,))
    with pytest.raises(TypeError, match="inside a layer's `call`"):
        K.in_train_phase(x * 2, x)


def test_each_backend_must_implement_dropout_and_the_phase():
    assert {"dropout", "in_train_phase"} <= Backend.__abstractmethods__
