"""Raw values keep their meaning, whatever their dtype, their container or the dtype policy."""

import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import keraslite as keras
from keraslite import layers, ops, utils

EXTREMES = np.array([[1, 0], [0, 1]]).reshape(1, 2, 2, 1)
IMAGE_LAYERS = {
    "flip": lambda **options: layers.RandomFlip(seed=1, **options),
    "rotation": lambda **options: layers.RandomRotation(0.2, seed=1, **options),
    "contrast": lambda **options: layers.RandomContrast(0.5, (-1e5, 1e5), 1, **options),
    "crop": lambda **options: layers.CenterCrop(3, 3, **options),
    "resizing": lambda **options: layers.Resizing(5, 5, "bicubic", **options),
}


def extremes(dtype):
    limits = np.iinfo(dtype)
    return np.where(EXTREMES, limits.max, limits.min).astype(dtype)


@pytest.mark.parametrize("name", IMAGE_LAYERS)
@pytest.mark.parametrize("dtype", ["int8", "uint16"])
def test_image_layers_never_wrap_or_overflow(backend, name, dtype):
    make, x = IMAGE_LAYERS[name], extremes(dtype)
    exact = np.asarray(make()(x.astype("float32")))
    rounded = exact.round().clip(x.min(), x.max())
    assert_allclose(make()(x), rounded if name == "resizing" else exact, atol=0.01)
    assert_array_equal(make(dtype=dtype)(x), rounded.astype(dtype), strict=True)
    assert_allclose(make(dtype="mixed_float16")(x.astype("float32")), exact, atol=0.01)


@pytest.mark.parametrize("policy", ["mixed_float16", "mixed_bfloat16", "float16"])
def test_sixteen_bit_pixels_under_half_precision(backend, policy):
    keras.config.set_dtype_policy(policy)
    x = np.uint16([60001, 60003, 65535]).reshape(3, 1, 1, 1)
    for given in (x, x.astype("float32")):
        model = keras.Sequential([layers.RandomFlip(), layers.Rescaling(1 / 32, -60001 / 32)])
        result = model.predict(given, verbose=0).astype("float32").ravel()
        assert_allclose(result, [0, 1 / 16, 5534 / 32], rtol=2**-8)
    normalization = layers.Normalization(axis=None)
    normalization.adapt(np.uint16([1, 65535]))
    assert normalization(np.uint16([1, 65535])).tolist() == [-1, 1]


def test_an_integer_layer_keeps_its_results_in_range(backend):
    assert layers.Rescaling(1.5, -10, dtype="uint8")(np.uint8([2, 20, 250])).tolist() == [
        0,
        20,
        255,
    ]


def test_a_fill_value_that_integers_cannot_hold_is_refused(backend):
    x = extremes("uint8")
    with pytest.raises(ValueError, match="-1"):
        layers.Resizing(4, 2, pad_to_aspect_ratio=True, fill_value=-1)(x)
    shift = layers.RandomTranslation(0, (0.5, 0.5), "constant", fill_value=-1)
    with pytest.raises(ValueError, match="-1"):
        shift({"images": x, "segmentation_masks": x})


def test_small_integers_as_indices_and_norms(backend):
    labels = np.uint8([255, 3])
    for given in (labels, ops.array(labels)):
        assert np.argmax(np.asarray(utils.to_categorical(given, 300)), -1).tolist() == [255, 3]
    counts = layers.CategoryEncoding(256, "count")(np.uint8([[255], [255]]))
    assert np.argwhere(np.asarray(counts)).tolist() == [[0, 255], [1, 255]]
    for given in (np.uint8([150, 200]), ops.array(np.uint8([150, 200])), np.float16([300, 400])):
        assert_allclose(utils.normalize(given), [0.6, 0.8], rtol=2**-10)
    keras.config.set_floatx("float16")
    assert layers.Discretization([4098.0])(np.int32([4097, 4098, 70000])).tolist() == [0, 1, 1]
    assert layers.Discretization([4100.0])(np.int32([4099])).tolist() == [0]


def test_padding_never_changes_an_integer():
    big = 2**63 + 1
    assert utils.pad_sequences([[big], [1]], dtype="uint64").tolist() == [[big], [1]]
    with pytest.raises(ValueError, match="cannot hold the integer 2049"):
        utils.pad_sequences([[2049]], dtype="float16")


COLUMNS = {"a": [1, 2, 3, 6], "b": [0.0, 4.0, 0.0, 4.0]}
WORDS = ["b", "a", "b", "c"]
LIBRARIES = {
    "pandas": (pd.DataFrame, pd.Series),
    "polars": (pl.DataFrame, pl.Series),
    "arrow": (pa.table, pa.array),
    "arrow in chunks": (pa.record_batch, lambda values: pa.chunked_array([values[:1], values[1:]])),
}


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize("form", ["whole", "batches", "pairs"])
def test_adapt_takes_any_data_frame(library, form):
    frame, column = LIBRARIES[library]

    def given(data):
        halves = [data[:2], data[2:]]
        pairs = ((half, column([0, 1])) for half in halves)
        return {"whole": data, "batches": halves, "pairs": pairs}[form]

    (layer := layers.Normalization()).adapt(given(frame(COLUMNS)))
    assert (layer.mean.tolist(), layer.variance.tolist()) == ([[3, 2]], [[3.5, 4]])
    (layer := layers.Discretization(num_bins=2)).adapt(given(column(COLUMNS["a"])))
    assert layer.bin_boundaries == [2]
    (layer := layers.IntegerLookup()).adapt(given(column([2**60 + 1, 5, 5, 5])))
    assert layer.get_vocabulary(False) == [5, 2**60 + 1]
    for data in (column(WORDS), frame({"word": WORDS})):
        for layer in (layers.StringLookup(), layers.TextVectorization()):
            layer.adapt(given(data))
            assert layer.get_vocabulary(False) == ["b", "c", "a"]
    with pytest.raises(ValueError, match="nan at row 2, column 0"):
        layers.Normalization().adapt(given(frame({**COLUMNS, "a": [1, 2, None, 4]})))


def test_adapt_from_a_source_that_reuses_its_buffer():
    def source():
        buffer = np.empty((2, 1))
        for start in (0, 2, 4):
            buffer[:, 0] = start, start + 1
            yield buffer

    (layer := layers.Normalization()).adapt(source())
    assert_allclose([layer.mean, layer.variance], [[[2.5]], [[35 / 12]]], rtol=1e-6)
    (layer := layers.Discretization(num_bins=3)).adapt(source())
    assert layer.bin_boundaries == [1, 3]
    (layer := layers.IntegerLookup()).adapt(source())
    assert layer.get_vocabulary(False) == [5, 4, 3, 2, 1, 0]


def test_only_hashing_needs_the_hashing_extra(monkeypatch):
    for package in ("farmhash", "siphash24"):
        monkeypatch.setitem(sys.modules, package, None)
    assert layers.TextVectorization(vocabulary=["a"])(["a new"]).tolist() == [[2, 1]]
    assert layers.IntegerLookup(vocabulary=[1], num_oov_indices=2)([1, 7]).tolist() == [2, 1]
    for layer in (
        layers.Hashing(3),
        layers.Hashing(3, salt=1),
        layers.StringLookup(vocabulary=["a"], num_oov_indices=2),
    ):
        with pytest.raises(ImportError, match=r"keraslite\[hashing\]"):
            layer(["a"])
