"""The smaller utilities, their older names, and data from TensorFlow and PyTorch."""

import logging
import random
import sys
import types

import numpy as np
import pytest

import keraslite
from keraslite import config, datasets, layers, preprocessing, utils
from keraslite.data import Dataset

IMAGES = np.random.default_rng(0).uniform(0, 255, (4, 6, 10, 3)).astype("float32")

# A call that works on either library.
CALLS = {
    "is_keras_tensor": lambda k: [
        k.utils.is_keras_tensor(x) for x in (k.Input((1,)), k.ops.ones(1), np.ones(1))
    ],
    "smart_resize": lambda k: k.preprocessing.image.smart_resize(IMAGES[0], (3, 3)),
    "smart_resize, batch": lambda k: k.preprocessing.image.smart_resize(IMAGES, (2, 10), "nearest"),
    "img_to_array": lambda k: k.preprocessing.image.img_to_array(
        k.preprocessing.image.array_to_img(IMAGES[0], scale=False)
    ),
    "pad_sequences": lambda k: k.preprocessing.sequence.pad_sequences([[1], [2, 3]]),
    "interactive logging": lambda k: k.config.is_interactive_logging_enabled(),
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_against_keras(call):
    import keras

    np.testing.assert_allclose(call(keraslite), call(keras), rtol=1e-5)


def test_older_names_and_topics():
    import keras

    for name in ("image_dataset", "text_dataset"):
        name += "_from_directory"
        assert getattr(preprocessing, name) is getattr(utils, name)
    assert preprocessing.timeseries_dataset_from_array is utils.timeseries_dataset_from_array
    assert datasets.reuters.get_label_names() == keras.datasets.reuters.get_label_names()


def listed(dataset):
    return [np.asarray(x).tolist() for x in dataset]


@pytest.mark.parametrize(
    ("data", "sizes", "left", "right"),
    [
        (np.arange(5), {"left_size": 0.6}, [0, 1, 2], [3, 4]),
        (range(5), {"right_size": 1}, [0, 1, 2, 3], [4]),
        ([np.arange(3), -np.arange(3)], {"left_size": 1, "right_size": 1}, [[0, 0]], [[2, -2]]),
        (Dataset.range(7).batch(2), {"left_size": 3}, [[0, 1], [2]], [[3, 4], [5, 6]]),
        (Dataset.range(4).filter(bool), {"left_size": 0.5, "right_size": 0.5}, [1, 2], [3]),
    ],
)
def test_split_dataset(data, sizes, left, right):
    assert list(map(listed, utils.split_dataset(data, **sizes))) == [left, right]


def test_a_shuffled_split_has_the_order_of_keras_and_keeps_it():
    random.Random(3).shuffle(order := list(range(9)))
    left, right = utils.split_dataset(np.arange(9), 4, shuffle=True, seed=3)
    assert listed(left) + listed(right) == listed(left) + listed(right) == order


@pytest.mark.parametrize("sizes", [(), (5,), (0.01,), (3, 3), (1.5,), (-1,)])
def test_sizes_that_do_not_split_are_refused(sizes):
    with pytest.raises(ValueError, match="left_size"):
        utils.split_dataset(np.arange(5), *sizes)


@pytest.mark.parametrize("names", [{"stateful_metrics": ["rate"]}, {"stateless_metrics": ["loss"]}])
def test_progbar_averages_by_steps(names, capsys, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    bar = utils.Progbar(4, width=8, interval=0, unit_name="sample", **names)
    bar.update(1, [("loss", 8.0), ("rate", 5.0)])
    assert "1/4" in (first := capsys.readouterr().out) and "\n" not in first
    bar.add(3, [("loss", keraslite.ops.array(4.0)), ("rate", 2.0)])
    last = capsys.readouterr().out
    assert "/sample - loss: 5.0000 - rate: 2.0000" in last and "\n" in last
    assert last.count("━") + last.count("=") == 8


def test_without_interactive_logging_whole_lines_are_logged(capsys, caplog, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    caplog.set_level(logging.INFO, "keraslite")
    model = keraslite.Sequential([keraslite.Input((1,)), layers.Dense(1)], name="100%")
    model.compile("sgd", "mse")
    config.disable_interactive_logging()
    try:
        assert not utils.is_interactive_logging_enabled()
        model.summary()
        model.fit(np.ones((2, 1)), np.ones(2), epochs=2)
    finally:
        config.enable_interactive_logging()
    assert capsys.readouterr().out == "" and 'Model: "100%"' in caplog.messages[0]
    assert [line[:9] for line in caplog.messages[1:3]] == ["Epoch 1/2", "1/1 - 0s "]
    model.summary()
    assert "100%" in capsys.readouterr().out


def test_the_seed_reaches_libraries_that_are_loaded(monkeypatch):
    seen = []
    monkeypatch.setitem(sys.modules, "torch", types.SimpleNamespace(manual_seed=seen.append))
    random_module = types.SimpleNamespace(set_seed=seen.append)
    monkeypatch.setitem(sys.modules, "tensorflow", types.SimpleNamespace(random=random_module))
    utils.set_random_seed(7)
    assert seen == [7, 7]


def adapted(layer, data):
    layer.adapt(data)
    return layer


TEXTS = np.array(["a b", "b c é", "c", "é"], object)
RGB = np.arange(48, dtype="uint8").reshape(4, 2, 2, 3)
# A layer, and the examples that it is given.
LAYERS = {
    "rescaling": (lambda: layers.Rescaling(1 / 255), IMAGES.astype("uint8")),
    "augmentation": (
        lambda: keraslite.Sequential([layers.Resizing(4, 4), layers.RandomFlip(seed=1)]),
        IMAGES,
    ),
    "normalization": (lambda: adapted(layers.Normalization(), IMAGES), IMAGES),
    "text": (lambda: adapted(layers.TextVectorization(output_sequence_length=3), TEXTS), TEXTS),
    "lookup": (lambda: layers.StringLookup(vocabulary=["c"], output_mode="one_hot"), TEXTS),
    "preprocess_input": (lambda: keraslite.applications.resnet50.preprocess_input, RGB),
    "inverse": (lambda: layers.StringLookup(vocabulary=["é"], invert=True), np.arange(4) % 2),
}


@pytest.mark.parametrize("size", [None, 2])
@pytest.mark.parametrize("name", LAYERS)
def test_layers_work_within_the_map_of_tensorflow(name, size, caplog):
    tf = pytest.importorskip("tensorflow")
    (make, examples), results = LAYERS[name], []
    theirs = tf.data.Dataset.from_tensor_slices((examples, np.arange(4)))
    theirs, layer, twin = theirs.batch(size) if size else theirs, make(), make()
    mapped = theirs.map(lambda x, y: (layer(x), y))
    for (x, _), (ours, _) in zip(theirs.as_numpy_iterator(), mapped, strict=True):
        results.append(expected := np.asarray(twin(x)))
        assert mapped.element_spec[0].shape.is_compatible_with(expected.shape)
        if expected.dtype.kind in "OU":
            expected = np.char.encode(expected.astype(str))
        assert np.asarray(ours.numpy()).tolist() == expected.tolist()
    assert results and "AutoGraph" not in caplog.text


def test_a_text_within_the_map_of_tensorflow_may_be_put_in_a_list():
    tf = pytest.importorskip("tensorflow")
    layer = layers.TextVectorization(vocabulary=["a", "b"], standardize=tf.strings.lower)
    mapped = tf.data.Dataset.from_tensor_slices(["B a"]).map(lambda text: layer([text]))
    assert mapped.get_single_element().numpy().tolist() == [[3, 2]]


def test_a_dataset_of_tensorflow_trains_and_follows_the_seed():
    tf = pytest.importorskip("tensorflow")

    def losses(seed):
        utils.set_random_seed(seed)
        dataset = tf.data.Dataset.from_tensor_slices((IMAGES, np.arange(4.0))).shuffle(4).batch(2)
        scale = adapted(layers.Normalization(), dataset.map(lambda x, y: x))
        model = keraslite.Sequential(
            [layers.Flatten(), layers.Dense(1, kernel_initializer="zeros")]
        )
        model.compile(keraslite.optimizers.SGD(1e-3), "mse")
        dataset = dataset.map(lambda x, y: (scale(x), y), tf.data.AUTOTUNE)
        return model.fit(dataset, epochs=5, batch_size=7, verbose=0).history["loss"]

    assert losses(1) == (first := losses(1)) != losses(2) and first[-1] < first[0] / 2


def test_a_policy_converts_inputs():
    policy = keraslite.DTypePolicy("mixed_float16")
    given = [np.ones(1, "float32"), np.ones(1, "int32")]
    dtypes = [policy.convert_input(x, True, policy.compute_dtype).dtype for x in given]
    assert dtypes == ["float16", "int32"]
    assert policy.convert_input(given[0], False, "float16").dtype == "float32"
    assert policy.convert_input(None, True, "float16") is None
