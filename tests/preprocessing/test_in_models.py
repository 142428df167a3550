"""Raw data through whole models: training, prediction and saving."""

import runpy
import sys
import zipfile

import numpy as np
import pytest
from PIL import Image

import keraslite
from keraslite import layers, utils
from tests.support import ROOT, shared

TEXTS = ["good film", "Очень хорошо!", "very good", "bad film", "очень плохо", "very, very bad"]
LABELS = np.array([1, 1, 1, 0, 0, 0])


def train(model, *data):
    model.compile(keraslite.optimizers.Adam(0.1), "binary_crossentropy")
    model.fit(*data, epochs=15, verbose=0)


@pytest.mark.parametrize("mode", ["int", "tf_idf"])
def test_a_model_learns_from_raw_strings_and_saves_its_vocabulary(backend, mode, tmp_path):
    vectorize = layers.TextVectorization(output_mode=mode)
    vectorize.adapt(TEXTS)
    pool = [layers.Embedding(20, 4, mask_zero=True), layers.GlobalAveragePooling1D()]
    model = keraslite.Sequential(
        [vectorize, *(pool if mode == "int" else []), layers.Dense(1, "sigmoid")]
    )
    train(model, np.array(TEXTS), LABELS)
    model.save(tmp_path / "model.keras")
    predicted = keraslite.models.load_model(tmp_path / "model.keras").predict(TEXTS, verbose=0)
    np.testing.assert_allclose(predicted, model(np.array(TEXTS)), atol=1e-6)
    np.testing.assert_array_equal(predicted[:, 0].round(), LABELS)
    assert {
        "assets/layers/text_vectorization/vocabulary.txt",
        "assets/layers/text_vectorization/_lookup_layer/vocabulary.txt",
    } <= set(zipfile.Path(tmp_path / "model.keras").root.namelist())


def test_large_integers_reach_a_lookup_whole(backend):
    inputs = keraslite.Input((1,), dtype="int64")
    model = keraslite.Model(inputs, layers.IntegerLookup(vocabulary=[1, 2**32 + 1])(inputs) * 2)
    assert model.predict(np.array([[2**32 + 1], [1]]), verbose=0).tolist() == [[4], [2]]


def test_a_model_learns_from_a_folder_of_texts(tmp_path):
    for number, (text, label) in enumerate(zip(TEXTS, LABELS, strict=True)):
        (tmp_path / str(label)).mkdir(exist_ok=True)
        (tmp_path / str(label) / f"{number}.txt").write_text(text, "utf-8")
    dataset = utils.text_dataset_from_directory(tmp_path, batch_size=4, verbose=False)
    vectorize = layers.TextVectorization(output_mode="multi_hot")
    vectorize.adapt(dataset.map(lambda text, _: text))
    model = keraslite.Sequential([layers.Dense(1, "sigmoid")])
    train(model, dataset.map(lambda text, label: (vectorize(text), label)).cache())
    np.testing.assert_array_equal(model(vectorize(TEXTS)).numpy()[:, 0].round(), LABELS)


def test_a_model_with_augmentation_learns_from_a_folder_of_images(backend, tmp_path):
    for number, colour in enumerate(["blue", "red"] * 2):
        (tmp_path / colour).mkdir(exist_ok=True)
        Image.new("RGB", (7 + number, 9), colour).save(tmp_path / colour / f"{number}.png")
    dataset = utils.image_dataset_from_directory(tmp_path, image_size=6, verbose=False)
    augment = [layers.RandomFlip(), layers.RandomRotation(0.2), layers.RandomCrop(4, 4)]
    model = keraslite.Sequential(
        [*augment, layers.Rescaling(1 / 255), layers.Flatten(), layers.Dense(1, "sigmoid")]
    )
    train(model, dataset)
    x, y = dataset[0]
    np.testing.assert_array_equal(model.predict(x, verbose=0)[:, 0].round(), y)


@pytest.mark.parametrize(
    "kind", [layers.Normalization, layers.StringLookup, layers.TextVectorization]
)
def test_a_subclass_is_rebuilt_from_its_own_arguments(kind):
    class Named(kind):
        def __init__(self, label):
            super().__init__(name=label)

    assert Named.from_config(Named("mine").get_config()).name == "mine"


def test_training_on_a_shuffled_dataset_resumes_exactly(tmp_path):
    series = np.random.default_rng(0).normal(size=40)

    def fit(model, **epochs):
        options = {"batch_size": 8, "shuffle": True, "seed": 1}
        model.fit(
            utils.timeseries_dataset_from_array(series, series[3:], 3, **options),
            verbose=0,
            **epochs,
        )
        return model.get_weights()[0]

    model = keraslite.Sequential([keraslite.Input((3,)), layers.Dense(1)])
    model.compile("adam", "mse")
    fit(model, epochs=2)
    model.save(tmp_path / "model.keras")
    resumed = keraslite.models.load_model(tmp_path / "model.keras")
    np.testing.assert_array_equal(*(fit(m, epochs=4, initial_epoch=2) for m in (model, resumed)))


def test_the_penguin_example(tmp_path, monkeypatch, capsys):
    output = tmp_path / "penguins.keras"
    options = [str(shared("data/penguins.csv")), "--epochs", "5", "--output", str(output)]
    monkeypatch.setattr(sys, "argv", ["penguins.py", *options])
    runpy.run_path(str(ROOT / "examples" / "penguins.py"), run_name="__main__")
    assert float(capsys.readouterr().out.split("Test accuracy: ")[1].split()[0]) > 0.9
    gentoo = {
        "bill_length_mm": 48.0,
        "bill_depth_mm": np.nan,
        "flipper_length_mm": 220.0,
        "body_mass_g": 5400.0,
        "island": "biscoe",
        "sex": "",
    }
    row = {name: np.array([[value]]) for name, value in gentoo.items()}
    assert keraslite.models.load_model(output).predict(row, verbose=0)[0, 2] > 0.9
