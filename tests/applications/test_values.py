"""One small member of each family computes what Keras's does, and files go both ways."""

import json

import keras
import numpy as np
import pytest
from keras.src.applications import convnext

import keraslite
from keraslite import applications
from tests.applications import oracle

# A share of how much the outputs depend on the image, which is stricter than of their size.
TOLERANCE = 1e-3
RECORDED = json.loads(oracle.OUTPUTS.read_text())


@pytest.mark.parametrize("name", oracle.SMALLEST)
def test_logits_equal_those_that_keras_gave_for_the_same_weights(name):
    model = oracle.randomize(oracle.small(keraslite, name))
    assert oracle.error(model(oracle.images(oracle.small_shape(name))), RECORDED[name]) < TOLERANCE


@pytest.fixture(scope="module")
def saved_mobilenet(tmp_path_factory):
    """Keras's MobileNetV3 for any size, within a model: its files, some images and its outputs."""
    folder = tmp_path_factory.mktemp("mobilenet")
    base = oracle.unfilled(keras.applications.MobileNetV3Small, weights=None, include_top=False)
    oracle.randomize(base).save_weights(folder / "base.weights.h5")
    model = keras.Sequential([keras.Input((None, None, 3)), base])
    model.save(folder / "whole.keras")
    x = oracle.images((45, 38, 3))
    return folder, x, model.predict_on_batch(x)


def test_keras_3_weights_load_for_images_of_any_size(saved_mobilenet, backend):
    folder, x, expected = saved_mobilenet
    ours = applications.MobileNetV3Small(weights=folder / "base.weights.h5", include_top=False)
    assert ours.output_shape == (None, None, None, 576)
    assert oracle.error(ours.predict(x, verbose=0), expected) < TOLERANCE


def test_a_model_that_keras_saved_around_one_opens(saved_mobilenet):
    folder, x, expected = saved_mobilenet
    assert (
        oracle.error(keraslite.saving.load_model(folder / "whole.keras")(x), expected) < TOLERANCE
    )


@pytest.mark.parametrize("name", ["MobileNetV2", "MobileNetV3Small", "EfficientNetV2B0"])
def test_channels_first_gives_the_same_outputs(name):
    function, x = getattr(applications, name), oracle.images((45, 38, 3))
    options = {"weights": None, "include_top": False, "pooling": "max"}
    last = oracle.randomize(oracle.unfilled(function, input_shape=(45, 38, 3), **options))
    expected = last(x)
    keraslite.config.set_image_data_format("channels_first")
    first = oracle.unfilled(function, input_shape=(3, 45, 38), **options)
    first.set_weights(last.get_weights())
    assert oracle.error(first(x.transpose(0, 3, 1, 2)), expected) < TOLERANCE


def test_the_layers_of_convnext_go_to_keras_and_back(tmp_path):
    shape, sizes = (45, 38, 3), ([1, 1, 1, 1], [4, 4, 8, 8])
    theirs = oracle.unfilled(convnext.ConvNeXt, *sizes, 0.3, input_shape=shape, include_top=False)
    oracle.randomize(theirs).save(tmp_path / "theirs.keras")
    x = oracle.images(shape)
    expected = theirs.predict_on_batch(x)
    ours = keraslite.saving.load_model(tmp_path / "theirs.keras")
    assert oracle.error(ours(x), expected) < TOLERANCE
    assert ours.get_layer("convnext_stage_3_block_0_stochastic_depth").rate == pytest.approx(0.3)
    oracle.save_as_keras2(theirs, tmp_path / "keras2.h5")
    ours.set_weights([np.zeros(weight.shape) for weight in ours.weights])
    ours.load_weights(tmp_path / "keras2.h5")
    ours.save(tmp_path / "ours.keras")
    np.testing.assert_array_equal(keraslite.saving.load_model(tmp_path / "ours.keras")(x), ours(x))
    again = oracle.unfilled(keras.saving.load_model, tmp_path / "ours.keras")
    assert oracle.error(again.predict_on_batch(x), expected) < TOLERANCE


def test_a_frozen_base_keeps_its_weights_while_a_new_head_learns():
    base = applications.MobileNet((32, 32, 3), 0.25, include_top=False, weights=None, pooling="avg")
    oracle.randomize(base).trainable = False
    before = base.get_weights()
    model = keraslite.Sequential([base, keraslite.layers.Dense(1)])
    model.compile("adam", "mse")
    losses = model.fit(oracle.images((32, 32, 3)), np.full(2, 9.0), epochs=3, verbose=0)
    assert losses.history["loss"][-1] < losses.history["loss"][0]
    for old, new in zip(before, base.get_weights(), strict=True):
        np.testing.assert_array_equal(old, new)
