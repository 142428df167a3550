from hypothesis import strategies as st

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


ROWS = {"Dense": dense()}
