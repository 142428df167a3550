"""A variational autoencoder of MNIST (Kingma and Welling, 2014), which draws its latent plane."""

import argparse

import numpy as np

import keraslite as keras
from keraslite import layers, ops

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", nargs="?", help="holds the four IDX files; by default they download")
parser.add_argument("--epochs", type=int, default=15)
parser.add_argument("--images", type=int, help="use only this many")
parser.add_argument("--picture", default="vae.png")
options = parser.parse_args()

images = keras.datasets.mnist.load_data(folder=options.folder)[0][0]
images = images[: options.images].reshape(-1, 784).astype("float32") / 255


class Latent(layers.Layer):
    """Draws from a Gaussian, and adds its divergence from the standard one to the loss."""

    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.seed_generator = keras.random.SeedGenerator()

    def call(self, inputs):
        mean, log_variance = ops.split(inputs, 2, axis=1)
        divergence = (mean**2 + ops.exp(log_variance) - log_variance - 1) / 2
        self.add_loss(ops.mean(ops.sum(divergence, axis=1)))
        noise = keras.random.normal(mean.shape, seed=self.seed_generator)
        return mean + ops.exp(log_variance / 2) * noise


def reconstruction_error(pixels, predicted):
    return ops.sum(ops.binary_crossentropy(pixels, predicted), axis=1)


keras.utils.set_random_seed(0)
encoder = keras.Sequential([layers.Dense(256, activation="relu"), layers.Dense(4), Latent()])
decoder = keras.Sequential(
    [layers.Dense(256, activation="relu"), layers.Dense(784, activation="sigmoid")]
)
model = keras.Sequential([keras.Input((784,)), encoder, decoder])
model.compile("adam", reconstruction_error)
model.fit(images, images, batch_size=128, epochs=options.epochs)

plane = np.stack(np.meshgrid(*[np.linspace(-2.5, 2.5, 12)] * 2), axis=-1).reshape(-1, 2)
digits = decoder.predict(plane, verbose=0).reshape(12, 12, 28, 28)
keras.utils.save_img(options.picture, digits.swapaxes(1, 2).reshape(12 * 28, 12 * 28, 1))
print(f"Wrote {options.picture}")
