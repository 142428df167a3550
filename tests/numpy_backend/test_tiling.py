"""The NumPy backend's tiled, threaded programs give what its eager operations give."""

import numpy as np
import pytest

import keraslite
from keraslite import layers, ops
from keraslite.backend.control_flow import loop
from keraslite_numpy import codegen, tiling, workers
from tests.layer_table import floats

NETWORKS = {
    "dense": (
        (6,),
        lambda: [
            layers.Dropout(0.2),
            layers.Dense(12, "relu"),
            layers.GaussianDropout(0.3),
            layers.Dense(4),
        ],
    ),
    "convolutional": (
        (8, 8, 2),
        lambda: [
            layers.Conv2D(4, 3, padding="same", activation="relu"),
            layers.MaxPooling2D(2),
            layers.SpatialDropout2D(0.3),
            layers.BatchNormalization(),
            layers.Conv2DTranspose(4, 3, 2),
            layers.DepthwiseConv2D(2),
            layers.Conv2D(2, 2, groups=2),
            layers.Flatten(),
        ],
    ),
    "inverted residual": (
        (7, 6, 2),
        lambda: [
            layers.Conv2D(6, 1, use_bias=False),
            layers.BatchNormalization(),
            layers.ReLU(0.5),
            layers.DepthwiseConv2D(3, 2, "same"),
            layers.BatchNormalization(),
            layers.Conv2D(6, 3, padding="same"),
            layers.BatchNormalization(),
            layers.Flatten(),
        ],
    ),
    "attention": (
        (4, 6),
        lambda: [
            lambda x: x + layers.MultiHeadAttention(2, 3, dropout=0.2)(x, x, use_causal_mask=True),
            layers.LayerNormalization(),
            layers.LSTM(4, dropout=0.2),
        ],
    ),
}


@pytest.fixture(params=[(1, 16), (2, 1 << 20), (3, 64)], ids=str)
def tile_counts(request, monkeypatch):
    """Makes even tiny programs tile, and collects the number of tiles of each region run."""
    threads, tile_bytes = request.param
    counts = []

    def map_tiles(bodies, tiles, *rest):
        assert len(bodies) == threads
        counts.append(tiles)
        workers.map_tiles(bodies, tiles, *rest)

    monkeypatch.setattr(codegen, "map_tiles", map_tiles)
    monkeypatch.setattr(workers, "cores", lambda: threads)
    monkeypatch.setattr(tiling, "_TILE_BYTES", tile_bytes)
    monkeypatch.setattr(tiling, "_SHORTEST_REGION", 1e-9)
    monkeypatch.setattr(tiling, "_SHORTEST_MEAN_CALL", 1e-9)
    workers._pool.cache_clear()
    yield counts
    workers._pool.cache_clear()


@pytest.mark.parametrize("name", NETWORKS)
def test_tiled_training_equals_eager_training(name, tile_counts):
    keraslite.config.set_floatx("float64")
    shape, make = NETWORKS[name]
    x, results = floats(30, *shape), []
    for eagerly in (True, False):
        keraslite.utils.set_random_seed(1)
        hidden = inputs = keraslite.Input(shape)
        for layer in make():
            hidden = layer(hidden)
        model = keraslite.Model(inputs, layers.Dense(3, "softmax")(hidden))
        model.compile(
            "adam", "sparse_categorical_crossentropy", metrics=["accuracy"], run_eagerly=eagerly
        )
        history = model.fit(x, np.arange(30) % 3, batch_size=12, epochs=2, verbose=0).history
        results.append([*history.values(), *model.get_weights(), model.predict(x, verbose=0)])
    assert tile_counts
    for eager, tiled in zip(*results, strict=True):
        np.testing.assert_allclose(tiled, eager, rtol=0, atol=1e-9)


@pytest.mark.parametrize("tile_counts", [(2, 1 << 14)], indirect=True)
def test_layers_with_smaller_arrays_get_fewer_tiles(tile_counts, monkeypatch):
    monkeypatch.setattr(tiling, "_FLOPS", 1)  # So that reading the weights again costs nothing.
    model = keraslite.Sequential(
        [layer for _ in range(3) for layer in (layers.Conv2D(4, 1), layers.AveragePooling2D(2))]
    )
    x = floats(16, 32, 32, 4)
    expected = model(x)
    np.testing.assert_allclose(keraslite.jit(model)(x), expected, atol=1e-6)
    assert tile_counts == [16, 4, 2]


def test_a_carry_is_not_overwritten_while_another_tile_needs_it(tile_counts):
    def run(a, b):
        def step(carry, _):
            a, b = carry
            return (ops.tanh(a @ a) + b, ops.sin(a) * ops.sum(b, 0)), ops.flip(b, 0) * 2

        return loop(step, (a, b), ops.zeros(3), 0, 3)

    operands = floats(6, 6).astype("float64"), floats(6, 6, seed=1).astype("float64")
    (a, b), stacked = keraslite.jit(run)(*operands)
    (eager_a, eager_b), eager_stacked = run(*operands)
    assert tile_counts
    for tiled, eager in [(a, eager_a), (b, eager_b), (stacked, eager_stacked)]:
        np.testing.assert_allclose(tiled, eager, rtol=1e-12)
