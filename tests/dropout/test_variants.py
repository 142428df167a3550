"""Each variant's defining statistics, within five standard errors, and backend agreement."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import keraslite
from keraslite import layers, ops
from tests.layer_table import floats
from tests.support import BACKENDS, examples

rates = st.floats(0.05, 0.8)
seeds = st.integers(0, 2**32)


def noisy(layer, x):
    return layer(x, training=True).numpy()


def assert_mean(values, expected):
    assert abs(values.mean() - expected) <= 5 * values.std() / np.sqrt(values.size)


@given(name=st.sampled_from(["Dropout", "GaussianDropout"]), rate=rates, seed=seeds)
def test_the_mean_is_kept_and_the_variance_is_the_odds(name, rate, seed):
    y = noisy(getattr(layers, name)(rate, seed=seed), np.ones((200, 200)))
    assert_mean(y, 1)
    assert_mean((y - 1) ** 2, rate / (1 - rate))


@given(stddev=st.floats(0.1, 3), seed=seeds)
def test_gaussian_noise_is_added_and_normal(stddev, seed):
    z = (noisy(layers.GaussianNoise(stddev, seed=seed), np.full((200, 200), 7.0)) - 7) / stddev
    for power, moment in [(1, 0), (2, 1), (3, 0), (4, 3)]:
        assert_mean(z**power, moment)


@given(rate=rates, seed=seeds)
def test_alpha_dropout_keeps_a_standard_input_standard(rate, seed):
    y = noisy(layers.AlphaDropout(rate, seed=seed), floats(200, 200, seed=seed).astype("float64"))
    assert_mean(y, 0)
    assert_mean(y**2, 1)
    values, counts = np.unique(y, return_counts=True)
    assert_mean(y == values[counts.argmax()], rate)


@given(rank=st.integers(1, 3), first=st.booleans(), rate=rates, seed=seeds)
def test_spatial_dropout_shares_a_draw_over_space_only(rank, first, rate, seed):
    first = first and rank > 1
    options = {"data_format": "channels_first"} if first else {}
    layer = getattr(layers, f"SpatialDropout{rank}D")(rate, seed=seed, **options)
    x = np.ones((50, *(2,) * rank, 40))
    y = np.moveaxis(noisy(layer, np.moveaxis(x, -1, 1)), 1, -1) if first else noisy(layer, x)
    y = y.reshape(50, -1, 40)
    assert (y == y[:, :1]).all()
    assert_mean(y[:, 0], 1)
    assert_mean(y[:, 0] == 0, rate)
    assert y[:, 0].std(0).any() and y[:, 0].std(1).any()


@given(rate=rates, seed=seeds)
def test_stochastic_depth_drops_whole_samples_of_the_branch(rate, seed):
    x = np.ones((2000, 2, 3))
    branch = noisy(layers.StochasticDepth(rate, seed=seed), x)
    assert (branch == branch[:, :1, :1]).all()
    assert_mean(branch[:, 0, 0], 1)
    assert_mean(branch[:, 0, 0] == 0, rate)
    np.testing.assert_array_equal(
        noisy(layers.StochasticDepth(rate, seed=seed), [2 * x, x]), 2 + branch
    )


@given(tall=st.integers(1, 4), wide=st.integers(1, 4), rate=st.floats(0.05, 0.3), seed=seeds)
def test_drop_block_drops_whole_blocks_and_keeps_each_mean(tall, wide, rate, seed):
    height, width = 12, 10
    y = noisy(layers.DropBlock2D(rate, (tall, wide), seed=seed), np.ones((40, height, width, 16)))
    np.testing.assert_allclose(y.mean((1, 2, 3)), 1)

    def covering(starts):
        padded = np.pad(starts, ((0, 0), (tall - 1,) * 2, (wide - 1,) * 2, (0, 0)))
        return np.lib.stride_tricks.sliding_window_view(padded, (tall, wide), (1, 2)).sum((-1, -2))

    whole = np.lib.stride_tricks.sliding_window_view(y == 0, (tall, wide), (1, 2)).all((-1, -2))
    np.testing.assert_array_equal(covering(whole) > 0, y == 0)
    gamma = rate * height * width / (tall * wide * whole[0, ..., 0].size)
    assert_mean((y == 0).mean((1, 2)), (1 - (1 - gamma) ** covering(np.ones_like(whole))).mean())


def test_drop_block_in_the_other_format_and_with_an_oversized_block():
    x = floats(8, 5, 6, 3)
    last = noisy(layers.DropBlock2D(0.3, 9, seed=1), x)
    first = noisy(layers.DropBlock2D(0.3, 9, "channels_first", seed=1), x.transpose(0, 3, 1, 2))
    np.testing.assert_array_equal(first, last.transpose(0, 3, 1, 2))
    assert set((last == 0).mean((1, 2)).ravel()) == {0, 1}


@given(rate=rates, seed=seeds)
def test_concrete_dropout_drops_at_its_rate(rate, seed):
    y = noisy(layers.ConcreteDropout(rate, temperature=0.01, seed=seed), np.ones((100, 100)))
    assert_mean(y < 0.5 / (1 - rate), rate)
    assert_mean(y, 1)


def test_concrete_dropout_adds_the_papers_penalty():
    layer = layers.ConcreteDropout(
        0.2, layers.Dense(2), weight_regularizer=0.5, dropout_regularizer=0.1
    )
    layer(floats(4, 3))
    entropy = -0.2 * np.log(0.2) - 0.8 * np.log(0.8)
    expected = 0.5 * (layer.layer.kernel.numpy() ** 2).sum() / 0.8 - 0.1 * 3 * entropy
    assert float(*layer.losses) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(("entropy_reward", "low", "high"), [(0, 0, 0.1), (10, 0.4, 0.55)])
def test_concrete_dropout_learns_its_rate(backend, entropy_reward, low, high):
    layer = layers.ConcreteDropout(0.25, dropout_regularizer=entropy_reward)
    x = ops.ones((64, 4))

    def loss():
        return ops.mean(ops.square(layer(x, training=True) - 1)) + sum(layer.losses)

    @keraslite.jit
    def step():
        _, (slope,) = keraslite.value_and_grad(loss, layer.trainable_weights)()
        layer.rate_logit.assign_sub(0.1 * slope)

    for _ in range(150):
        step()
    assert low < layer.rate < high


@pytest.mark.parametrize(
    "name",
    [
        "SpatialDropout2D",
        "GaussianDropout",
        "GaussianNoise",
        "AlphaDropout",
        "StochasticDepth",
        "DropBlock2D",
        "ConcreteDropout",
    ],
)
@examples(2)
@given(rate=rates, seed=seeds)
def test_backends_agree_and_inference_is_the_identity(name, rate, seed):
    x, results = floats(6, 9, 9, 4), []
    for backend in BACKENDS:
        with keraslite.config.set_backend(backend):
            layer = getattr(layers, name).from_config(
                getattr(layers, name)(rate, seed=seed).get_config()
            )
            np.testing.assert_array_equal(layer(x), x)
            results.append(keraslite.jit(layer)(x, training=True).numpy())
    assert results[0].dtype == x.dtype and (results[0] != x).any()
    for result in results[1:]:
        np.testing.assert_allclose(result, results[0], rtol=1e-4, atol=1e-5)
