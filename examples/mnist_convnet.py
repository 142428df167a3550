"""A small convolutional network that reaches about 99% on MNIST."""

import argparse

import keraslite as keras
from keraslite import layers

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", nargs="?", help="holds the four IDX files; by default they download")
parser.add_argument("--epochs", type=int, default=15)
parser.add_argument("--images", type=int, help="use only this many")
options = parser.parse_args()

(x_train, y_train), (x_test, y_test) = (
    (x[: options.images, :, :, None].astype("float32") / 255, y[: options.images])
    for x, y in keras.datasets.mnist.load_data(folder=options.folder)
)

keras.utils.set_random_seed(0)
model = keras.Sequential([keras.Input((28, 28, 1))])
for filters in (32, 64):
    model.add(layers.Conv2D(filters, 3, activation="relu"))
    model.add(layers.MaxPooling2D(2))
model.add(layers.Flatten())
model.add(layers.Dropout(0.5))
model.add(layers.Dense(10, activation="softmax"))
model.summary()

model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
model.fit(x_train, y_train, batch_size=128, epochs=options.epochs, validation_split=0.1)
print(f"Test accuracy: {model.evaluate(x_test, y_test, verbose=0)[1]:.4f}")
