"""Image networks against transformers and timm, and as parts of other models."""

import numpy as np
import pytest
from PIL import Image

import keraslite
from keraslite import layers, ops, pretrained
from tests.pretrained.samples import CHECKPOINTS, photos
from tests.pretrained.support import assert_close, copied, edit_json, edit_tensors, expected

CLASSIFIERS = ["resnet", "vit", "timm_resnet", "timm_resnext_d"]
BARE = ["resnet_basic", "vit_bare"]


def load(name, **options):
    return pretrained.load(CHECKPOINTS / name, **options)


@pytest.mark.parametrize("name", ["resnet", "vit"])
def test_logits_from_photos(backend, name):
    logits = load(name).predict(photos(45, 62), verbose=0)
    np.testing.assert_allclose(logits, expected(name)["top"], atol=5e-3)


@pytest.mark.parametrize("name", CLASSIFIERS)
def test_logits_from_equal_pixels(name):
    wanted = expected(name)
    assert_close(load(name).numeric_part().predict(wanted["pixels"], verbose=0), wanted["top"])


@pytest.mark.parametrize("name", [*CLASSIFIERS, *BARE])
def test_features_from_equal_pixels(name):
    wanted = expected(name)
    assert_close(
        load(name, include_top=name in BARE).numeric_part()(wanted["pixels"]), wanted["states"]
    )


@pytest.mark.parametrize("name", CLASSIFIERS)
def test_shrinking_and_enlarging_give_the_same_bytes_but_for_rare_ties(name):
    preprocessor, wanted = load(name).get_layer("preprocessor"), expected(name)
    for key, size in (("pixels", (45, 62)), ("tall_pixels", (27, 20))):
        levels = np.abs(preprocessor(photos(*size)).numpy() - wanted[key]) * preprocessor.std
        assert levels.max() < 1.01
        # The libraries' weights are fixed-point numbers, which decide a tie either way.
        assert np.mean(levels > 0.01) < 0.05


@pytest.mark.parametrize("width", range(8, 13))
def test_an_odd_margin_is_rounded_as_each_library_does(width):
    image = np.arange(width, dtype="float32")[None, :, None]
    for rounds, start in ((False, (width - 5) // 2), (True, round((width - 5) / 2))):
        layer = pretrained.ImagePreprocessor(crop=(1, 5), round_margin=rounds)
        assert layer(image).numpy()[0, 0, 0] == start


def test_a_large_convnext_processor_squeezes_and_does_not_crop(tmp_path):
    folder = copied("resnet", tmp_path)
    edit_json(folder / "preprocessor_config.json", size=384, do_normalize=False, do_rescale=False)
    photo = photos(45, 62)[0]
    wanted = np.asarray(Image.fromarray(photo).resize((384, 384), Image.Resampling.BICUBIC))
    pixels = pretrained.load(folder).get_layer("preprocessor")(photo)
    np.testing.assert_allclose(pixels, wanted, atol=1)


@pytest.mark.parametrize(
    ("name", "pooling", "pool"),
    [
        ("resnet", "avg", lambda x: x.mean((1, 2))),
        ("resnet", "max", lambda x: x.max((1, 2))),
        ("vit", "avg", lambda x: x.mean(1)),
        ("vit", "cls", lambda x: x[:, 0]),
    ],
)
def test_pooling(name, pooling, pool):
    model, wanted = load(name, include_top=False, pooling=pooling), expected(name)
    assert model.output_shape == (None, wanted["states"].shape[-1])
    assert_close(model.numeric_part()(wanted["pixels"]), pool(wanted["states"]))


def test_the_size_of_a_feature_map_is_known():
    shape = load("timm_resnet", include_top=False).output_shape
    assert shape == (None, *expected("timm_resnet")["states"].shape[1:])


@pytest.mark.parametrize("name", ["resnet_basic", "vit"])
def test_channels_first(name):
    wanted = load(name)(photos(45, 62)).numpy()
    keraslite.config.set_image_data_format("channels_first")
    found = load(name)(np.moveaxis(photos(45, 62), -1, 1)).numpy()
    assert_close(np.moveaxis(found, 1, -1), wanted)


def test_class_names_and_dropout(tmp_path):
    assert load("vit").class_names == load("resnet").class_names == ["cold", "mild", "hot"]
    assert load("timm_resnet").class_names == ["x", "y", "z"]
    assert load("timm_resnext_d").get_layer("classifier_dropout").rate == 0.3
    assert [x.rate for x in load("vit").layers if isinstance(x, layers.Dropout)] == [0.15] * 5
    folder = copied("timm_resnet", tmp_path)
    arguments = {"layers": [1, 2, 1, 1], "channels": [4, 4, 6, 6], "drop_path_rate": 0.5}
    edit_json(folder / "config.json", label_names=..., num_classes=1000, model_args=arguments)
    edit_tensors(folder, {"fc.weight": np.zeros((1000, 6)), "fc.bias": np.zeros(1000)})
    model = pretrained.load(folder)
    assert model.class_names[281] == "tabby, tabby cat"
    assert [x.rate for x in model.layers if isinstance(x, layers.Dropout)] == [
        0.125,
        0.25,
        0.375,
        0.5,
    ]


def test_the_gradient_passes_through_the_rounding():
    layer = pretrained.ImagePreprocessor((2, 2), std=[2.0])
    images = keraslite.Variable(np.full((1, 4, 4, 3), 100.3, "float32"))
    _, (gradient,) = keraslite.value_and_grad(lambda: ops.sum(layer(images)), [images])()
    assert_close(ops.sum(gradient), 2 * 2 * 3 / 2)


@pytest.mark.parametrize("name", ["timm_resnet", "vit"])
def test_a_new_head_fits_on_photos(name):
    base = load(name, include_top=False, pooling="avg")
    model = keraslite.Sequential([layers.RandomFlip(), base, layers.Dense(2)])
    loss = keraslite.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keraslite.optimizers.Adam(0.03), loss)
    images = np.concatenate([photos(33, 41) // 3, photos(33, 41)] * 2)
    losses = model.fit(images, [0, 0, 1, 1] * 2, epochs=30, verbose=0).history["loss"]
    assert losses[-1] < losses[0] / 4
    assert model.predict(photos(20, 50), verbose=0).shape == (2, 2)


def test_grey_images_are_refused():
    with pytest.raises(ValueError, match=r"expects shape \(None, None, None, 3\)"):
        load("resnet")(np.zeros((1, 40, 40, 1)))
