"""An option that is set later acts as if the constructor had been given it, or is refused."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import keraslite as keras
from keraslite import layers

IMAGES = np.arange(96, dtype="float32").reshape(2, 4, 4, 3)
WORDS = np.array([["a", "b", "z", ""]], object)
NUMBERS = np.array([[0, 1, 2]])
LOOKUP = {"vocabulary": ["a", "b"]}
TF_IDF = LOOKUP | {"output_mode": "tf_idf", "idf_weights": [1.0, 2.0]}


@pytest.mark.parametrize(
    ("kind", "options", "name", "value", "x"),
    [
        ("RandomFlip", {"seed": 1}, "mode", "Vertical", IMAGES),
        ("RandomContrast", {"factor": 0.1, "seed": 1}, "factor", 0.9, IMAGES),
        ("RandomRotation", {"factor": 0.3, "seed": 1}, "seed", 2, IMAGES),
        ("RandomZoom", {"height_factor": 0.5, "seed": 1}, "interpolation", "Nearest", IMAGES),
        ("CenterCrop", {"height": 2, "width": 2}, "data_format", "Channels_First", IMAGES),
        ("Normalization", {"mean": 1.0, "variance": 4.0}, "axis", None, NUMBERS),
        ("Discretization", {"bin_boundaries": [1]}, "bin_boundaries", np.arange(3), NUMBERS),
        ("CategoryEncoding", {"num_tokens": 3}, "output_mode", "ONE_HOT", NUMBERS),
        ("Hashing", {"num_bins": 99}, "salt", 7, WORDS),
        ("StringLookup", LOOKUP, "vocabulary", ["z", "a"], WORDS),
        ("StringLookup", LOOKUP, "num_oov_indices", 3, WORDS),
        ("StringLookup", LOOKUP, "mask_token", "", WORDS),
        ("StringLookup", LOOKUP | {"mask_token": ""}, "output_mode", "count", WORDS),
        ("StringLookup", TF_IDF, "idf_weights", [3.0, 5.0], WORDS),
        ("StringLookup", TF_IDF, "num_oov_indices", 2, WORDS),
        ("StringLookup", TF_IDF, "output_mode", "count", WORDS),
        ("IntegerLookup", {"vocabulary": [2, 1], "invert": True}, "oov_token", -9, NUMBERS),
    ],
)
def test_it_takes_effect(kind, options, name, value, x):
    make = getattr(layers, kind)
    layer = make(**options, name="one")
    setattr(layer, name, value)
    if name == "output_mode" and "idf_weights" in options:
        options = options | {"idf_weights": None}
    expected = make(**options | {name: value}, name="one")
    assert layer.get_config() == expected.get_config()
    assert_array_equal(layer(x), expected(x))


@pytest.mark.parametrize(
    ("make", "name", "value", "message"),
    [
        (layers.RandomFlip, "mode", "sideways", "`mode` must be"),
        (lambda: layers.RandomZoom(0.1), "interpolation", "bicubic", "`interpolation` must be"),
        (lambda: layers.Discretization([0]), "bin_boundaries", [2, 1], "rising order"),
        (lambda: layers.Hashing(3), "sparse", True, "does not support `sparse`"),
        (lambda: layers.StringLookup(**LOOKUP), "max_tokens", 2, "has 3 tokens"),
        (lambda: layers.StringLookup(**LOOKUP), "mask_token", "b", "reserved"),
        (lambda: layers.StringLookup(**LOOKUP), "output_mode", "tf_idf", "idf_weights"),
    ],
)
def test_it_is_refused_and_changes_nothing(make, name, value, message):
    layer = make()
    before = layer.get_config()
    with pytest.raises((ValueError, NotImplementedError), match=message):
        setattr(layer, name, value)
    assert layer.get_config() == before


def test_the_axis_of_learned_statistics_stays():
    (layer := layers.Normalization()).adapt(IMAGES)
    with pytest.raises(ValueError, match="Make a new Normalization"):
        layer.axis = 1


def test_setting_an_option_takes_no_seed_from_later_layers():
    def next_draw(edit):
        keras.utils.set_random_seed(3)
        layer = layers.RandomFlip()
        if edit:
            layer.mode = "vertical"
        return keras.random.SeedGenerator().state.numpy()

    assert next_draw(edit=True) == next_draw(edit=False)


def test_a_model_that_has_predicted_and_its_file_follow(backend, tmp_path):
    lookup, bins = layers.StringLookup(), layers.Discretization([1.5])
    lookup.adapt(["a", "a", "b"])
    model = keras.Sequential([keras.Input((4,), dtype="string"), lookup, bins])
    assert model.predict(WORDS, verbose=0).tolist() == [[0, 1, 0, 0]]
    lookup.set_vocabulary(["z", "a"])
    lookup.mask_token, bins.bin_boundaries = "", [0.5, 1.5, 2.5]
    model.save(tmp_path / "a.keras")
    for each in (model, keras.models.load_model(tmp_path / "a.keras")):
        assert each.predict(WORDS, verbose=0).tolist() == [[3, 1, 2, 0]]
