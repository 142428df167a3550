import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import keraslite
from keraslite import layers, ops
from tests.layer_table import floats

TOKENS = np.array([[3, 1, 4], [2, 5, 2]])


def self_attention(x):
    return layers.Add()([x, layers.MultiHeadAttention(2, 3)(x, x, use_causal_mask=True)])


def decoded(x):
    return layers.GRU(4, return_sequences=True)(x, initial_state=layers.GRU(4)(x))


BLOCKS = {
    "lstm": lambda x: layers.LSTM(3, return_sequences=True)(x),
    "backwards": lambda x: layers.GRU(3, return_sequences=True, go_backwards=True)(x),
    "both ways": lambda x: layers.Bidirectional(layers.LSTM(3, return_sequences=True))(x),
    "initial state": decoded,
    "distributed": lambda x: layers.TimeDistributed(layers.Dense(3, "tanh"))(x),
    "heads": self_attention,
    "dot": lambda x: layers.Attention()([x, x]),
    "additive": lambda x: layers.AdditiveAttention()([x, x, x]),
}


@pytest.mark.parametrize("block", BLOCKS)
def test_padding_changes_nothing(block):
    tokens = keraslite.Input((None,), dtype="int32")
    x = BLOCKS[block](layers.Embedding(6, 4, "normal", mask_zero=True)(tokens))
    model = keraslite.Model(tokens, [layers.SimpleRNN(2)(x), layers.GlobalAveragePooling1D()(x)])
    padded = np.array([[0, 0, 3, 1, 4, 0], [2, 0, 5, 2, 0, 0]])
    for actual, expected in zip(keraslite.jit(model)(padded), model(TOKENS), strict=True):
        assert_allclose(actual, expected, rtol=1e-4, atol=1e-7)


def test_nan_padding_reaches_no_gradient(backend):
    x = floats(2, 3, 2)
    x[0, 2] = np.nan
    masking, lstm = layers.Masking(float("nan")), layers.LSTM(2)
    lstm.build(x.shape)
    step = keraslite.value_and_grad(lambda: ops.sum(lstm(masking(x))), lstm.weights)
    assert all(np.isfinite(gradient.numpy()).all() for gradient in keraslite.jit(step)()[1])


def test_time_distributed_hands_inner_masks_on():
    documents = np.array([[[1, 2, 0], [0, 0, 0]]])
    embed, gru = layers.Embedding(3, 2, mask_zero=True), layers.GRU(2)
    sentences = layers.TimeDistributed(gru)(embed(documents))
    assert_allclose(sentences[:, 0], gru(embed([[1, 2]])), rtol=1e-5)
    assert sentences._keras_mask.tolist() == [[True, False]]


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize(
    ("bad", "message"),
    [(6, "6 is outside.*0 to 5"), (-1, "-1 is outside.*0 to 5"), (1.5, "1.5 is not a whole")],
)
def test_embedding_names_a_bad_index(backend, compiled, bad, message):
    embed = layers.Embedding(6, 2)
    with pytest.raises(ValueError, match=message):
        (keraslite.jit(embed) if compiled else embed)(np.array([[1, bad]]))


def test_embedding_takes_floats_that_half_precision_would_round():
    table = np.arange(3000.0)[:, None] % 7
    embed = layers.Embedding(3000, 1, weights=[table], dtype="mixed_float16")
    assert_array_equal(embed(np.array([2999.0, 0.0])), table[[2999, 0]].astype("f2"), strict=True)


@pytest.mark.parametrize("return_sequences", [False, True])
def test_a_single_masked_step_gives_zeros(return_sequences):
    gru = layers.GRU(2, return_sequences=return_sequences, zero_output_for_mask=True)
    step = keraslite.jit(lambda mask: gru(floats(1, 1, 3), floats(1, 2), mask))
    assert step(np.array([[False]])).numpy().ravel().tolist() == [0, 0]


def test_padding_changes_no_training_step():
    losses, labels = [], np.array([[0, 1, 1], [1, 0, 1]])
    for padding in ([(0, 0), (0, 0)], [(0, 0), (1, 2)]):
        keraslite.utils.set_random_seed(0)
        model = keraslite.Sequential(
            [
                layers.Embedding(6, 4, mask_zero=True),
                layers.Bidirectional(layers.LSTM(3, return_sequences=True, dropout=0.2)),
                layers.TimeDistributed(layers.Dense(2, "softmax")),
            ]
        )
        model.compile(keraslite.optimizers.SGD(1.0), "sparse_categorical_crossentropy")
        history = model.fit(np.pad(TOKENS, padding), np.pad(labels, padding), epochs=3, verbose=0)
        losses.append(history.history["loss"])
    assert losses[0][-1] < losses[0][0]
    assert_allclose(*losses, rtol=1e-5)


def test_masks_flow_from_arguments_given_by_name():
    embed = layers.Embedding(6, 2, mask_zero=True)
    query, value = embed(inputs=np.array([[1, 0]])), embed(np.array([[0, 2]]))
    attended = layers.MultiHeadAttention(1, 2)(value=value, query=query)
    outputs = layers.GRU(2, return_sequences=True)(sequences=attended)
    assert outputs._keras_mask.tolist() == [[True, False]]
