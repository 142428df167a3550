"""Dropout in recurrent and attention layers, seen through weights that copy their inputs."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import keraslite
from keraslite import layers, ops
from tests.layer_table import floats
from tests.support import BACKENDS

ONES = np.ones((50, 4, 40), "float32")


def copying(kind=layers.SimpleRNN, recurrent="zeros", **arguments):
    return kind(
        40, None, kernel_initializer="identity", recurrent_initializer=recurrent, **arguments
    )


def assert_dropped(factors, rate):
    """`factors` are 0 with probability `rate`, to 4 standard errors, and otherwise rescale."""
    factors = np.asarray(factors)
    assert_allclose(factors[factors != 0], 1 / (1 - rate), rtol=1e-5)
    assert abs((factors == 0).mean() - rate) < 4 * (rate * (1 - rate) / factors.size) ** 0.5


@pytest.mark.parametrize(
    "make",
    [
        lambda: copying(dropout=0.3, return_sequences=True),
        lambda: copying(dropout=0.3, return_sequences=True, unroll=True),
        lambda: layers.RNN([copying(layers.SimpleRNNCell, dropout=0.3)], return_sequences=True),
    ],
)
def test_one_input_mask_a_sequence_and_a_new_one_each_call(make):
    rnn = make()
    step = keraslite.jit(lambda x: rnn(x, training=True))
    first, second = step(ONES).numpy(), step(ONES).numpy()
    assert (first == first[:, :1]).all()
    assert_dropped(first[:, 0], 0.3)
    assert_dropped(second[:, 0][first[:, 0] == 0], 0.3)
    assert_array_equal(rnn(ONES), ONES)


def test_one_recurrent_mask_a_sequence():
    rnn = copying(recurrent="identity", recurrent_dropout=0.5, return_sequences=True)
    outputs = rnn(0 * ONES, initial_state=ONES[:, 0], training=True).numpy()
    assert_dropped(outputs[:, 0], 0.5)
    assert_array_equal(outputs[:, 3], outputs[:, 0] ** 4)


@pytest.mark.parametrize("reset_after", [True, False])
def test_dropped_states_do_not_reach_the_recurrent_kernel(reset_after):
    gru = layers.GRU(20, recurrent_dropout=0.5, reset_after=reset_after)
    x = floats(1, 4, 2)
    gru.build(x.shape)
    step = keraslite.value_and_grad(lambda: ops.sum(gru(x, training=True)), gru.weights)
    unused = step()[1][1].numpy() == 0
    dropped = unused[:, 0]
    assert 0 < dropped.mean() < 1
    assert unused[dropped].all()


def test_rates_can_be_set_without_recompiling(backend):
    rnn = copying()
    step = keraslite.jit(lambda x: rnn(x, training=True))
    assert_array_equal(step(ONES), ONES[:, 0])
    for rate in (0.2, 0.6):
        rnn.dropout = rate
        assert_dropped(step(ONES), rate)
    assert step.compilations == 2
    assert rnn.get_config()["dropout"] == rnn.cell.dropout == 0.6
    rnn.recurrent_dropout = 0.5
    step(ONES)
    assert step.compilations == 3


def test_backends_draw_the_same_masks_under_a_traced_phase():
    results = []
    for name in BACKENDS:
        keraslite.utils.set_random_seed(1)
        lstm = layers.LSTM(3, dropout=0.5, recurrent_dropout=0.5)
        with keraslite.config.set_backend(name):
            step = keraslite.jit(lambda x, flag, lstm=lstm: lstm(x, training=flag))
            results.append([step(floats(4, 3, 5), np.array(flag)).numpy() for flag in (1, 0)])
        assert not np.allclose(*results[-1])
    assert_allclose(results[0], results[-1], atol=1e-6)


def test_attention_drops_weights():
    layer = layers.Attention()
    inputs = [0 * ONES, np.broadcast_to(np.eye(40, dtype="float32"), (50, 40, 40))]
    layer.dropout = 0.25
    assert_dropped(40 * layer(inputs, training=True), 0.25)
    assert_allclose(40 * layer(inputs), ONES, rtol=1e-5)


def test_multi_head_attention_drops_weights_but_returns_them_whole():
    layer = layers.MultiHeadAttention(1, 40, use_bias=False)
    keys = np.broadcast_to(np.eye(40, dtype="float32"), (50, 40, 40))
    layer.build(ONES.shape, keys.shape)
    layer.set_weights([np.eye(40).reshape(weight.shape) for weight in layer.weights])
    layer.dropout = 0.25
    outputs, scores = layer(0 * ONES, keys, training=True, return_attention_scores=True)
    assert_dropped(40 * outputs, 0.25)
    assert_allclose(scores, 1 / 40, rtol=1e-5)
