"""Preparing pixels, and naming classes."""

import hashlib
import json

import keras
import numpy as np
import pytest

import keraslite
from keraslite import applications
from keraslite.applications import imagenet_utils, published
from tests.applications import oracle

PIXELS = np.random.default_rng(0).integers(0, 256, (2, 3, 4, 3), "uint8")


@pytest.mark.parametrize("module", oracle.MODULES)
@pytest.mark.parametrize("data_format", ["channels_last", "channels_first"])
def test_preprocessing_equals_that_of_keras(module, data_format):
    ours, theirs = (getattr(k.applications, module).preprocess_input for k in (keraslite, keras))
    for x in (PIXELS, PIXELS[0], PIXELS.astype("float64")):
        given = x.copy()
        actual, expected = ours(given, data_format), theirs(x.copy(), data_format)
        np.testing.assert_allclose(actual, expected, atol=1e-5, strict=True)
        np.testing.assert_array_equal(given, x)


@pytest.mark.parametrize("mode", ["caffe", "tf", "torch"])
def test_tensors_are_preprocessed_as_arrays_are(mode, backend):
    expected = imagenet_utils.preprocess_input(PIXELS, mode=mode)
    x = keraslite.Input((None, None, 3), dtype="uint8")
    model = keraslite.Model(x, imagenet_utils.preprocess_input(x, mode=mode))
    eager = imagenet_utils.preprocess_input(keraslite.ops.array(PIXELS), mode=mode)
    for actual in (model(PIXELS), eager):
        np.testing.assert_allclose(actual.numpy(), expected, atol=1e-5, strict=True)


@pytest.mark.parametrize("module", ["resnet", "densenet", "mobilenet_v2"])
@pytest.mark.parametrize("in_lambda", [False, True])
def test_a_model_that_preprocesses_opens_in_the_other_library(module, in_lambda, tmp_path):
    x, path = PIXELS.astype("float32"), tmp_path / "model.keras"
    expected = getattr(applications, module).preprocess_input(x)
    for writer, reader in ((keras, keraslite), (keraslite, keras), (keraslite, keraslite)):
        function = getattr(writer.applications, module).preprocess_input
        inputs = writer.Input(x.shape[1:])
        outputs = (writer.layers.Lambda(function) if in_lambda else function)(inputs)
        writer.Model(inputs, outputs).save(path)
        np.testing.assert_allclose(reader.saving.load_model(path)(x), expected, atol=1e-5)


def test_preprocessing_refuses_what_is_not_rgb():
    with pytest.raises(
        ValueError, match=r"3 channels on axis 3; received the shape \(2, 3, 4, 1\)"
    ):
        applications.vgg16.preprocess_input(PIXELS[..., :1])
    with pytest.raises(ValueError, match="`mode` must be one of"):
        imagenet_utils.preprocess_input(PIXELS, mode="jax")


def test_the_class_index_is_that_of_keras(host):
    index = published.CLASS_INDEX
    theirs = keras.src.applications.imagenet_utils
    assert f"{host.real}/{index.folder}/{index.name}" == theirs.CLASS_INDEX_PATH
    assert index.hash in theirs.decode_predictions.__code__.co_consts


def test_predictions_are_named_best_first(host, monkeypatch):
    text = json.dumps({i: [f"n{i}", f"class {i}"] for i in range(1000)}).encode()
    index = published.CLASS_INDEX._replace(hash=hashlib.md5(text).hexdigest())
    monkeypatch.setattr(published, "CLASS_INDEX", index)
    (host.folder / index.folder).mkdir(parents=True)
    (host.folder / index.folder / index.name).write_bytes(text)
    scores = np.zeros((2, 1000), "float32")
    scores[0, [7, 999]], scores[1, [0, 3]] = (0.25, 0.75), (0.5, 0.125)
    for given in (scores, keraslite.ops.array(scores)):
        assert applications.resnet50.decode_predictions(given, top=2) == [
            [("n999", "class 999", 0.75), ("n7", "class 7", 0.25)],
            [("n0", "class 0", 0.5), ("n3", "class 3", 0.125)],
        ]
    assert len(host.requests) == 1
    with pytest.raises(ValueError, match=r"received the shape \(1000,\)"):
        imagenet_utils.decode_predictions(scores[0])
