"""Photos and texts in the forms that users have them."""

import numpy as np
import pytest
from PIL import Image

import keraslite
from keraslite import layers, pretrained
from tests.pretrained.samples import CHECKPOINTS, photos
from tests.pretrained.support import assert_close

UNEVEN = [photos(*size)[0] for size in ((45, 62), (27, 20), (33, 33), (45, 63))]


def one_by_one(model, images):
    return np.concatenate([np.asarray(model(image[None])) for image in images])


@pytest.mark.parametrize("name", ["resnet", "vit", "timm_resnet"])
def test_photos_of_different_sizes_give_what_each_gives_alone(name):
    model = pretrained.load(CHECKPOINTS / name)
    wanted = one_by_one(model, UNEVEN)
    assert_close(model.predict(UNEVEN, verbose=0), wanted)
    assert_close(model.predict([Image.fromarray(x) for x in UNEVEN], verbose=0), wanted)
    assert_close(model.predict([Image.fromarray(UNEVEN[0])], verbose=0), wanted[:1])


@pytest.mark.parametrize("data_format", ["channels_last", "channels_first"])
@pytest.mark.parametrize(
    ("size", "crop"), [(9, (6, 6)), (9, (4, 7)), ((8, 11), (5, 4)), ((8, 11), None), (None, (5, 6))]
)
def test_every_way_of_resizing_takes_different_sizes(size, crop, data_format):
    axis = 0 if data_format == "channels_first" else 2
    inputs = keraslite.Input((3, None, None) if axis == 0 else (None, None, 3))
    layer = pretrained.ImagePreprocessor(size, crop, round_margin=True, data_format=data_format)
    model = keraslite.Model(inputs, layer(inputs))
    images = [np.moveaxis(x * np.float32(0.9), 2, axis) for x in UNEVEN]
    assert_close(model.predict(images, verbose=0), one_by_one(model, images))


def test_a_model_around_a_base_fits_on_photos_of_different_sizes(backend):
    base = pretrained.load(CHECKPOINTS / "resnet", include_top=False, pooling="avg")
    base.trainable = False
    model = keraslite.Sequential([base, layers.Dense(1)])
    model.compile(keraslite.optimizers.SGD(0.0), "mse")
    images, targets = UNEVEN[:2] * 2, np.arange(4.0)[:, None]
    errors = (one_by_one(model, images) - targets) ** 2
    history = model.fit(images, targets, validation_split=0.5, verbose=0).history
    assert_close(history["loss"] + history["val_loss"], [errors[:2].mean(), errors[2:].mean()])


def test_different_sizes_are_refused_if_another_layer_sees_the_photos():
    base = pretrained.load(CHECKPOINTS / "resnet")
    inputs = keraslite.Input((None, None, 3))
    after_flip = base(layers.RandomFlip()(inputs))
    beside_pooling = [base(inputs), layers.GlobalAveragePooling2D()(inputs)]
    for outputs in (after_flip, beside_pooling):
        with pytest.raises(ValueError, match="resize them if they are images"):
            keraslite.Model(inputs, outputs).predict(UNEVEN, verbose=0)


def test_one_photo_is_told_to_get_a_batch_axis():
    with pytest.raises(ValueError, match=r"batch axis too: x\[None\]"):
        pretrained.load(CHECKPOINTS / "resnet").predict(UNEVEN[0], verbose=0)


def test_a_text_that_is_not_unicode_is_shown():
    with pytest.raises(ValueError, match=r"'cut \\ud83d' is not valid Unicode"):
        pretrained.load(CHECKPOINTS / "bert_classifier").predict(["a", "cut \ud83d"], verbose=0)


@pytest.mark.parametrize("mode", ["L", "RGBA"])
def test_a_photo_that_is_not_rgb_among_others_is_refused(mode):
    images = [Image.fromarray(UNEVEN[0]), Image.fromarray(UNEVEN[1]).convert(mode)]
    with pytest.raises(ValueError, match=r"shape \(27, 20.*not that of an RGB image"):
        pretrained.load(CHECKPOINTS / "resnet").predict(images, verbose=0)
