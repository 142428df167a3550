"""`predict` runs a large batch a few rows at a time, only where nobody can tell."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import keraslite as keras
from keraslite import layers, ops
from keraslite.backend import selection
from keraslite.backend.contract import InferenceLimits
from keraslite.training.dispatch import Dispatcher

X = np.random.default_rng(0).normal(size=(11, 6, 2)).astype("float32")


@pytest.fixture(params=[1, 2], ids=["alone", "threads"])
def part_rows(request, backend, monkeypatch):
    limits, sizes, in_parts = (
        InferenceLimits(request.param, 1, divided_bytes=500),
        [],
        Dispatcher._in_parts,
    )
    monkeypatch.setattr(selection.active(), "inference_limits", lambda _: limits)
    monkeypatch.setattr(
        Dispatcher, "_in_parts", lambda *args: sizes.append(args[2]) or in_parts(*args)
    )
    return sizes


def test_parts_give_the_results_of_the_whole(part_rows):
    inputs = keras.Input((6, 2))
    hidden = layers.Dense(5)(inputs)  # 120 bytes a row.
    model = keras.Model(inputs, {"all": hidden, "mean": ops.mean(hidden, (1, 2))})
    x = np.concatenate([X, -X, X + 1])
    expected = model(x)
    for outputs in (model.predict_on_batch(x), model.predict(x, batch_size=15, verbose=0)):
        for name in expected:
            assert_allclose(outputs[name], expected[name], atol=1e-6)
    assert part_rows == [4, 4, 4]


def test_several_batches_just_past_the_limit_stay_whole(part_rows):
    model = keras.Sequential([keras.Input((6, 2)), layers.Dense(5)])
    assert_allclose(model.predict(X[:10], batch_size=5, verbose=0), model(X[:10]), atol=1e-6)
    assert not part_rows
    model.predict_on_batch(X[:5])
    assert part_rows == [4]


@pytest.mark.parametrize(
    "layer", [lambda: layers.Lambda(lambda x: x - ops.mean(x, 0)), lambda: layers.SimpleRNN(8)]
)
def test_steps_that_mix_rows_or_loop_stay_whole(layer, part_rows):
    model = keras.Sequential([keras.Input((6, 2)), layer()])
    assert_allclose(model.predict_on_batch(X), model(X), atol=1e-6)
    assert not part_rows


def test_a_bad_value_in_a_late_part_is_named(part_rows):
    model = keras.Sequential([keras.Input((6,), dtype="int32"), layers.Embedding(9, 5)])
    ids = np.ones((11, 6), "int32")
    ids[-1, -1] = 77
    with pytest.raises(IndexError, match="77"):
        model.predict_on_batch(ids)
    assert part_rows == [4]
