"""A Wasserstein GAN with a gradient penalty (Gulrajani et al., 2017), as one custom step.

The penalty is a gradient inside the loss, so training takes a gradient of a gradient.
"""

import argparse

import keraslite as keras
from keraslite import layers, ops

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", nargs="?", help="holds the four IDX files; by default they download")
parser.add_argument("--epochs", type=int, default=20)
parser.add_argument("--images", type=int, help="use only this many")
parser.add_argument("--picture", default="gan.png")
options = parser.parse_args()

images = keras.datasets.mnist.load_data(folder=options.folder)[0][0]
images = images[: options.images].reshape(-1, 784).astype("float32") / 255

NOISE, CRITIC_STEPS, PENALTY = 32, 3, 10


def network(inputs, outputs, activation=None):
    hidden = [layers.Dense(256, activation="leaky_relu") for _ in range(2)]
    return keras.Sequential([keras.Input((inputs,)), *hidden, layers.Dense(outputs, activation)])


class GAN(keras.Model):
    def __init__(self):
        super().__init__()
        self.generator, self.critic = network(NOISE, 784, "sigmoid"), network(784, 1)
        self.generator_optimizer = keras.optimizers.Adam(5e-4, beta_1=0.5, beta_2=0.9)
        self.critic_optimizer = keras.optimizers.Adam(5e-4, beta_1=0.5, beta_2=0.9)
        self.distance = keras.metrics.Mean(name="distance")

    def imagine(self, count):
        return self.generator(keras.random.normal((count, NOISE)))

    def critic_loss(self, real):
        fake = self.imagine(len(real))
        between = fake + keras.random.uniform((len(real), 1)) * (real - fake)
        steepness = ops.norm(ops.grad(self.critic)(between), axis=1)
        distance = ops.mean(self.critic(real) - self.critic(fake))
        return PENALTY * ops.mean((steepness - 1) ** 2) - distance, distance

    def generator_loss(self, count):
        return -ops.mean(self.critic(self.imagine(count)))

    def train_step(self, data):
        weights, distance = self.critic.trainable_weights, 0.0
        for _ in range(CRITIC_STEPS):
            (_, distance), gradients = keras.value_and_grad(
                self.critic_loss, weights, has_aux=True
            )(data)
            self.critic_optimizer.apply(gradients, weights)

        weights = self.generator.trainable_weights
        _, gradients = keras.value_and_grad(self.generator_loss, weights)(len(data))
        self.generator_optimizer.apply(gradients, weights)

        self.distance.update_state(distance)
        return {"distance": self.distance.result()}


keras.utils.set_random_seed(0)
gan = GAN()
gan.compile()
gan.fit(images, batch_size=64, epochs=options.epochs)

digits = gan.imagine(64).numpy().reshape(8, 8, 28, 28)
keras.utils.save_img(options.picture, digits.swapaxes(1, 2).reshape(8 * 28, 8 * 28, 1))
print(f"Wrote {options.picture}")
