"""Keras runs the text and lookup layers only on TensorFlow: see tests/preprocessing for those.

The random layers get bounds that are equal, which leaves nothing to chance.
"""

import numpy as np
from hypothesis import strategies as st

from tests.layer_table import Case, floats, layer

DATA_FORMATS = st.sampled_from(["channels_first", "channels_last"])
VECTOR_MODES = ["count", "one_hot", "multi_hot"]
SIZES = st.integers(2, 7)


def fixed(*values):
    return st.sampled_from([(value, value) for value in values])


@st.composite
def normalization(draw):
    axis, shape = draw(st.sampled_from([(1, (3,)), (-1, (4,)), (None, ()), ((1, 2), (3, 4))]))
    mean, variance = floats(*shape).tolist(), (0.1 + floats(*shape, seed=1) ** 2).tolist()
    invert = draw(st.booleans())
    make = layer("Normalization", axis=axis, mean=mean, variance=variance, invert=invert)
    return Case(make, floats(2, 3, 4))


@st.composite
def rescaling(draw):
    terms = st.sampled_from([[0.5, 2.0, -1.0], 0.25, 3])
    return Case(layer("Rescaling", scale=draw(terms), offset=draw(terms)), floats(2, 4, 3))


@st.composite
def discretization(draw):
    mode = draw(st.sampled_from([*VECTOR_MODES, "int"]))
    x = floats(3, draw(st.sampled_from([4, 1]))).round()
    return Case(layer("Discretization", bin_boundaries=[-1.0, 0.0, 0.5], output_mode=mode), x)


@st.composite
def category_encoding(draw):
    mode = draw(st.sampled_from(VECTOR_MODES))
    tokens = np.random.default_rng(0).integers(0, 4, (3, draw(st.sampled_from([5, 1]))), "int32")
    return Case(layer("CategoryEncoding", num_tokens=4, output_mode=mode), tokens)


@st.composite
def on_images(draw, name, training=True, **strategies):
    arguments = draw(st.fixed_dictionaries({"data_format": DATA_FORMATS, **strategies}))
    shape = (2, 5, 6, 3) if arguments["data_format"] == "channels_last" else (2, 3, 5, 6)
    return Case(layer(name, **arguments), floats(*shape), {"training": training})


def warp(name, **factors):
    return on_images(
        name,
        fill_mode=st.sampled_from(["reflect", "constant", "wrap", "nearest"]),
        interpolation=st.sampled_from(["bilinear", "nearest"]),
        fill_value=st.just(0.5),
        seed=st.just(3),
        **factors,
    )


@st.composite
def mel_spectrogram(draw):
    options = {
        "sequence_length": st.sampled_from([None, 12]),
        "window": st.sampled_from(["hann", "hamming"]),
        "max_freq": st.sampled_from([None, 6000.0]),
        "power_to_db": st.booleans(),
        "top_db": st.sampled_from([80.0, 10.0]),
        "mag_exp": st.sampled_from([2.0, 1.0]),
        "ref_power": st.sampled_from([1.0, 0.01]),
    }
    sizes = {"fft_length": 16, "sequence_stride": 9, "num_mel_bins": 3}
    make = layer("MelSpectrogram", **sizes, **draw(st.fixed_dictionaries(options)))
    return Case(make, floats(2, 30))


def pipeline(library):
    steps = [library.layers.Rescaling(2.0), library.layers.Dense(2), library.layers.Dropout(0.5)]
    return library.layers.Pipeline(steps)


def mix_up(library):
    made = library.layers.MixUp(0.4)
    # Keras draws numbers even in inference, where they go unused, and JAX warns of their dtype.
    made.get_random_transformation = lambda *args, **kwargs: None
    return made


ROWS = {
    "MelSpectrogram": mel_spectrogram(),
    "Pipeline": st.just(Case(pipeline, floats(2, 3), {"training": False})),
    "RandomBrightness": on_images(
        "RandomBrightness", factor=fixed(0.2, -0.1), value_range=st.just((-1, 2))
    ),
    "RandomColorJitter": on_images(
        "RandomColorJitter",
        data_format=st.just("channels_last"),  # Keras does not pass another on to its steps.
        value_range=st.just((0, 1)),
        brightness_factor=fixed(0.2),
        contrast_factor=st.none() | st.just((-0.5, 0.5)),
    ),
    "RandomErasing": on_images(
        "RandomErasing", factor=fixed(1.0, 0.0), scale=fixed(1.0), fill_value=st.just(0.5)
    ),
    "RandomShear": on_images("RandomShear", training=False, x_factor=st.just(0.2)),
    "MixUp": st.just(Case(mix_up, floats(2, 5, 6, 3), {"training": False})),
    "CutMix": on_images("CutMix", training=False, factor=st.just(0.5)),
    "Normalization": normalization(),
    "Rescaling": rescaling(),
    "Discretization": discretization(),
    "CategoryEncoding": category_encoding(),
    "Resizing": on_images(
        "Resizing",
        height=SIZES,
        width=SIZES,
        interpolation=st.sampled_from(["bicubic", "bilinear", "lanczos3"]),
        crop_to_aspect_ratio=st.booleans(),
        antialias=st.booleans(),
    ),
    "CenterCrop": on_images("CenterCrop", height=SIZES, width=SIZES),
    "RandomCrop": on_images("RandomCrop", height=st.just(5), width=st.just(6), seed=st.just(3)),
    "RandomFlip": on_images("RandomFlip", training=False, mode=st.just("vertical")),
    "RandomContrast": on_images(
        "RandomContrast", factor=st.just((-0.5, 0.5)), value_range=st.just((-1, 2))
    ),
    "RandomRotation": warp("RandomRotation", factor=fixed(0.07, -0.31)),
    "RandomTranslation": warp(
        "RandomTranslation", height_factor=fixed(0.27, -0.93), width_factor=fixed(-0.4, 0.11)
    ),
    "RandomZoom": warp(
        "RandomZoom", height_factor=fixed(0.83, -0.37), width_factor=st.none() | fixed(0.29)
    ),
}
