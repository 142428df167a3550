"""Normalization, Rescaling, Discretization and CategoryEncoding."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest

import keraslite
from keraslite import layers

X = np.random.default_rng(0).normal([0, 5, 1e6], [1, 10, 0.5], (50, 3))
Y = np.arange(50)


class Batches(keraslite.utils.PyDataset):
    def __len__(self):
        return 5

    def __getitem__(self, index):
        return X[index::5], Y[index::5]


FORMS = {
    "array": lambda: X,
    "tensor": lambda: keraslite.ops.array(X),
    "frame": lambda: pd.DataFrame(X, index=Y[::-1]),
    "nested lists": X.tolist,
    "list of batches": lambda: np.split(X, [1, 8, 8, 40]),
    "generator of pairs": lambda: ((X[i : i + 7], Y[i : i + 7]) for i in range(0, 50, 7)),
    "pairs as lists": lambda: [[X[:9], Y[:9]], [X[9:], Y[9:]]],
    "PyDataset": Batches,
}


@pytest.mark.parametrize("form", FORMS)
def test_adapt_finds_the_same_statistics_in_any_form_of_data(form):
    layer = layers.Normalization()
    layer.adapt(FORMS[form]())
    mean, variance, _ = layer.get_weights()
    np.testing.assert_allclose(mean, X.mean(0), rtol=1e-6)
    np.testing.assert_allclose(variance, X.var(0), rtol=1e-6)
    assert layer.mean.shape == layer.variance.shape == (1, 3)


@pytest.mark.parametrize("axis", [None, 0, 1, (1, 3), -1])
def test_normalization_along_any_axes_and_its_inverse(axis):
    x = np.random.default_rng(0).integers(0, 256, (6, 2, 3, 4), "uint8")
    forward, back = layers.Normalization(axis), layers.Normalization(axis, invert=True)
    forward.adapt(x)
    back.adapt(x)
    others = tuple(set(range(4)) - {a % 4 for a in forward.axis})
    expected = (x - x.mean(others, keepdims=True)) / x.std(others, keepdims=True)
    np.testing.assert_allclose(forward(x), expected, atol=1e-5)
    np.testing.assert_allclose(back(forward(x)), x, atol=1e-3)


def test_adapting_again_reaches_compiled_code(backend):
    layer = layers.Normalization(axis=None)
    layer.adapt([0.0, 2.0])
    compiled = keraslite.jit(lambda x: layer(x))
    assert compiled(np.float32([3])).tolist() == [2]
    layer.adapt([3.0, 7.0])
    assert compiled(np.float32([3])).tolist() == [-1]


def test_large_features_survive_mixed_precision():
    layer = layers.Normalization(dtype="mixed_float16")
    layer.adapt([[100_000.0], [300_000.0]])
    result = layer(np.float32([[400_000]]))
    assert (result.dtype, result.tolist()) == ("float16", [[2]])


@pytest.mark.parametrize("make", [layers.Normalization, lambda: layers.Discretization(num_bins=4)])
def test_adapt_does_not_copy_a_memory_map(make, tmp_path, monkeypatch):
    monkeypatch.setattr(layers.preprocessing.adapting, "PIECE_SIZE", 10_000)
    data = np.memmap(tmp_path / "x", "float32", "w+", shape=(250_000, 4))
    layer = make()
    layer.adapt(data[:10])
    tracemalloc.start()
    layer.adapt(data)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < data.nbytes / 4


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ([X[:2], X[:2] * [[1, 1, 1], [1, 1, np.nan]]], "nan at row 3, column 2"),
        (X[:0], "no data"),
        (iter([]), "no data"),
        (X[:, :2], r"shape \(3,\).*shape \(2,\)"),
    ],
)
def test_a_failed_adapt_names_the_cause_and_changes_nothing(data, message):
    layer = layers.Normalization()
    layer.adapt(X)
    before = layer(X).tolist()
    with pytest.raises(ValueError, match=message):
        layer.adapt(data)
    assert layer(X).tolist() == before


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: layers.Normalization().adapt(X[:, 0]), "axis=None"),
        (lambda: layers.Normalization(mean=0.0), "both"),
        (lambda: layers.Normalization(mean=0.0, variance=-1.0), "at least 0"),
        (lambda: layers.Normalization(mean=0.0, variance=1.0).adapt(X), "cannot adapt"),
        (lambda: layers.Normalization(mean=[0, 0], variance=[1, 1])(X), r"shape \(2,\)"),
        (lambda: layers.Normalization(axis=2)(X), "axis"),
        (lambda: layers.Discretization(), "either"),
        (lambda: layers.Discretization([1, 0]), "rising"),
        (lambda: layers.Discretization(num_bins=3)(X), "adapt"),
        (lambda: layers.CategoryEncoding(3)([[1]], count_weights=[[1]]), "count"),
    ],
)
def test_mistakes(mistake, message):
    with pytest.raises(ValueError, match=message):
        mistake()


def test_one_feature_is_not_broadcast_against_three():
    layer = layers.Normalization()
    layer.adapt(X)
    with pytest.raises(ValueError, match="size 3"):
        layer(X[:, :1])


@pytest.mark.parametrize(
    ("make", "value", "message"),
    [
        (lambda: layers.CategoryEncoding(4), 4, "token 4 .* 0 to 3"),
        (lambda: layers.CategoryEncoding(4, "one_hot"), -1, "token -1"),
        (lambda: layers.CategoryEncoding(4), 1.5, "whole number"),
        (lambda: layers.Discretization([0.0]), np.nan, "NaN"),
    ],
)
def test_bad_values_are_refused_in_compiled_code(backend, make, value, message):
    layer = make()
    with pytest.raises(ValueError, match=message):
        keraslite.jit(lambda x: layer(x))(np.array([[0, value]]))


def test_counts_are_weighted_and_taken_along_the_last_axis():
    layer = layers.CategoryEncoding(3, "count")
    tokens, weights = np.array([[[0, 0], [2, 1]]]), np.float32([[[1, 2], [3, 4]]])
    assert layer(tokens, count_weights=weights).tolist() == [[[3, 0, 0], [0, 4, 3]]]
    assert layer(np.array(2)).tolist() == [0, 0, 1]


def test_rescaling_by_channel_with_channels_first():
    keraslite.config.set_image_data_format("channels_first")
    result = layers.Rescaling([1, 2], offset=[0, 10])(np.ones((1, 2, 1, 2), "uint8"))
    assert result.tolist() == [[[[1, 1]], [[12, 12]]]]


def test_boundaries_are_those_recorded_from_keras_and_survive_the_config():
    layer = layers.Discretization(num_bins=4, output_mode="one_hot")
    assert layer(keraslite.Input((1,))).shape == (None, 4)
    layer.adapt(np.arange(250.0) ** 2)
    np.testing.assert_allclose(layer.bin_boundaries, [3783.0015, 15377.01, 34782.996], rtol=1e-5)
    twin = layers.Discretization.from_config(layer.get_config())
    assert (twin.num_bins, twin.bin_boundaries) == (4, layer.bin_boundaries)


@pytest.mark.parametrize("arrange", [np.sort, np.asarray])
def test_bins_share_a_long_stream_equally(arrange):
    data = arrange(np.random.default_rng(0).lognormal(size=32_000))
    layer = layers.Discretization(num_bins=8)
    layer.adapt(iter(data.reshape(-1, 32)))
    shares = np.bincount(layer(data).numpy()) / len(data)
    np.testing.assert_allclose(shares, 1 / 8, atol=layer.epsilon)
