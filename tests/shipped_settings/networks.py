"""Four networks that are large enough for tiles and threads, each also written in plain NumPy.

A `forward` takes float64 weights in the order of `get_weights`, and returns logits. `mask` is the
scaled dropout mask of a training step, and None at inference.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from keraslite import layers

CLASSES, WORDS, DROPPED_UNITS = 10, 500, 128
LEARNING_RATE = 0.5


class Network(NamedTuple):
    build: Callable
    forward: Callable
    row_shape: tuple
    dtype: str
    batch_size: int
    predicted_rows: int

    def data(self, rows):
        generator = np.random.default_rng(0)
        shape = (rows, *self.row_shape)
        is_text = self.dtype == "int32"
        x = generator.integers(WORDS, size=shape) if is_text else generator.normal(size=shape)
        return x.astype(self.dtype), generator.integers(CLASSES, size=rows)


def dropout():
    return layers.Dropout(0.25, seed=7)


def softmax(x):
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def dense(x):
    x = dropout()(layers.Dense(DROPPED_UNITS, "relu")(x))
    return layers.Dense(CLASSES)(layers.Dense(64, "tanh")(x))


def dense_forward(weights, x, mask):
    w1, b1, w2, b2, w3, b3 = weights
    x = np.maximum(x @ w1 + b1, 0) * (1 if mask is None else mask)
    return np.tanh(x @ w2 + b2) @ w3 + b3


def convolutional(x):
    x = layers.MaxPooling2D()(layers.Conv2D(16, 3, padding="same", activation="relu")(x))
    x = layers.Conv2D(32, 3, activation="tanh")(layers.BatchNormalization()(x))
    return layers.Dense(CLASSES)(layers.Flatten()(x))


def correlate(x, kernel):
    return np.tensordot(sliding_window_view(x, (3, 3), (1, 2)), kernel, ((4, 5, 3), (0, 1, 2)))


def convolutional_forward(weights, x, mask):
    k1, b1, gamma, beta, mean, variance, k2, b2, w, b = weights
    x = np.maximum(correlate(np.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0))), k1) + b1, 0)
    x = x.reshape(len(x), 10, 2, 10, 2, -1).max((2, 4))
    if mask is not None:
        mean, variance = x.mean((0, 1, 2)), x.var((0, 1, 2))
    x = np.tanh(correlate((x - mean) / np.sqrt(variance + 1e-3) * gamma + beta, k2) + b2)
    return x.reshape(len(x), -1) @ w + b


def embedding(width):
    return layers.Embedding(WORDS, width, embeddings_initializer="orthogonal")


def recurrent(x):
    return layers.Dense(CLASSES)(layers.LSTM(64)(embedding(128)(x)))


def recurrent_forward(weights, x, mask):
    table, kernel, recurrent_kernel, bias, w, b = weights
    projected = table @ kernel + bias
    state = cell = np.zeros((len(x), 64))
    for words in x.T:
        opened, kept, offered, shown = np.split(projected[words] + state @ recurrent_kernel, 4, 1)
        cell = sigmoid(kept) * cell + sigmoid(opened) * np.tanh(offered)
        state = sigmoid(shown) * np.tanh(cell)
    return state @ w + b


def attention(x):
    x = x + layers.MultiHeadAttention(2, 16)(x, x, use_causal_mask=True)
    x = layers.GlobalAveragePooling1D()(layers.LayerNormalization()(x))
    return layers.Dense(CLASSES)(x)


def attention_forward(weights, x, mask):
    wq, bq, wk, bk, wv, bv, wo, bo, gamma, beta, w, b = weights
    query, key, value = (
        (np.tensordot(x, kernel, 1) + bias).swapaxes(1, 2)
        for kernel, bias in ((wq, bq), (wk, bk), (wv, bv))
    )
    scores = np.where(np.tri(x.shape[1], dtype=bool), query @ key.mT / np.sqrt(16), -np.inf)
    x = x + np.tensordot((softmax(scores) @ value).swapaxes(1, 2), wo, 2) + bo
    x = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-3)
    return (x * gamma + beta).mean(1) @ w + b


NETWORKS = {
    "dense": Network(dense, dense_forward, (96,), "float32", 2048, 20_011),
    "convolutional": Network(convolutional, convolutional_forward, (20, 20, 3), "float32", 96, 523),
    "recurrent": Network(recurrent, recurrent_forward, (12,), "int32", 512, 6_211),
    "attention": Network(attention, attention_forward, (64, 32), "float32", 48, 523),
}
