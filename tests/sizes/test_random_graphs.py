"""Random graphs over unknown sizes: their shapes against real runs, and `predict` against calls."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import keraslite as keras
from keraslite import layers, ops
from tests.layer_table import floats
from tests.support import BACKENDS, examples

SMALL = st.integers(1, 3)
BOUNDS = st.none() | st.integers(-4, 4)


class Block(layers.Layer):
    """Runs steps within one `call`, where sizes are expressions and layers are sublayers."""

    def __init__(self, steps):
        super().__init__()
        self.steps = list(steps)

    def call(self, x):
        for step in self.steps:
            x = step(x)
        return x


class WithPositions(layers.Layer):
    def __init__(self, count):
        super().__init__()
        self.count = count

    def build(self, shape):
        self.table = layers.Embedding(512, shape[-1])

    def call(self, x):
        return x + self.table(self.count(x.shape[1]))


class SelfAttention(layers.Layer):
    def __init__(self):
        super().__init__()
        self.attend = layers.MultiHeadAttention(2, 2)

    def call(self, x):
        return self.attend(x, x, use_causal_mask=True)


def sliced(key):
    # The last step is added so that no length becomes 0.
    return lambda x: ops.concatenate([x[:, key], x[:, -1:]], 1)


def padded(mode):
    return lambda x: ops.pad(x, [(0, 0), (1, -(x.shape[1] + 1) % 2), (0, 0)], mode)


def function(strategy):
    return st.builds(layers.Lambda, strategy)


# Each step maps (batch, steps, features) to the same axes.
BUILT_IN = st.one_of(
    st.builds(layers.Dense, SMALL, st.just("tanh")),
    st.builds(layers.Conv1D, SMALL, SMALL, SMALL, st.sampled_from(["same", "causal"])),
    st.builds(layers.Conv1DTranspose, SMALL, SMALL, st.integers(1, 2)),
    st.builds(layers.MaxPooling1D, SMALL, SMALL, st.just("same")),
    st.builds(layers.AveragePooling1D, SMALL, SMALL, st.just("same")),
    st.builds(layers.ZeroPadding1D, SMALL),
    st.builds(layers.GlobalAveragePooling1D, keepdims=st.just(True)),
    st.builds(layers.GRU, SMALL, return_sequences=st.just(True)),
    st.builds(layers.UpSampling1D),
    st.builds(layers.Reshape, st.just((-1, 1))),
    st.builds(lambda: layers.TimeDistributed(layers.Dense(2))),
    st.builds(SelfAttention),
)
OVER_STEPS = st.one_of(
    function(st.builds(sliced, st.builds(slice, BOUNDS, BOUNDS, st.sampled_from([1, 2, -1])))),
    function(st.builds(padded, st.sampled_from(["constant", "edge"]))),
    st.builds(WithPositions, st.sampled_from([ops.arange, np.arange])),
    function(
        st.sampled_from(
            [
                lambda x: x[:, :5],
                lambda x: x / x.shape[1],
                lambda x: x[:, : (x.shape[1] + 1) // 2],
                lambda x: x[:, : min(x.shape[1], 3)],
                lambda x: ops.tri(x.shape[1]) @ x,
                lambda x: ops.roll(x, 2, 1),
                lambda x: ops.sort(x, 1),
                lambda x: ops.stack([x[:, i] for i in range(0, int(x.shape[1]) % 5 + 1, 9)], 1),
            ]
        )
    ),
)
OVER_ROWS = function(
    st.sampled_from(
        [
            lambda x: x - ops.mean(x, 0),
            lambda x: x / len(x),
            lambda x: x * x.shape[0],
            lambda x: x[::-1] if x.shape[0] % 2 == 0 else x,
            lambda x: x + 1 if x.shape[0] == 3 else x,
            lambda x: x + ops.arange(x.shape[0])[:, None, None],
            lambda x: ops.reshape(x, (len(x), -1, x.shape[2])),
        ]
    )
)
STEPS = st.one_of(BUILT_IN.map(lambda x: x), OVER_STEPS.map(lambda x: x), OVER_ROWS)
NODES = STEPS | st.builds(Block, st.lists(STEPS, min_size=2, max_size=4))


@st.composite
def models(draw):
    """A model whose outputs are all its tensors. Nodes take any earlier tensor, or two joined."""
    tensors = [keras.Input((draw(st.sampled_from([None, None, 4])), 2))]
    for _ in range(draw(st.integers(2, 4))):
        x = tensors[draw(st.integers(-len(tensors), -1))]
        other = draw(st.sampled_from(tensors))
        if other.shape[2] == x.shape[2] and draw(st.booleans()):
            x = layers.Concatenate(axis=1)([x, other])
        tensors.append(draw(NODES)(x))
    return keras.Model(tensors[0], tensors[1:])


@examples(40)
@given(models(), st.integers(2, 11), st.integers(1, 5))
def test_symbolic_shapes_fit_real_runs_and_predict_equals_the_calls(model, rows, batch_size):
    for length in (1, 2, 9) if model.input_shape[1] is None else (4,):
        for count in (1, 3):
            for claimed, y in zip(model.output_shape, model(floats(count, length, 2)), strict=True):
                assert all(a in (None, b) for a, b in zip(claimed, y.shape, strict=True))
    x = floats(rows, 4, 2)
    batches = [model(x[start : start + batch_size]) for start in range(0, rows, batch_size)]
    # JAX compiles slowly, so it takes a share of the models.
    for backend in BACKENDS if rows == 7 else BACKENDS[:1]:
        with keras.config.set_backend(backend):
            predicted = model.predict(x, batch_size, verbose=0)
        for y, *parts in zip(predicted, *batches, strict=True):
            assert_allclose(y, np.concatenate(parts), rtol=1e-4, atol=1e-4)
