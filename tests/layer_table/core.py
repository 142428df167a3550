import keras
from hypothesis import strategies as st

import keraslite
from tests.layer_table import Case, floats, layer


@st.composite
def dense(draw):
    shape = draw(st.lists(st.integers(1, 4), min_size=2, max_size=4))
    make = layer(
        "Dense",
        units=draw(st.integers(1, 4)),
        activation=draw(st.sampled_from(["tanh", None, "relu", "softmax"])),
        use_bias=draw(st.booleans()),
    )
    return Case(make, floats(*shape))


def masks(draw, inputs):
    """For all inputs, for some or for none, so that steps are masked in every combination."""
    carried = draw(st.sampled_from([(True,) * 3, (False, True, True), (True, False, True), ()]))
    return [
        floats(*x.shape[:-1], seed=seed) > 0 if has_mask else None
        for seed, (x, has_mask) in enumerate(zip(inputs, carried, strict=False))
    ] or None


@st.composite
def elementwise(draw, name):
    count = 2 if name == "Subtract" else draw(st.integers(2, 3))
    others = draw(st.sampled_from([(3, 5, 2), (3, 5, 1), (3, 2)]))
    inputs = [floats(3, 5, 2), *(floats(*others, seed=seed) for seed in range(1, count))]
    return Case(layer(name), inputs, mask=masks(draw, inputs) if others == (3, 5, 2) else None)


@st.composite
def concatenate(draw):
    axis, count = draw(st.sampled_from([-1, 1, -2, 2])), draw(st.integers(2, 3))
    shapes = [[2, 4, 3] for _ in range(count)]
    shapes[-1][axis] = 2
    inputs = [floats(*shape, seed=seed) for seed, shape in enumerate(shapes)]
    return Case(layer("Concatenate", axis=axis), inputs, mask=masks(draw, inputs))


@st.composite
def dot(draw):
    axes, *shapes = draw(
        st.sampled_from(
            [
                (-1, (2, 3), (2, 3)),
                ((2, 1), (2, 5, 3), (2, 3, 4)),
                (1, (2, 3), (2, 3, 4)),
                (-1, (2, 4, 3), (2, 3)),
                ([1, -2], (2, 3, 4, 2), (2, 5, 3, 2)),
            ]
        )
    )
    inputs = [floats(*shape, seed=seed) for seed, shape in enumerate(shapes)]
    make = layer("Dot", axes=axes, normalize=draw(st.booleans()))
    return Case(make, inputs, mask=masks(draw, inputs))


@st.composite
def stepwise(draw, name, **options):
    arguments = {key: draw(st.sampled_from(values)) for key, values in options.items()}
    x = 3 * floats(2, 3, 4)
    return Case(layer(name, **arguments), x, mask=x[..., 0] > 0 if draw(st.booleans()) else None)


@st.composite
def softmax(draw):
    shape = draw(st.sampled_from([(2, 3, 4), None, (2, 1, 4)]))
    call = {} if shape is None else {"mask": floats(*shape) > -0.3}
    make = layer("Softmax", axis=draw(st.sampled_from([-1, 1, (1, 2)])))
    return Case(make, floats(2, 3, 4), call)


@keras.saving.register_keras_serializable("table")
@keraslite.saving.register_keras_serializable("table")
def scaled_head(x, factor=1.0, training=False):
    return x[:, :2] * factor * (2.0 if training else 1.0)


@st.composite
def function(draw):
    make = layer(
        "Lambda",
        function=scaled_head,
        output_shape=draw(st.sampled_from([None, (2, 4)])),
        arguments=draw(st.sampled_from([None, {"factor": 3.0}])),
    )
    return Case(make, floats(2, 3, 4), {"training": draw(st.booleans())})


ELEMENTWISE = ("Add", "Subtract", "Multiply", "Average", "Maximum", "Minimum")
ROWS = {
    "Dense": dense(),
    **{name: elementwise(name) for name in ELEMENTWISE},
    "Concatenate": concatenate(),
    "Dot": dot(),
    "Activation": stepwise("Activation", activation=["tanh", "gelu"]),
    "ReLU": stepwise("ReLU", max_value=[None, 2], negative_slope=[0, 0.2], threshold=[0, 0.5]),
    "LeakyReLU": stepwise("LeakyReLU", negative_slope=[0.3, 1.5]),
    "PReLU": stepwise("PReLU", shared_axes=[None, 1, [1, 2]]),
    "ELU": stepwise("ELU", alpha=[1.0, 0.4]),
    "Softmax": softmax(),
    "Identity": stepwise("Identity"),
    "ActivityRegularization": stepwise("ActivityRegularization", l1=[0.1], l2=[0.2]),
    "Lambda": function(),
}
