"""`keraslite.random`: the right distributions, and the same draws on every backend."""

import math

import numpy as np
import pytest

from keraslite import jit, ops, random
from tests.parity.running import assert_close, compiled, eagerly, on_baseline

COUNT = 50_001
LOGITS = np.float32([[0, 1, -np.inf, 2], [-np.inf, 5, 5, -np.inf]])
DRAWS = {
    "uniform": (lambda seed: random.uniform((999,), -0.3, 1.7, seed=seed), 0),
    "uniform64": (lambda seed: random.uniform((999,), -0.3, 1.7, "float64", seed), 0),
    "uniform16": (lambda seed: random.uniform((999,), dtype="float16", seed=seed), 0),
    "randint": (lambda seed: random.randint((999,), -5, 10**9, seed=seed), 0),
    "categorical": (lambda seed: random.categorical(LOGITS, 999, seed=seed), 0),
    "shuffle": (lambda seed: random.shuffle(np.eye(30), axis=1, seed=seed), 0),
    "dropout": (lambda seed: random.dropout(np.ones(99), 0.3, seed=seed), 0),
    "normal": (lambda seed: random.normal((9, 11), 1, 2, seed=seed), 1e-5),
    "truncated": (lambda seed: random.truncated_normal((99,), 1, 2, "float64", seed), 1e-12),
}


@pytest.mark.parametrize("name", DRAWS)
def test_a_seed_means_the_same_everywhere(name, backend):
    draw, tolerance = DRAWS[name]
    ours, theirs = random.SeedGenerator(7), random.SeedGenerator(7)
    function = jit(lambda: draw(ours))
    first, second = function().numpy(), function().numpy()
    assert_close([first, second], on_baseline(lambda: [draw(theirs), draw(theirs)]), tolerance)
    assert not np.array_equal(first, second)
    assert_close(on_baseline(lambda: draw(7)), first, tolerance)


def normal_cdf(x):
    return 0.5 + 0.5 * np.vectorize(math.erf)(x / math.sqrt(2))


@pytest.mark.parametrize(
    ("draw", "cdf"),
    [
        (lambda: random.uniform((COUNT,), 1, 3), lambda x: (x - 1) / 2),
        (lambda: random.normal((COUNT,), 1, 3), lambda x: normal_cdf((x - 1) / 3)),
        (
            lambda: random.truncated_normal((COUNT,), 1, 3),
            lambda x: (normal_cdf((x - 1) / 3) - normal_cdf(-2)) / (1 - 2 * normal_cdf(-2)),
        ),
    ],
)
def test_floats_follow_their_distribution(draw, cdf):
    values = cdf(draw().numpy().astype(float))
    assert values.min() >= 0 and values.max() <= 1
    # Kolmogorov and Smirnov's bound, which a true sample passes 999 times in 1,000.
    assert np.abs(np.sort(values) - np.arange(COUNT) / COUNT).max() < 1.95 / math.sqrt(COUNT)
    for lag in (1, (COUNT + 1) // 2):
        assert abs(np.corrcoef(values[lag:], values[:-lag])[0, 1]) < 0.03


def test_uniform_excludes_its_upper_end_after_rounding():
    assert random.uniform((COUNT,), dtype="bfloat16").numpy().max() < 1
    assert random.uniform((COUNT,), 1000, 1001).numpy().max() < 1001


def test_integers_cover_their_range_evenly():
    counts = np.bincount(random.randint((COUNT,), 250, 256, "uint8").numpy())
    np.testing.assert_allclose(counts, [0] * 250 + [COUNT / 6] * 6, 0.05)


def test_classes_come_in_proportion_and_impossible_ones_never():
    draws = random.categorical(LOGITS, COUNT).numpy()
    shares = [np.bincount(row, minlength=4) / COUNT for row in draws]
    np.testing.assert_allclose(shares, ops.softmax(LOGITS), 0.05)


def test_every_order_is_equally_likely():
    shuffle = jit(lambda: random.shuffle([1, 10, 100]))
    orders, counts = np.unique([shuffle().numpy() for _ in range(3000)], axis=0, return_counts=True)
    assert (orders.sum(1) == 111).all()
    np.testing.assert_allclose(counts, [500] * 6, 0.2)


def test_parameters_may_be_tensors_with_gradients():
    slopes = ops.grad(lambda mean, stddev: random.normal((2, 3), mean, stddev, seed=1), (0, 1))
    by_mean, by_stddev = eagerly(slopes, np.float32([0, 1, 2]), 2.0)
    assert by_mean.tolist() == [2, 2, 2]
    assert by_stddev == pytest.approx(float(random.normal((2, 3), seed=1).sum()))
    draws = compiled(lambda high: random.randint((200, 2), 0, high), np.int32([1, 3]))
    assert draws.max(0).tolist() == [0, 2]


def test_dropout_at_rate_one_gives_zeros():
    assert random.dropout([1.0, math.inf], 1.0).tolist() == [0, 0]


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda: random.uniform((2,), dtype="int32"), "float `dtype`"),
        (lambda: random.uniform((2,), 1, 0), "must not exceed"),
        (lambda: random.normal((2,), mean=np.ones((2, 2))), "`mean` has shape"),
        (lambda: random.normal((2,), seed=1.5), "A seed is an integer"),
        (lambda: random.normal((2**17, 2**17)), r"2\*\*32 elements"),
        (lambda: random.normal((-1,)), "-1"),
        (lambda: random.randint((2,), 0, 2, "float32"), "integer `dtype`"),
        (lambda: random.randint((2,), 3, 3), "less than"),
        (lambda: random.randint((2,), 0, 300, "uint8"), "fit uint8"),
        (lambda: compiled(lambda high: random.randint((2,), 0, high), 0), "less than"),
        (lambda: random.categorical([1.0], 1), r"\(batch, classes\)"),
        (lambda: random.categorical([[math.nan, 1]], 1), "NaN"),
    ],
)
def test_a_bad_draw_is_refused(draw, message):
    with pytest.raises(ValueError, match=message):
        draw()
