import inspect

import keras
import numpy as np
import pytest

import keraslite
from keraslite import Input, layers, ops
from tests.layer_table import floats, layer

IMAGE_LAYERS = [
    layer("Conv2D", filters=4, kernel_size=3, strides=2),
    layer("Conv2DTranspose", filters=4, kernel_size=3, strides=2, padding="same"),
    layer("DepthwiseConv2D", kernel_size=3, depth_multiplier=2),
    layer("SeparableConv2D", filters=4, kernel_size=3, padding="same"),
    layer("MaxPool2D", pool_size=3, strides=2, padding="same"),
    layer("AvgPool2D", pool_size=2),
    layer("AvgPool2D", pool_size=3, strides=1, padding="same"),
    layer("GlobalAvgPool2D", keepdims=True),
    layer("GlobalMaxPool2D"),
    layer("UpSampling2D"),
    layer("UpSampling2D", interpolation="bicubic"),
    layer("ZeroPadding2D"),
    layer("Cropping2D", cropping=1),
    layer("BatchNormalization"),
    layer("GroupNormalization", groups=2),
    layer("PReLU", shared_axes=(1, 2)),
    layer("Flatten"),
    layer("Reshape", target_shape=(-1, 7)),
    layer("Reshape", target_shape=(7, 36)),
]


@pytest.mark.parametrize("make", IMAGE_LAYERS, ids=repr)
def test_unknown_sizes_and_empty_batches(make):
    ours, theirs = make(keraslite), make(keras)
    for shape in [(None, None, None, 6), (None, 7, None, 6), (2, 7, 6, 6)]:
        expected = tuple(theirs.compute_output_shape(shape))
        assert ours(Input(batch_shape=shape)).shape == expected
        assert ours.compute_output_shape(shape) == expected
    assert ours(floats(0, 7, 6, 6)).shape == (0, *expected[1:])


def test_merges_of_unknown_sizes():
    known, unknown = Input((5, 4)), Input((None, 4))
    assert layers.add([unknown, unknown]).shape == (None, None, 4)
    assert layers.multiply([known, unknown]).shape == (None, 5, 4)
    assert layers.concatenate([known, unknown], axis=1).shape == (None, None, 4)
    assert layers.dot([known, unknown]).shape == (None, 5, None)


def test_the_default_data_format_is_the_configured_one():
    keraslite.config.set_image_data_format("channels_first")
    x = layers.MaxPooling2D()(layers.Conv2D(4, 3)(floats(2, 3, 6, 6)))
    assert layers.UpSampling2D()(x).shape == (2, 4, 4, 4)
    assert layers.Cropping1D()(floats(2, 5, 3)).shape == (2, 3, 3)


@pytest.mark.parametrize("name", ["Conv1D", "Conv3DTranspose", "MaxPool2D", "Cropping3D"])
def test_each_rank_shows_its_own_defaults(name):
    def defaults(library):
        parameters = inspect.signature(getattr(library.layers, name).__init__).parameters
        return [(key, parameter.default) for key, parameter in parameters.items()]

    assert defaults(keraslite) == defaults(keras)


def test_a_subclass_can_change_the_kernel_and_still_be_rebuilt():
    class Doubled(layers.Conv1D):
        def convolution_op(self, inputs, kernel):
            return super().convolution_op(inputs, 2 * kernel)

    config = Doubled(1, 2, padding="causal", kernel_initializer="ones").get_config()
    assert Doubled.from_config(config)([[[1.0], [2.0]]]).tolist() == [[[2.0], [6.0]]]


@pytest.mark.parametrize(
    ("make", "names"),
    [
        (layer("Conv2D", filters=2, kernel_size=2), ["kernel", "bias"]),
        (layer("Conv2DTranspose", filters=2, kernel_size=2), ["kernel", "bias"]),
        (layer("DepthwiseConv2D", kernel_size=2), ["depthwise", "bias"]),
        (layer("SeparableConv2D", filters=2, kernel_size=2), ["depthwise", "pointwise", "bias"]),
        (layer("BatchNormalization"), ["gamma", "beta"]),
        (layer("LayerNormalization"), ["gamma", "beta"]),
        (layer("GroupNormalization", groups=1), ["gamma", "beta"]),
        (layer("PReLU"), ["alpha"]),
        (layer("Dense", units=2), ["kernel", "bias"]),
    ],
    ids=repr,
)
def test_each_weight_gets_its_own_initializer_regularizer_and_constraint(make, names):
    template, options = make(keraslite), {}
    for number, name in enumerate(names, start=2):
        options[f"{name}_initializer"] = keraslite.initializers.Constant(number)
        options[f"{name}_regularizer"] = keraslite.regularizers.L2(number)
        options[f"{name}_constraint"] = keraslite.constraints.MaxNorm(number)
    made = type(template).from_config(template.get_config() | options)
    made.build((1, 3, 3, 2))
    for number, weight in enumerate(made.trainable_weights, start=2):
        assert set(weight.numpy().flat) == {number}
        assert (weight.regularizer.l2, weight.constraint.max_value) == (number, number)
    assert len(made.trainable_weights) == len(names)


@pytest.mark.parametrize(
    ("make", "named"),
    [
        (lambda: layers.Conv2D(0, 3), "filters"),
        (lambda: layers.Conv2D(4, (3, 3, 3)), "kernel_size"),
        (lambda: layers.Conv2D(4, 2.5), "kernel_size"),
        (lambda: layers.Conv2D(4, 3, strides=0), "strides"),
        (lambda: layers.Conv2D(4, 3, padding="causal"), "padding"),
        (lambda: layers.Conv2D(4, 3, groups=3), "groups"),
        (lambda: layers.Conv2D(4, 3, strides=2, dilation_rate=2), "dilation_rate"),
        (lambda: layers.Conv2D(4, 3, data_format="NCHW"), "data_format"),
        (lambda: layers.Conv1DTranspose(4, 3, strides=2, output_padding=2), "output_padding"),
        (lambda: layers.DepthwiseConv2D(3, depth_multiplier=0), "depth_multiplier"),
        (lambda: layers.MaxPooling2D(0), "pool_size"),
        (lambda: layers.AveragePooling1D(2, padding="full"), "padding"),
        (lambda: layers.BatchNormalization(momentum=1.5), "momentum"),
        (lambda: layers.BatchNormalization(axis=[1, 2]), "axis"),
        (lambda: layers.LayerNormalization(epsilon=-1), "epsilon"),
        (lambda: layers.LayerNormalization(axis=1.0), "axis"),
        (lambda: layers.GroupNormalization(0), "groups"),
        (lambda: layers.Reshape((-1, -1)), "target_shape"),
        (lambda: layers.Reshape((None, 2)), "target_shape"),
        (lambda: layers.Reshape(4), "target_shape"),
        (lambda: layers.Permute((0, 1)), "dims"),
        (lambda: layers.RepeatVector(0), "`n`"),
        (lambda: layers.ZeroPadding2D((1, 2, 3)), "padding"),
        (lambda: layers.Cropping1D(-1), "cropping"),
        (lambda: layers.UpSampling2D(interpolation="cubic"), "interpolation"),
        (lambda: layers.Dot((1, 2, 3)), "axes"),
        (lambda: layers.ReLU(max_value=-1), "max_value"),
        (lambda: layers.LeakyReLU(None), "negative_slope"),
        (lambda: layers.Lambda("square"), "function"),
    ],
)
def test_bad_arguments_are_named(make, named):
    with pytest.raises(ValueError, match=named):
        make()


@pytest.mark.parametrize("symbolic", [False, True])
@pytest.mark.parametrize(
    ("make", "shapes", "message"),
    [
        (lambda: layers.Conv2D(4, 3), [(8, 8)], "4 axes"),
        (lambda: layers.Conv2D(4, 3), [(2, 8, 1)], "does not fit"),
        (lambda: layers.Conv2D(4, 3, groups=2), [(8, 8, 3)], "groups"),
        (lambda: layers.MaxPooling2D(3), [(2, 2, 1)], "does not fit"),
        (lambda: layers.GlobalAveragePooling1D(), [(4, 4, 1)], "3 axes"),
        (lambda: layers.BatchNormalization(axis=3), [(4,)], "out of range"),
        (lambda: layers.LayerNormalization(axis=[1, -1]), [(4,)], "twice"),
        (lambda: layers.GroupNormalization(4), [(3, 6)], "groups"),
        (lambda: layers.Reshape((-1, 4)), [(6,)], "6 elements"),
        (lambda: layers.Reshape((4,)), [(6,)], "6 elements"),
        (lambda: layers.Permute((2, 1)), [(6,)], "3 axes"),
        (lambda: layers.Cropping1D(2), [(4, 1)], "leaves nothing"),
        (lambda: layers.Add(), [(4,)], "list"),
        (lambda: layers.Add(), [(4,), (3,)], "broadcast"),
        (lambda: layers.Subtract(), [(4,)] * 3, "list of 2"),
        (lambda: layers.Concatenate(), [(4, 2), (3, 2)], "must match"),
        (lambda: layers.Dot(1), [(4,), (3,)], "one size"),
        (lambda: layers.Dot(0), [(4,), (4,)], "batch axis"),
    ],
)
def test_bad_inputs_are_explained(make, shapes, message, symbolic):
    inputs = [Input(shape) if symbolic else floats(2, *shape) for shape in shapes]
    with pytest.raises(ValueError, match=message):
        make()(inputs if len(inputs) > 1 else inputs[0])


@pytest.mark.parametrize(
    "make",
    [lambda: layers.Conv1D(2, 1), lambda: layers.Dense(2), layers.LayerNormalization, layers.PReLU],
)
def test_the_number_of_channels_must_be_known_and_stay(make):
    with pytest.raises(ValueError, match="known"):
        make()(Input((3, None)))
    built = make()
    built(np.ones((2, 3, 4)))
    with pytest.raises(ValueError, match="size 4 on axis"):
        built(ops.ones((2, 3, 1)))
