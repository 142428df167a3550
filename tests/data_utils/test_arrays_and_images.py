import io

import keras
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from keraslite import ops, utils
from tests.support import examples

PIXELS = np.random.default_rng(0).integers(0, 256, (9, 14, 4), "uint8")
SIDES = st.sampled_from(["pre", "post"])


def assert_as_keras(name, *args, **kwargs):
    ours, theirs = (getattr(module, name)(*args, **kwargs) for module in (utils, keras.utils))
    np.testing.assert_array_equal(np.asarray(ours), np.asarray(theirs), strict=True)


@examples(40)
@given(
    st.lists(st.lists(st.integers(-9, 9), max_size=5), min_size=1, max_size=4),
    st.none() | st.integers(1, 6),
    st.sampled_from(["int32", "float32", "int64"]),
    SIDES,
    SIDES,
    st.booleans(),
)
def test_pad_sequences_equals_keras(sequences, maxlen, dtype, padding, truncating, vectors):
    if vectors:
        sequences = [[[item, -item] for item in sequence] for sequence in sequences]
    assert_as_keras("pad_sequences", sequences, maxlen, dtype, padding, truncating, -1)


@pytest.mark.parametrize("dtype", [object, str])
def test_padding_strings(dtype):
    padded = utils.pad_sequences([["one"], ["two", "three"]], dtype=dtype, value="[PAD]!")
    assert padded.tolist() == [["[PAD]!", "one"], ["two", "three"]]


@pytest.mark.parametrize("labels", [2, [0, 2], [[1.0], [0.0]], np.uint8([[1, 2], [0, 1]]), [True]])
def test_to_categorical_equals_keras(labels):
    assert_as_keras("to_categorical", labels)
    assert_as_keras("to_categorical", labels, 5)
    assert utils.to_categorical(ops.array(labels)).tolist() == utils.to_categorical(labels).tolist()


@pytest.mark.parametrize(("axis", "order"), [(-1, 2), (0, 1), (None, 2)])
def test_normalize_equals_keras(axis, order):
    assert_as_keras("normalize", np.float32([[0, 0], [3, -4]]), axis, order)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: utils.to_categorical([0, -1]), "label -1"),
        (lambda: utils.to_categorical([3], 3), "label 3 .* 0 to 2"),
        (lambda: utils.to_categorical(ops.array([-1]), 3), "label -1"),
        (lambda: utils.to_categorical([0.5]), "whole number"),
        (lambda: utils.to_categorical([1, np.nan]), "nan"),
        (lambda: utils.to_categorical(["cat"]), "StringLookup"),
        (lambda: utils.pad_sequences([[0.5]]), "fraction off 0.5"),
        (lambda: utils.pad_sequences([[2**40]]), "does not fit int32"),
        (lambda: utils.pad_sequences([1, 2]), "list of sequences"),
        (lambda: utils.pad_sequences([[1]], value="x"), "dtype=object"),
        (lambda: utils.pad_sequences([[1], [[1, 2]]]), "one shape"),
        (lambda: utils.array_to_img(np.ones((4, 4))), "3 axes"),
        (lambda: utils.array_to_img(np.full((1, 1, 1), np.nan)), "NaN"),
        (lambda: utils.load_img(io.BytesIO(b"text")), "Cannot read the image"),
    ],
)
def test_mistakes(mistake, message):
    with pytest.raises(ValueError, match=message):
        mistake()


@pytest.mark.parametrize("stored", ["L", "P", "RGB", "RGBA", "LA", "1"])
@pytest.mark.parametrize("color_mode", ["grayscale", "rgb", "rgba"])
def test_load_img_equals_keras(tmp_path, stored, color_mode):
    Image.fromarray(PIXELS).convert("RGB").convert(stored).save(path := tmp_path / "a.png")
    assert_as_keras("load_img", path, color_mode)
    assert_as_keras("load_img", path, color_mode, (4, 5, 3))
    assert_as_keras("load_img", path, color_mode, (6, 4), "bicubic", keep_aspect_ratio=True)
    assert_as_keras("img_to_array", utils.load_img(path, color_mode), "channels_first")


def test_sixteen_bit_images_are_scaled_and_not_clipped(tmp_path):
    Image.fromarray(np.uint16([[0, 32768, 65535]])).save(path := tmp_path / "a.png")
    assert utils.img_to_array(utils.load_img(path))[0, :, 0].tolist() == [0, 128, 255]
    assert np.asarray(utils.load_img(path, "grayscale")).tolist() == [[0, 32768, 65535]]


@pytest.mark.parametrize("channels", [1, 3, 4])
def test_saved_images_load_unchanged(tmp_path, channels):
    x = PIXELS[..., :channels]
    utils.save_img(tmp_path / "a.PNG", x.transpose(2, 0, 1), "channels_first", scale=False)
    loaded = utils.load_img(tmp_path / "a.PNG", {1: "grayscale", 3: "rgb", 4: "rgba"}[channels])
    np.testing.assert_array_equal(utils.img_to_array(loaded), x)


def test_array_to_img_stretches_or_clips():
    x = np.float32([-20, 140, 300]).reshape(1, 1, 3)
    assert np.ravel(utils.array_to_img(x)).tolist() == [0, 127, 255]
    assert np.ravel(utils.array_to_img(x, scale=False)).tolist() == [0, 140, 255]


def test_jpeg_drops_alpha_with_a_warning(tmp_path):
    with pytest.warns(UserWarning, match="alpha"):
        utils.save_img(tmp_path / "a.jpg", PIXELS)
    assert utils.load_img(tmp_path / "a.jpg").format == "JPEG"
