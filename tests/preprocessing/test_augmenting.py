"""The layers that erase, mix, shear and recolour. The layer table holds fixed draws to Keras's."""

import colorsys

import keras
import numpy as np
import pytest

import keraslite
from keraslite import layers
from tests.preprocessing.test_images import GRID, assert_uniform

RGB = np.random.default_rng(0).uniform(0, 255, (6, 5, 7, 3)).astype("float32")
# Each image is filled with its own number, so a mixture shows where it came from.
NUMBERS = np.arange(1000, dtype="float32")
NUMBERED = np.broadcast_to(NUMBERS[:, None, None, None], (1000, 12, 16, 1))


def all_layers(**options):
    return layers.Pipeline(
        [
            layers.RandomBrightness(0.2, seed=1, **options),
            layers.RandomColorJitter((0, 255), 0.1, 0.2, (0.3, 0.7), 0.3, seed=2, **options),
            layers.RandomShear(0.2, 0.1, seed=3, **options),
            layers.RandomErasing(seed=4, **options),
            layers.MixUp(1.0, seed=5, **options),
            layers.CutMix(seed=6, **options),
        ]
    )


def test_one_seed_gives_one_result_compiled_on_any_backend(backend):
    data = {"images": RGB, "labels": np.eye(6, dtype="float32")}
    with keraslite.config.set_backend("numpy"):
        expected = all_layers()(data)
    actual = keraslite.jit(all_layers().__call__)(data)
    for key in data:
        np.testing.assert_allclose(
            actual[key], expected[key], atol=2e-2 if key == "images" else 1e-4
        )
    np.testing.assert_array_equal(all_layers()(RGB, training=False), RGB)


def test_channels_may_come_first_and_sizes_may_be_unknown():
    inputs = keraslite.Input((3, None, None))
    model = keraslite.Model(inputs, all_layers(data_format="channels_first")(inputs))
    first = model(RGB.transpose(0, 3, 1, 2), training=True).numpy()
    np.testing.assert_allclose(first.transpose(0, 2, 3, 1), all_layers()(RGB), atol=1e-3)
    np.testing.assert_array_equal(model.predict(first, verbose=0), first)
    assert all_layers()(RGB[0]).shape == RGB[0].shape


def test_brightness_and_shear_are_uniform_in_their_ranges():
    assert_uniform(layers.RandomBrightness(0.1, (-10, 20))(GRID).numpy()[:, 4, 4, 0] - 4, -3, 3)
    down, right = (layers.RandomShear(0.3, (0.1, 0.2))(GRID).numpy()[:, 4, 4] - 4).T / 4
    assert_uniform(right, -0.3, 0.3)
    assert_uniform(abs(down), 0.1, 0.2)
    assert np.mean(down > 0) == pytest.approx(0.5, abs=0.04)


@pytest.mark.parametrize("fill_mode", ["reflect", "constant"])
def test_a_shear_is_that_of_keras_in_one_of_its_directions(fill_mode):
    options = {"x_factor": (0.3, 0.3), "y_factor": (0.15, 0.15), "fill_mode": fill_mode}
    theirs, ours = keras.layers.RandomShear(**options), layers.RandomShear(**options)(RGB).numpy()
    slopes = np.tile(np.float32([0.3, 0.15]), (len(RGB), 1))
    both = [theirs.transform_images(RGB, {"shear_factor": sign * slopes}) for sign in (1, -1)]
    assert abs(ours - np.array(both)).max((2, 3, 4)).min(0).max() < 1e-2


def test_saturation_and_hue_follow_colorsys_in_any_value_range():
    jitter = layers.RandomColorJitter(
        (-1, 1), saturation_factor=(0.75, 0.75), hue_factor=(0.2, 0.2)
    )
    pixels = np.random.default_rng(0).random((200, 3))
    actual = (jitter(2 * pixels.reshape(-1, 1, 1, 3) - 1).numpy()[:, 0, 0] + 1) / 2
    hsv = [colorsys.rgb_to_hsv(*pixel) for pixel in pixels]
    up, down = (
        np.isclose(
            actual,
            [colorsys.hsv_to_rgb((h + t) % 1, min(3 * s, 1), v) for h, s, v in hsv],
            atol=1e-4,
        ).all(1)
        for t in (0.1, -0.1)
    )
    assert (up | down).all() and 70 < up.sum() < 130


def test_erasing_fills_one_rectangle_in_a_share_of_the_images():
    layer = layers.RandomErasing(0.6, (0.25, 0.25), fill_value=[1, 300], seed=0)
    images = layer(np.zeros((1000, 8, 12, 2))).numpy()
    erased = images[images.any((1, 2, 3))]
    assert len(erased) == pytest.approx(300, abs=45)
    assert {tuple(x) for x in erased.sum((1, 2))} == {(24, 24 * 255)}
    assert (erased.any((1, 3)).sum(1) == 6).all() and (erased.any((2, 3)).sum(1) == 4).all()
    noise = layers.RandomErasing((1, 1), (1, 1), value_range=(-1, 3))(np.zeros((40, 40, 3)))
    assert_uniform(noise.numpy(), -1, 3)


@pytest.mark.parametrize("name", ["MixUp", "CutMix"])
def test_labels_and_masks_are_mixed_as_their_images_are(name):
    layer = layers.MixUp(0.5, seed=0) if name == "MixUp" else layers.CutMix((0.5, 0.5), seed=0)
    data = {"images": NUMBERED, "segmentation_masks": NUMBERED.astype("int32")}
    mixed = layer(data | {"labels": np.eye(1000, dtype="uint8")})
    images, masks, labels = (mixed[key].numpy() for key in (*data, "labels"))
    np.testing.assert_allclose(labels @ NUMBERS, images.mean((1, 2, 3)), atol=1e-2)
    if name == "CutMix":
        np.testing.assert_array_equal(masks, images)
    else:
        np.testing.assert_array_equal(masks[:, 0, 0, 0], labels.argmax(1))
    # Beta(1/2, 1/2) is the distribution of the squared sine of a uniform angle.
    kept = np.sort(labels.diagonal())
    np.testing.assert_allclose(kept, np.sin(np.linspace(0, np.pi / 2, 1000)) ** 2, atol=0.07)
    with pytest.raises(ValueError, match="one-hot"):
        layer(data | {"labels": np.arange(1000)})


def test_a_pipeline_with_a_lookup_trains_and_saves_in_a_model(backend, tmp_path):
    steps = [layers.StringLookup(vocabulary=["a", "b"]), layers.Embedding(3, 1), layers.Flatten()]
    model = keraslite.Sequential([keraslite.Input((1,), dtype="string"), layers.Pipeline(steps)])
    model.compile(keraslite.optimizers.SGD(0.5), "mse")
    words = np.array(["b", "a"])
    model.fit(words, np.array([2.0, 5.0]), epochs=20, verbose=0)
    model.save(tmp_path / "model.keras")
    loaded = keraslite.models.load_model(tmp_path / "model.keras")
    np.testing.assert_allclose(loaded.predict(words, verbose=0), [[2], [5]], atol=1e-3)


def test_a_tone_is_loudest_in_its_band_and_top_db_none_keeps_rows_apart():
    tone = np.sin(2 * np.pi * 1000 * np.arange(800) / 8000)  # 1,000 hertz are 1,000 mels.
    layer = layers.MelSpectrogram(256, 128, None, "hann", 8000, 19, 0, 3428.68, top_db=None)
    loud, quiet = layer(np.stack([tone, 1e-3 * tone])).numpy()[:, :, 3]
    assert loud.argmax() == 9  # The bands' centres are 100, 200, ... mels.
    assert loud[9] - quiet[9] == pytest.approx(60, abs=1e-2)
    assert quiet.min() < loud[9] - 80


@pytest.mark.parametrize("mode", ["tf_idf", "count"])
def test_a_model_may_be_made_before_its_vectorizer_is_adapted(mode, tmp_path):
    texts = np.array(["a b", "b c"])
    early, late = (layers.TextVectorization(10, output_mode=mode) for _ in range(2))
    model = keraslite.Sequential([keraslite.Input((), dtype="string"), late])
    with pytest.raises(ValueError, match="no vocabulary yet"):
        model.predict(texts, verbose=0)
    for layer in (early, late):
        layer.adapt(texts)
    model.save(tmp_path / "model.keras")
    for each in (model, keraslite.models.load_model(tmp_path / "model.keras")):
        np.testing.assert_array_equal(each.predict(texts, verbose=0), early(texts))


@pytest.mark.parametrize("axis", [-1, 1, None, (1, 3)])
def test_a_normalization_is_undone_by_one_made_from_its_statistics(axis):
    forward = layers.Normalization(axis)
    forward.adapt(RGB)
    back = layers.Normalization(axis, forward.mean, forward.variance, invert=True)
    for layer in (back, layers.Normalization.from_config(back.get_config())):
        np.testing.assert_allclose(layer(forward(RGB)), RGB, atol=1e-3)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: layers.RandomBrightness(0.1, (1, 0)), "value_range"),
        (lambda: layers.RandomColorJitter(hue_factor=-0.1), "hue_factor"),
        (lambda: layers.RandomColorJitter(hue_factor=0.1)(RGB[..., :1]), "3 channels"),
        (lambda: layers.RandomErasing(fill_value=(1, 2))(RGB), "2 values, for images of 3"),
        (lambda: layers.RandomShear(2.0), "x_factor"),
        (lambda: layers.MixUp(0), "alpha"),
        (lambda: layers.MelSpectrogram(64, sequence_length=65), "at least `sequence_length`"),
        (lambda: layers.Pipeline([abs]), "list of layers"),
        (lambda: layers.Normalization(mean=[[1, 2]], variance=[[1, 2]])(RGB), "have shape"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(ValueError, match=message):
        mistake()
