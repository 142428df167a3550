"""Models of each family learn in 16 bits, with float32 weights."""

import numpy as np
import pytest

import keraslite as keras
from keraslite import layers

BODIES = {
    "dense": lambda x: layers.Dropout(0.1)(layers.Dense(8, "relu")(layers.Flatten()(x))),
    "convolutional": lambda x: layers.Flatten()(
        layers.MaxPooling1D()(layers.BatchNormalization()(layers.Conv1D(8, 2)(x)))
    ),
    "recurrent": lambda x: layers.LSTM(8, dropout=0.1)(x),
    "attention": lambda x: layers.GlobalAveragePooling1D()(
        layers.LayerNormalization()(x + layers.MultiHeadAttention(2, 4, dropout=0.1)(x, x))
    ),
}
TOKENS = np.random.default_rng(0).integers(0, 6, (64, 5))
LABELS = (TOKENS < 3).sum(1) > 2


def trained(family, policy):
    keras.mixed_precision.set_global_policy(policy)
    keras.utils.set_random_seed(0)
    inputs = keras.Input((5,), dtype="int32")
    features = BODIES[family](layers.Embedding(6, 8)(inputs))
    assert features.dtype == policy.removeprefix("mixed_")
    model = keras.Model(inputs, layers.Dense(2, "softmax")(features))
    model.compile(keras.optimizers.Adam(0.02), "sparse_categorical_crossentropy")
    losses = model.fit(TOKENS, LABELS, 16, 8, 0).history["loss"]
    assert {weight.dtype for weight in model.weights} == {"float32"}
    return losses


@pytest.mark.parametrize(
    ("family", "policy"),
    [*((family, "mixed_bfloat16") for family in BODIES), ("dense", "mixed_float16")],
)
def test_training_follows_float32(backend, family, policy):
    losses = trained(family, policy)
    with keras.config.set_backend("numpy"):
        exact = trained(family, "float32")
    assert losses[-1] < losses[0] / 2
    assert losses != exact
    np.testing.assert_allclose(losses, exact, atol=0.05)
