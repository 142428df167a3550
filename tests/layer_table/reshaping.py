from hypothesis import strategies as st

from tests.layer_table import FORMATS, Case, floats, images, layer

SHAPES = st.lists(st.integers(1, 4), min_size=2, max_size=4)
INTERPOLATIONS = st.sampled_from(["nearest", "bilinear", "bicubic", "lanczos3", "lanczos5"])


def spatial(draw, name, rank, formats=True, **arguments):
    data_format = draw(FORMATS) if formats else "channels_last"
    if formats:
        arguments["data_format"] = data_format
    return Case(layer(name, **arguments), images(draw, (5, 6, 7)[:rank], 2, data_format))


@st.composite
def borders(draw, kind, rank):
    width = st.integers(0, 2)
    pair = st.tuples(width, width)
    margins = draw(width | (pair if rank == 1 else st.tuples(*[width | pair] * rank)))
    arguments = {"cropping" if kind == "Cropping" else "padding": margins}
    return spatial(draw, f"{kind}{rank}D", rank, (kind, rank) != ("Cropping", 1), **arguments)


@st.composite
def upsampling(draw, rank):
    factor = st.integers(1, 3)
    arguments = {"size": draw(factor if rank == 1 else factor | st.tuples(*[factor] * rank))}
    if rank == 2:
        arguments["interpolation"] = draw(INTERPOLATIONS)
    return spatial(draw, f"UpSampling{rank}D", rank, rank > 1, **arguments)


@st.composite
def flatten(draw):
    return Case(layer("Flatten", data_format=draw(FORMATS)), floats(*draw(SHAPES)))


@st.composite
def reshape(draw):
    target = draw(st.sampled_from([(-1, 2), (12,), (2, -1, 3), [4, 3], (-1,)]))
    return Case(layer("Reshape", target_shape=target), floats(2, 3, 4))


@st.composite
def permute(draw):
    shape = draw(SHAPES)
    return Case(layer("Permute", dims=draw(st.permutations(range(1, len(shape))))), floats(*shape))


RANKS = (1, 2, 3)
ROWS = {
    **{f"{kind}{n}D": borders(kind, n) for kind in ("Cropping", "ZeroPadding") for n in RANKS},
    **{f"UpSampling{n}D": upsampling(n) for n in RANKS},
    "Flatten": flatten(),
    "Reshape": reshape(),
    "Permute": permute(),
    "RepeatVector": st.integers(1, 3).map(lambda n: Case(layer("RepeatVector", n=n), floats(2, 3))),
}
