"""A transformer that learns to continue a text, such as tiny Shakespeare, a character at a time."""

import argparse
from pathlib import Path

import numpy as np

import keraslite as keras
from keraslite import layers, ops

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("text", type=Path)
parser.add_argument("--epochs", type=int, default=5)
parser.add_argument("--characters", type=int, help="use only this many")
options = parser.parse_args()

CONTEXT, WIDTH, HEADS, BLOCKS = 64, 96, 4, 2

text = options.text.read_text(encoding="utf-8-sig")[: options.characters]
alphabet, codes = np.unique(list(text), return_inverse=True)
windows = np.lib.stride_tricks.sliding_window_view(codes, CONTEXT + 1)[::CONTEXT]


class AddPositions(layers.Layer):
    def build(self, input_shape):
        self.positions = self.add_weight(input_shape[1:], "random_normal", name="positions")

    def call(self, inputs):
        return inputs + self.positions


keras.utils.set_random_seed(0)
inputs = keras.Input((CONTEXT,), dtype="int32")
x = AddPositions()(layers.Embedding(len(alphabet), WIDTH)(inputs))
for _ in range(BLOCKS):
    normal = layers.LayerNormalization()(x)
    x += layers.MultiHeadAttention(HEADS, WIDTH // HEADS, dropout=0.1)(
        normal, normal, use_causal_mask=True
    )
    hidden = layers.Dense(4 * WIDTH, activation="relu")(layers.LayerNormalization()(x))
    x += layers.Dropout(0.1)(layers.Dense(WIDTH)(hidden))
model = keras.Model(inputs, layers.Dense(len(alphabet))(layers.LayerNormalization()(x)))

model.compile(
    keras.optimizers.AdamW(3e-3), keras.losses.SparseCategoricalCrossentropy(from_logits=True)
)
model.fit(windows[:, :-1], windows[:, 1:], epochs=options.epochs, validation_split=0.1)


@keras.jit
def extend(context):
    drawn = keras.random.categorical(model(context)[:, -1] / 0.8, 1)
    return ops.concatenate([context[:, 1:], drawn], axis=1)


context = windows[:1, :-1]
for _ in range(300):
    context = extend(context)
    print(alphabet[int(context[0, -1])], end="")
print()
