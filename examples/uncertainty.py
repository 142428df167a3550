"""Monte Carlo dropout on a regression with a gap in its data, drawn as a band of uncertainty."""

import argparse

import matplotlib.pyplot as plt
import numpy as np

import keraslite as keras
from keraslite import layers

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--epochs", type=int, default=400)
parser.add_argument("--picture", default="uncertainty.png")
options = parser.parse_args()

keras.utils.set_random_seed(0)
x = np.concatenate([np.random.uniform(-3, -1, 128), np.random.uniform(1, 3, 128)])[:, None]
y = np.sin(1.5 * x) + np.random.normal(0, 0.05, x.shape)

model = keras.Sequential([keras.Input((1,))])
for _ in range(3):
    model.add(layers.Dense(128, activation="relu"))
    model.add(layers.Dropout(0.1))
model.add(layers.Dense(1))
model.compile("adam", "mse")
model.fit(x, y, epochs=options.epochs, verbose=0)

grid = np.linspace(-7, 7, 300)
result = model.predict_uncertainty(grid[:, None], samples=200, verbose=0)
mean, spread = result.mean[:, 0], result.std[:, 0]

figure, axes = plt.subplots(figsize=(7, 3.2), layout="constrained")
axes.fill_between(
    grid, mean - 2 * spread, mean + 2 * spread, alpha=0.25, label="two standard deviations"
)
axes.plot(grid, mean, label="mean of 200 samples")
axes.plot(x, y, "k.", markersize=2, label="training data")
axes.legend(loc="lower left")
figure.savefig(options.picture, dpi=100)
print(f"Wrote {options.picture}")
