"""Where weights come from, and the arguments that are refused before any are fetched."""

import hashlib
import shutil

import keras
import numpy as np
import pytest

import keraslite
from keraslite import applications, layers
from keraslite.applications import published
from tests.applications import oracle

FILE = "weights_mobilenet_v3_small_minimalistic_224_1.0_float_no_top_v2.h5"
SERVED = f"tensorflow/keras-applications/mobilenet_v3/{FILE}"


def small(**options):
    return applications.MobileNetV3Small(minimalistic=True, include_top=False, **options)


def md5(path):
    return hashlib.md5(path.read_bytes()).hexdigest()


def assert_same_weights(weights, expected):
    for actual, wanted in zip(weights, expected, strict=True):
        np.testing.assert_array_equal(actual, wanted)


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    options = {"minimalistic": True, "include_top": False, "weights": None}
    model = oracle.randomize(oracle.unfilled(keras.applications.MobileNetV3Small, **options))
    oracle.save_as_keras2(model, path := tmp_path_factory.mktemp("made") / FILE)
    return path, model.get_weights()


@pytest.fixture
def stand_in(made, host, monkeypatch):
    """The weights of a file that is served, and whose hash is expected, as the published one."""
    path, weights = made
    (host.folder / SERVED).parent.mkdir(parents=True)
    shutil.copy(path, host.folder / SERVED)
    monkeypatch.setitem(published.HASHES, "small_minimalistic_1.0", ("", md5(path)))
    return weights


def test_imagenet_weights_are_downloaded_once_into_the_cache_of_keras(stand_in, host):
    for _ in range(2):
        assert_same_weights(small().get_weights(), stand_in)
    assert host.requests == [f"/{SERVED}"]
    assert [path.name for path in host.cache.iterdir()] == [FILE]


def test_a_damaged_copy_is_replaced_and_a_damaged_download_is_refused(stand_in, host):
    host.cache.mkdir(parents=True)
    (host.cache / FILE).write_bytes(b"half a file")
    assert_same_weights(small().get_weights(), stand_in)
    (host.cache / FILE).unlink()
    (host.folder / SERVED).write_bytes(b"half a file")
    with pytest.raises(ValueError, match="hash"):
        small()
    assert not list(host.cache.iterdir())


def test_large_kernels_are_not_drawn_when_a_file_replaces_them(made, monkeypatch):
    drawn, draw = [], keraslite.initializers.GlorotUniform.__call__

    def counted(self, shape, dtype=None):
        drawn.append(np.prod(shape))
        return draw(self, shape, dtype)

    monkeypatch.setattr(keraslite.initializers.GlorotUniform, "__call__", counted)
    model = small(weights=str(made[0]))
    assert 0 < sum(drawn) < model.count_params() / 5


def test_the_layers_before_input_tensor_keep_their_own_weights(stand_in):
    gray, color = keraslite.Input((40, 40, 1)), layers.Conv2D(3, 1, kernel_initializer="ones")
    model = small(input_tensor=color(gray))
    assert model.input is gray
    assert_same_weights(model.get_weights(), [np.ones((1, 1, 1, 3)), np.zeros(3), *stand_in])


def test_input_tensor_may_come_from_several_inputs():
    inputs = [keraslite.Input((40, 40, n)) for n in (1, 3)]
    assert small(weights=None, input_tensor=layers.Concatenate()(inputs)).inputs == inputs


def test_a_file_for_another_network_is_refused(made):
    with pytest.raises(ValueError, match="layers with weights"):
        applications.MobileNet(alpha=0.25, weights=made[0])


def test_efficientnet_keeps_the_scaling_that_its_weights_were_trained_with(
    host, tmp_path, monkeypatch
):
    options = {"include_top": False, "input_shape": (33, 32, 3)}
    plain = oracle.unfilled(keras.applications.EfficientNetB0, weights=None, **options)
    host.cache.mkdir(parents=True)
    oracle.save_as_keras2(plain, cached := host.cache / "efficientnetb0_notop.h5")

    def scales(weights):
        model = applications.EfficientNetB0(weights=weights, **options)
        return model, [x.scale for x in model.layers if isinstance(x, layers.Rescaling)]

    assert scales(cached)[1] == [1 / 255]
    monkeypatch.setitem(published.HASHES, "efficientnetb0", ("", md5(cached)))
    model, corrected = scales("imagenet")
    np.testing.assert_allclose(corrected[1], np.array([0.229, 0.224, 0.225]) ** -0.5)
    model.save_weights(tmp_path / "tuned.weights.h5")
    assert scales(tmp_path / "tuned.weights.h5")[1] == scales(cached)[1] == corrected
    assert host.requests == []


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("ResNet50", {"weights": "imagnet"}, "`weights` must be .* 'imagnet'"),
        ("ResNet50", {"weights": True}, "`weights` must be"),
        ("ResNet50", {"classes": 10}, "1000 classes; received classes=10"),
        ("ResNet50", {"classifier_activation": "sigmoid"}, "received 'sigmoid'"),
        ("ResNet50", {"input_shape": (100, 100, 3)}, "224 by 224"),
        ("ResNet50", {"input_shape": (100, 100)}, "a height, a width and channels"),
        ("ResNet50", {"input_tensor": np.ones((1, 224, 224, 3))}, "must be a symbolic batch"),
        ("VGG16", {"input_shape": (None, None, 3), "weights": None}, "a known image size"),
        ("VGG16", {"include_top": False, "input_shape": (64, 64, 1)}, "need 3 channels"),
        ("VGG16", {"include_top": False, "pooling": "mean"}, "`pooling` must be one of"),
        ("Xception", {"include_top": False, "input_shape": (70, 99, 3)}, "at least 71 pixels"),
        ("MobileNet", {"alpha": 0.3}, r"`alpha` in \[0.25, 0.5, 0.75, 1.0\]; received 0.3"),
        ("MobileNet", {"depth_multiplier": 2}, "`depth_multiplier` in"),
        ("MobileNetV2", {"alpha": 0, "weights": None}, "`alpha` must be a positive number"),
        ("MobileNetV3Large", {"alpha": 0.75, "minimalistic": True}, r"`alpha` in \[1.0\]"),
    ],
)
def test_bad_arguments_are_refused_before_any_download(name, options, message, host):
    with pytest.raises(ValueError, match=message):
        getattr(applications, name)(**options)
    assert host.requests == []


def test_an_unknown_argument_names_the_function():
    with pytest.raises(TypeError, match=r"VGG16\(\) got an unexpected keyword argument 'alpha'"):
        applications.VGG16(alpha=1)


def test_convnext_refuses_channels_first():
    keraslite.config.set_image_data_format("channels_first")
    with pytest.raises(ValueError, match="channels_first"):
        applications.ConvNeXtTiny(weights=None)
