"""A text classifier from a few hundred sentences: from scratch, on a frozen MiniLM, with LoRA."""

import argparse
from pathlib import Path

import numpy as np

import keraslite as keras
from keraslite import layers, pretrained

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("files", nargs="+", type=Path, help="one for each class, with a text a line")
parser.add_argument("--train", type=int, default=400, help="how many texts to train on")
parser.add_argument("--test", type=int, default=1000, help="how many others to test on")
parser.add_argument("--epochs", type=int, default=3, help="of LoRA")
parser.add_argument("--checkpoint", default="sentence-transformers/all-MiniLM-L6-v2")
options = parser.parse_args()

classes = [file.read_text("utf-8", "replace").splitlines() for file in options.files]
texts = np.array([text for lines in classes for text in lines], object)
labels = np.repeat(range(len(classes)), [len(lines) for lines in classes])
order = np.random.default_rng(0).permutation(len(texts))
train, test = order[: options.train], order[options.train :][: options.test]
keras.utils.set_random_seed(0)
accuracies: dict[str, float] = {}


def fit(name, model, x, learning_rate, epochs):
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.Adam(learning_rate), loss, metrics=["accuracy"])
    model.fit(x(train), labels[train], batch_size=16, epochs=epochs, verbose=0)
    accuracies[name] = model.evaluate(x(test), labels[test], verbose=0)[1]
    print(f"{name}: {accuracies[name]:.1%}")


words = layers.TextVectorization(output_mode="multi_hot")
words.adapt(texts[train])
fit("From scratch", keras.Sequential([words, layers.Dense(len(classes))]), texts.take, 1e-2, 20)

# A frozen base gives the same vectors at every epoch, so they are computed once.
base = pretrained.load(options.checkpoint, include_top=False, pooling="avg")
base.trainable = False
head = keras.Sequential([layers.Dropout(0.1), layers.Dense(len(classes))])
fit("Frozen base", head, lambda rows: base.predict(texts[rows], verbose=0), 3e-3, 20)

for layer in base.layers:
    if isinstance(layer, layers.MultiHeadAttention):
        for projection in (layer.query_dense, layer.value_dense):
            projection.enable_lora(8)
            projection.trainable = True
model = keras.Sequential([base, head])
fit("With LoRA", model, texts.take, 5e-4, options.epochs)
