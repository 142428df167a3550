import numpy as np
from hypothesis import strategies as st

from tests.layer_table import FORMATS, Case, floats, images, layer

PADDINGS = ["valid", "same"]


def per_axis(rank, low, high):
    return st.tuples(*[st.integers(low, high)] * rank)


def window(draw, rank, paddings=PADDINGS, strided_dilation=False):
    """Arguments of a convolution, and spatial sizes that it fits."""
    largest = 5 - rank
    kernel, strides = draw(per_axis(rank, 1, largest)), draw(per_axis(rank, 1, 3))
    dilation = draw(per_axis(rank, 1, 2))
    if not strided_dilation:
        strides, dilation = draw(st.sampled_from([(strides, (1,) * rank), ((1,) * rank, dilation)]))
    arguments = {
        "kernel_size": kernel,
        "strides": strides,
        "dilation_rate": dilation,
        "padding": draw(st.sampled_from(paddings)),
        "data_format": draw(FORMATS),
        "use_bias": draw(st.booleans()),
        "activation": draw(st.sampled_from([None, "tanh"])),
    }
    spans = np.subtract(kernel, 1) * dilation + 1
    return arguments, (spans + draw(per_axis(rank, 0, 4))).tolist()


@st.composite
def conv(draw, rank):
    arguments, space = window(draw, rank, [*PADDINGS, "causal"] if rank == 1 else PADDINGS)
    groups, depth, filters = draw(per_axis(3, 1, 3))
    make = layer(f"Conv{rank}D", filters=filters * groups, groups=groups, **arguments)
    return Case(make, images(draw, space, depth * groups, arguments["data_format"]))


@st.composite
def transposed(draw, rank):
    arguments, _ = window(draw, rank)
    extras = st.tuples(*(st.integers(0, step - 1) for step in arguments["strides"]))
    filters, channels = draw(per_axis(2, 1, 3))
    make = layer(
        f"Conv{rank}DTranspose",
        filters=filters,
        output_padding=draw(st.none() | extras),
        **arguments,
    )
    return Case(make, images(draw, draw(per_axis(rank, 2, 4)), channels, arguments["data_format"]))


@st.composite
def depthwise(draw, kind, rank):
    arguments, space = window(draw, rank, strided_dilation=True)
    multiplier, filters, channels = draw(per_axis(3, 1, 3))
    if kind == "Separable":
        arguments["filters"] = filters
    make = layer(f"{kind}Conv{rank}D", depth_multiplier=multiplier, **arguments)
    return Case(make, images(draw, space, channels, arguments["data_format"]))


@st.composite
def pooling(draw, kind, rank):
    size, data_format = draw(per_axis(rank, 1, 3)), draw(FORMATS)
    make = layer(
        f"{kind}Pooling{rank}D",
        pool_size=size,
        strides=draw(st.none() | per_axis(rank, 1, 3)),
        padding=draw(st.sampled_from(PADDINGS)),
        data_format=data_format,
    )
    space = np.add(size, draw(per_axis(rank, 0, 4))).tolist()
    # Rounded, so that maxima tie.
    return Case(make, images(draw, space, 2, data_format).round())


@st.composite
def global_pooling(draw, kind, rank):
    data_format, space = draw(FORMATS), draw(per_axis(rank, 2, 4))
    make = layer(
        f"Global{kind}Pooling{rank}D", data_format=data_format, keepdims=draw(st.booleans())
    )
    x, mask = images(draw, space, 3, data_format), None
    if (kind, rank) == ("Average", 1) and draw(st.booleans()):
        scores = floats(len(x), *space)
        mask = scores > scores.mean(axis=1, keepdims=True)
    return Case(make, x, mask=mask)


RANKS, POOLS = (1, 2, 3), ("Max", "Average")
ROWS = {
    **{f"Conv{n}D": conv(n) for n in RANKS},
    **{f"Conv{n}DTranspose": transposed(n) for n in RANKS},
    **{f"{k}Conv{n}D": depthwise(k, n) for k in ("Depthwise", "Separable") for n in (1, 2)},
    **{f"{k}Pooling{n}D": pooling(k, n) for k in POOLS for n in RANKS},
    **{f"Global{k}Pooling{n}D": global_pooling(k, n) for k in POOLS for n in RANKS},
}
