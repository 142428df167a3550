"""The full-size networks that people fine-tune, written for the Keras API."""

from typing import Any

import numpy as np

from benchmarks.workloads import CLASSES

BATCH = 16
# The side of an image, and the length of a text.
TRAINING_SIDE, INFERENCE_SIDE, TOKENS = 128, 224, 128
VOCABULARY, WIDTH, HEADS, HIDDEN, BLOCKS = 30_522, 384, 12, 1_536, 6

# Each image network's name in `keras.applications`, and in torchvision.
IMAGE_NETWORKS = {
    "resnet50": ("ResNet50", "resnet50"),
    "mobilenet": ("MobileNetV2", "mobilenet_v2"),
    "efficientnet": ("EfficientNetB0", "efficientnet_b0"),
    "convnext": ("ConvNeXtTiny", "convnext_tiny"),
    "densenet": ("DenseNet121", "densenet121"),
    "vgg": ("VGG16", "vgg16"),
    "inception": ("InceptionV3", "inception_v3"),
    "mobilenet3": ("MobileNetV3Large", "mobilenet_v3_large"),
    "efficientnet2": ("EfficientNetV2S", "efficientnet_v2_s"),
}
STANDARD = ("resnet50", "mobilenet", "encoder")
DEFAULT = (*STANDARD, "efficientnet", "convnext", "densenet")
NAMES = tuple(dict.fromkeys([*DEFAULT, *IMAGE_NETWORKS]))


def data(name: str, rows: int, side: int) -> tuple[Any, Any]:
    """Random channels-last images of this side, or token ids, with labels."""
    rng = np.random.default_rng(0)
    if name == "encoder":
        x = rng.integers(0, VOCABULARY, (rows, TOKENS), "int32")
    else:
        x = rng.random((rows, side, side, 3), "float32")
    return x, rng.integers(0, CLASSES, rows, "int32")


def _encoder(keras: Any) -> Any:
    layers, inputs = keras.layers, keras.Input((TOKENS,), dtype="int32")
    x = layers.Embedding(VOCABULARY, WIDTH)(inputs)
    for _ in range(BLOCKS):
        attended = layers.MultiHeadAttention(HEADS, WIDTH // HEADS, dropout=0.1)(x, x)
        x = layers.LayerNormalization()(x + layers.Dropout(0.1)(attended))
        mixed = layers.Dense(WIDTH)(layers.Dense(HIDDEN, activation="gelu")(x))
        x = layers.LayerNormalization()(x + layers.Dropout(0.1)(mixed))
    return keras.Model(inputs, layers.GlobalAveragePooling1D()(x))


def network(keras: Any, name: str, side: int, frozen: bool = False) -> Any:
    """A classifier with random weights. `keras` is Keras or keraslite."""
    if name == "encoder":
        base = _encoder(keras)
    else:
        build = getattr(keras.applications, IMAGE_NETWORKS[name][0])
        base = build(include_top=False, weights=None, input_shape=(side, side, 3), pooling="avg")
    base.trainable = not frozen
    head = keras.layers.Dense(CLASSES, activation="softmax", dtype="float32")
    return keras.Model(base.input, head(base.output))
