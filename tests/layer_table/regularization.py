"""Masks differ from Keras's, so these rows hold inference, shapes and configs to it."""

from hypothesis import strategies as st

from tests.layer_table import Case, floats, layer

FORMATS = st.sampled_from(["channels_first", "channels_last"])


@st.composite
def noise(draw, name, rank, strength="rate", **others):
    arguments = {
        strength: draw(st.sampled_from([0.25, 0.0, 0.9])),
        "seed": draw(st.sampled_from([3, None])),
    }
    arguments |= {key: draw(strategy) for key, strategy in others.items()}
    x = floats(*range(2, rank + 2))
    return Case(layer(name, **arguments), x, mask=x[..., 0] > 0 if rank == 3 else None)


ROWS = {
    "Dropout": noise("Dropout", 3, noise_shape=st.sampled_from([(None, 1, 4), None])),
    "AlphaDropout": noise("AlphaDropout", 3, noise_shape=st.sampled_from([(None, 1, 4), None])),
    "GaussianDropout": noise("GaussianDropout", 3),
    "GaussianNoise": noise("GaussianNoise", 3, "stddev"),
    "SpatialDropout1D": noise("SpatialDropout1D", 3),
    "SpatialDropout2D": noise("SpatialDropout2D", 4, data_format=FORMATS),
    "SpatialDropout3D": noise("SpatialDropout3D", 5, data_format=FORMATS),
}
