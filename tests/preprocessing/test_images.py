"""What is random in the image layers. The layer table holds their geometry to Keras's."""

import keras
import numpy as np
import pytest

import keraslite
from keraslite import layers
from keraslite.backend import phase
from tests.support import BACKENDS

IMAGES = np.random.default_rng(0).uniform(0, 255, (4, 6, 7, 2)).astype("float32")
RANDOM = {
    "crop": lambda **options: layers.RandomCrop(3, 3, **options),
    "flip": layers.RandomFlip,
    "contrast": lambda **options: layers.RandomContrast(0.5, **options),
    "rotation": lambda **options: layers.RandomRotation(0.3, **options),
    "translation": lambda **options: layers.RandomTranslation(0.3, 0.3, **options),
    "zoom": lambda **options: layers.RandomZoom(0.3, 0.3, **options),
}
each_layer = pytest.mark.parametrize("make", RANDOM.values(), ids=RANDOM)
# Each pixel holds its own row and column, so an output shows where it was read from.
GRID = np.broadcast_to(np.stack(np.indices((9, 9)), -1), (2000, 9, 9, 2))


def assert_uniform(values, low, high):
    quantiles = np.linspace(0, 1, 11)
    np.testing.assert_allclose(
        np.quantile(values, quantiles), low + quantiles * (high - low), atol=0.04 * (high - low)
    )


@each_layer
def test_one_seed_gives_one_sequence_eager_or_compiled_on_any_backend(make):
    eager = make(seed=5)
    expected = [eager(IMAGES).numpy() for _ in range(3)]
    assert not np.array_equal(expected[0], expected[1])
    assert not np.array_equal(expected[0], make(seed=6)(IMAGES))
    for name in BACKENDS:
        with keraslite.config.set_backend(name):
            compiled = keraslite.jit(make(seed=5).__call__)
            np.testing.assert_allclose([compiled(IMAGES) for _ in expected], expected, atol=1e-3)


@each_layer
def test_the_draws_do_not_depend_on_channels_or_layout(make):
    whole = make(seed=1)(IMAGES).numpy()
    np.testing.assert_allclose(make(seed=1)(IMAGES[..., :1]), whole[..., :1], atol=1e-3)
    np.testing.assert_allclose(make(seed=1)(IMAGES[0]), whole[0], atol=1e-3)
    first = make(seed=1, data_format="channels_first")(IMAGES.transpose(0, 3, 1, 2))
    np.testing.assert_allclose(first.numpy().transpose(0, 2, 3, 1), whole, atol=1e-3)


@each_layer
def test_nothing_is_random_in_inference_or_monte_carlo_prediction(make):
    layer, square = make(), IMAGES[:, :3, :3].astype("uint8")
    np.testing.assert_array_equal(layer(square, training=False), square.astype("f"), strict=True)
    token = phase.sampling.set(True)
    try:
        np.testing.assert_array_equal(layer(square, training=True), square)
    finally:
        phase.sampling.reset(token)


def test_flips_are_independent_for_each_image_and_direction():
    corners = layers.RandomFlip()(GRID).numpy()[:, 0, 0]
    shares = np.unique(corners, axis=0, return_counts=True)[1] / len(GRID)
    np.testing.assert_allclose(shares, [0.25] * 4, atol=0.04)
    corners = layers.RandomFlip("horizontal")(GRID).numpy()[:, 0, 0]
    assert np.unique(corners, axis=0).tolist() == [[0, 0], [0, 8]]


def test_angles_shifts_zooms_and_contrasts_are_uniform_in_their_ranges():
    y, x = (layers.RandomRotation((-0.1, 0.3))(GRID).numpy()[:, 4, 6] - 4).T
    assert_uniform(np.arctan2(y, x) / (2 * np.pi), -0.1, 0.3)
    down, right = (4 - layers.RandomTranslation(0.2, (0, 0.4))(GRID).numpy()[:, 4, 4]).T / 9
    assert_uniform(down, -0.2, 0.2)
    assert_uniform(right, 0, 0.4)
    assert abs(np.corrcoef(down, right)[0, 1]) < 0.1
    tall, wide = (layers.RandomZoom(0.5)(GRID).numpy()[:, 5, 5] - 4).T
    assert_uniform(tall, 0.5, 1.5)
    np.testing.assert_allclose(tall, wide, atol=1e-5)
    assert_uniform(layers.RandomContrast(0.2)(GRID).numpy()[:, 5, 5, 0] - 4, 0.8, 1.2)


def test_crops_reach_every_place_and_keep_their_size_in_inference():
    layer = layers.RandomCrop(9, 6)
    corners = {tuple(layer(GRID[:1]).numpy()[0, 0, 0]) for _ in range(40)}
    assert corners == {(0, 0), (0, 1), (0, 2), (0, 3)}
    np.testing.assert_array_equal(layer(GRID[0], training=False), GRID[0, :, 1:7])
    assert layer(GRID[:1, :4]).shape == (1, 9, 6, 2)


def test_masks_move_with_their_images_and_keep_whole_classes():
    data = {
        "images": GRID[:8],
        "segmentation_masks": GRID[:8].astype("uint8"),
        "labels": np.ones(8),
    }
    for layer in (layers.RandomRotation(0.4), layers.Resizing(5, 13), layers.RandomCrop(4, 4)):
        result = layer(data)
        assert result["segmentation_masks"].dtype == "uint8"
        np.testing.assert_allclose(result["segmentation_masks"], result["images"], atol=0.501)
        assert result["labels"].tolist() == [1] * 8
    with pytest.raises(NotImplementedError, match="bounding_boxes"):
        layer(data | {"bounding_boxes": {}})


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: layers.RandomFlip("sideways"), "mode"),
        (lambda: layers.RandomRotation(30), "from -1 to 1"),
        (lambda: layers.RandomZoom(1.0), "above -1"),
        (lambda: layers.RandomTranslation(0.1, (0, 0, 0)), "width_factor"),
        (lambda: layers.RandomContrast(-0.1), "factor"),
        (lambda: layers.RandomRotation(0.1, fill_mode="mirror"), "fill_mode"),
        (lambda: layers.CenterCrop(2, 2)(np.ones((5, 5))), "channel axis"),
    ],
)
def test_mistakes(mistake, message):
    with pytest.raises(ValueError, match=message):
        mistake()


def test_random_crop_from_keras_infers_as_it_does_there(tmp_path):
    x = np.arange(2 * 6 * 8, dtype="float32").reshape(2, 6, 8, 1)
    theirs = keras.Sequential([keras.Input((6, 8, 1)), keras.layers.RandomCrop(3, 3)])
    theirs.save(tmp_path / "a.keras")
    ours = keraslite.models.load_model(tmp_path / "a.keras")
    np.testing.assert_array_equal(ours.predict(x), theirs(x, training=False))
