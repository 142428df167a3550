import itertools

import jax
import keras
import numpy as np
import pytest

import keraslite
from keraslite import ops
from tests.layer_table import floats
from tests.support import BACKENDS


def assert_as_keras(name, calls, atol):
    """`calls` are (images, options). They are compiled together, which is far quicker."""
    inputs = [x for x, _ in calls]

    def run(library, inputs):
        function = getattr(library.ops.image, name)
        return [function(x, **options) for x, (_, options) in zip(inputs, calls, strict=True)]

    expected = jax.jit(lambda inputs: run(keras, inputs))(inputs)
    for backend in BACKENDS:
        with keraslite.config.set_backend(backend):
            actual = keraslite.jit(lambda inputs: run(keraslite, inputs))(inputs)
        for got, wanted, (_, options) in zip(actual, expected, calls, strict=True):
            np.testing.assert_allclose(
                got.numpy(), wanted, atol=atol, strict=True, err_msg=f"{options} on {backend}"
            )


@pytest.mark.parametrize("interpolation", ops.image.INTERPOLATIONS)
def test_resize_matches_keras(interpolation):
    calls = [
        (floats(2, 9, 5, 2), {"size": (4, 8)}),
        (floats(9, 14, 1), {"size": (4, 3), "antialias": True}),
        (floats(2, 2, 9, 5), {"size": [9, 7], "data_format": "channels_first"}),
    ]
    assert_as_keras("resize", [(x, o | {"interpolation": interpolation}) for x, o in calls], 1e-5)


def test_resize_keeps_the_aspect_ratio_as_keras_does():
    ways = ({"crop_to_aspect_ratio": True}, {"pad_to_aspect_ratio": True, "fill_value": 3.0})
    pairs = itertools.product(ways, [(4, 4), (7, 2), (1, 12)])
    assert_as_keras("resize", [(floats(7, 10, 2), {"size": s, **way}) for way, s in pairs], 1e-5)


def test_a_long_axis_is_gathered_with_the_same_result():
    calls = [(floats(1, 512, 3, 2), {"size": (32, 2)}), (floats(2, 512, 2), {"size": (2, 64)})]
    assert_as_keras("resize", calls, 1e-5)


@pytest.mark.parametrize("dtype", ["uint8", "int8", "int32"])
def test_resized_integers_are_rounded_and_do_not_wrap(backend, dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    edge = np.array([low, low, high, high], dtype).reshape(1, 4, 1)
    resized = keraslite.jit(ops.image.resize)(edge, (1, 8), "bicubic").numpy()
    exact = ops.image.resize(edge.astype("float64"), (1, 8), "bicubic").numpy()
    assert exact.max() > high
    assert resized.dtype == dtype
    np.testing.assert_allclose(resized, exact.clip(low, high), atol=0.5, rtol=1e-6)


def test_extract_patches_matches_keras():
    calls = [
        (floats(2, 7, 6, 3), {"size": 3}),
        (floats(7, 6, 2), {"size": (2, 3), "strides": (2, 1), "padding": "same"}),
        (floats(1, 2, 7, 6), {"size": 2, "strides": 1, "data_format": "channels_first"}),
        (floats(1, 7, 6, 2), {"size": 2, "strides": 2, "dilation_rate": (2, 1)}),
        (floats(1, 4, 5, 4, 2), {"size": (2, 3, 1), "padding": "same"}),
    ]
    assert_as_keras("extract_patches", calls, 0)


def test_symbolic_images_of_unknown_size():
    x = keraslite.Input((None, None, 3))
    assert ops.image.resize(x, (8, 6), "lanczos5", antialias=True).shape == (None, 8, 6, 3)
    assert ops.image.extract_patches(x, 4).shape == (None, None, None, 48)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"size": 4}, "size"),
        ({"size": (0, 4)}, "size"),
        ({"interpolation": "area"}, "interpolation"),
        ({"fill_mode": "reflect"}, "fill_mode"),
        ({"crop_to_aspect_ratio": True, "pad_to_aspect_ratio": True}, "Choose one"),
        ({"images": floats(4, 4)}, "3 axes"),
        ({"images": floats(0, 4, 1)}, "empty"),
    ],
)
def test_resize_names_bad_arguments(options, message):
    with pytest.raises(ValueError, match=message):
        ops.image.resize(**{"images": floats(4, 4, 1), "size": (2, 2), **options})
