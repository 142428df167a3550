from hypothesis import strategies as st

from tests.layer_table import Case, floats, layer

SHAPES = st.lists(st.integers(3, 4), min_size=2, max_size=4)
EPSILONS = st.sampled_from([1e-3, 0.1])
AFFINE = st.fixed_dictionaries(
    {"center": st.booleans(), "scale": st.booleans(), "epsilon": EPSILONS}
)


def perhaps_masked(draw, make, shape, **call):
    x = 2 * floats(*shape) + 1
    return Case(make, x, call, floats(*shape[:-1]) > -0.5 if draw(st.booleans()) else None)


def axes(shape):
    return st.sampled_from([-1, 1, *([[1, 2], [-1, 1]] if len(shape) > 2 else [[1]])])


@st.composite
def batch_normalization(draw):
    shape, axis = draw(SHAPES), draw(st.sampled_from([-1, 1]))
    make = layer(
        "BatchNormalization",
        axis=axis,
        momentum=draw(st.sampled_from([0.5, 0.99])),
        trainable=draw(st.sampled_from([True, True, True, False])),
        **draw(AFFINE),
    )
    training = draw(st.sampled_from([True, True, False]))
    if axis == 1:
        return Case(make, floats(*shape), {"training": training})
    return perhaps_masked(draw, make, shape, training=training)


@st.composite
def batch_statistics(draw):
    make = layer("BatchNormalization", momentum=0.5, **draw(AFFINE))
    return perhaps_masked(draw, make, [8, *draw(SHAPES)[1:]], training=True)


@st.composite
def layer_normalization(draw):
    shape = draw(SHAPES)
    make = layer("LayerNormalization", axis=draw(axes(shape)), **draw(AFFINE))
    return perhaps_masked(draw, make, shape)


@st.composite
def group_normalization(draw):
    shape, axis = draw(SHAPES), draw(st.sampled_from([-1, 1]))
    shape[axis] = 6
    groups = draw(st.sampled_from([2, 3, 1, -1] if len(shape) > 2 else [2, 1]))
    make = layer("GroupNormalization", groups=groups, axis=axis, **draw(AFFINE))
    return perhaps_masked(draw, make, shape)


@st.composite
def rms_normalization(draw):
    # Keras's scale fits only trailing axes.
    shape = draw(SHAPES)
    axis = draw(st.sampled_from([-1, list(range(1, len(shape)))]))
    return Case(layer("RMSNormalization", axis=axis, epsilon=draw(EPSILONS)), floats(*shape) + 1)


@st.composite
def unit_normalization(draw):
    shape = draw(SHAPES)
    return perhaps_masked(draw, layer("UnitNormalization", axis=draw(axes(shape))), shape)


ROWS = {
    "BatchNormalization": batch_normalization(),
    "BatchNormalization in training": batch_statistics(),
    "LayerNormalization": layer_normalization(),
    "GroupNormalization": group_normalization(),
    "RMSNormalization": rms_normalization(),
    "UnitNormalization": unit_normalization(),
}
