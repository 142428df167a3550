"""Whatever a masked step holds, NaN included, reaches no output and no gradient."""

import numpy as np
import pytest

import keraslite
from keraslite import layers, ops
from tests.layer_table import floats

MASK = np.array([[True, True, False], [False, True, True]])


class DenseCell(layers.Layer):
    state_size = 2

    def __init__(self):
        super().__init__()
        self.dense = layers.Dense(2, "tanh")

    def call(self, inputs, states):
        state = self.dense(inputs) + states[0] / 2
        return state, [state]


def alone(layer, x):
    return layer(x)


def paired(layer, x):
    return layer([x, x])


def times_weights(dense, x):
    return layers.Multiply()([x, dense(ops.ones(x.shape))])


CASES = {
    "LSTM": (lambda: layers.LSTM(2, return_sequences=True), alone),
    "GRU": (lambda: layers.GRU(2, go_backwards=True, reset_after=False), alone),
    "unrolled": (lambda: layers.SimpleRNN(2, unroll=True), alone),
    "cells": (lambda: layers.RNN([DenseCell(), layers.GRUCell(2)]), alone),
    "Bidirectional": (lambda: layers.Bidirectional(layers.GRU(2)), alone),
    "TimeDistributed": (lambda: layers.TimeDistributed(layers.Dense(2)), alone),
    "Attention": (lambda: layers.Attention(use_scale=True), paired),
    "AdditiveAttention": (layers.AdditiveAttention, paired),
    "MultiHeadAttention": (lambda: layers.MultiHeadAttention(2, 2), lambda layer, x: layer(x, x)),
    "attention_mask": (
        lambda: layers.MultiHeadAttention(2, 2),
        lambda layer, x: layer(y := x.with_mask(None), y, attention_mask=MASK[:, None]),
    ),
    "Multiply": (lambda: layers.Dense(2), times_weights),
}


@pytest.mark.parametrize("name", CASES)
def test_nan_padding_gives_what_zero_padding_gives(name, backend):
    make, call = CASES[name]
    layer = make()

    def masked(padding):
        x = np.where(MASK[..., None], floats(2, 3, 2), padding).astype("float32")
        return ops.convert_to_tensor(x).with_mask(ops.convert_to_tensor(MASK))

    def results(x):
        step = keraslite.value_and_grad(lambda: ops.sum(call(layer, x) ** 2), layer.weights)
        value, gradients = step()
        return [value, *gradients]

    call(layer, masked(0))
    for actual, expected in zip(results(masked(np.nan)), results(masked(0)), strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-6, equal_nan=False)


@pytest.mark.parametrize("name", CASES)
def test_nan_at_a_step_that_counts_is_not_hidden(name):
    make, call = CASES[name]
    x = floats(2, 3, 2)
    x[0, 1] = np.nan
    outputs = call(make(), ops.convert_to_tensor(x).with_mask(ops.convert_to_tensor(MASK)))
    assert np.isnan(outputs[0].numpy()).any()
