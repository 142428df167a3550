"""Intervals and probabilities that hold, drawn before and after `calibrate`."""

import argparse

import matplotlib.pyplot as plt
import numpy as np

import keraslite as keras
from keraslite import layers

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--epochs", type=int, default=200)
parser.add_argument("--picture", default="uncertainty.png")
options = parser.parse_args()


def trained(x, y, units, loss, activation=None):
    model = keras.Sequential([keras.Input(x.shape[1:])])
    for _ in range(2):
        model.add(layers.Dense(128, "relu"))
        model.add(layers.Dropout(0.1))
    model.add(layers.Dense(units, activation))
    model.compile("adam", loss)
    model.fit(x, y, epochs=options.epochs, verbose=0)
    return model


keras.utils.set_random_seed(0)
figure, axes = plt.subplot_mosaic("ac\nbc", figsize=(11, 5), layout="constrained")
training, held_out, test = slice(0, 600), slice(600, 1000), slice(1000, 1400)

# A regression whose noise grows to the right. Its two units are a mean and a log-variance.
x = np.random.uniform(-3, 3, (1400, 1))
y = np.random.normal(np.sin(1.5 * x), 0.35 + 0.1 * x)
model = trained(x[training], y[training], 2, "gaussian_nll")
samples = model.predict_samples(x[test], samples=200, verbose=0)[..., 0]
raw = np.quantile(samples, [0.05, 0.95], axis=0)
model.calibrate(x[held_out], y[held_out], verbose=0)
calibrated = model.predict_interval(x[test], coverage=0.9, verbose=0)
for name, label, ends in ("a", "90% of the samples", raw), ("b", "predict_interval", calibrated):
    keras.utils.plot_intervals(y[test], ends[0], ends[1], x=x[test], ax=axes[name])
    axes[name].set_ylabel(label)

# A classifier of noisy digits, which learns its training rows by heart.
(images, labels), _ = keras.datasets.digits.load_data()
images = np.random.normal(images.reshape(-1, 64) / 16, 0.5)
model = trained(
    images[training], labels[training], 10, "sparse_categorical_crossentropy", "softmax"
)
model.calibrate(images[held_out], labels[held_out], verbose=0)
for label, probabilities in {
    "predict": model.predict(images[test], verbose=0),
    "calibrated": model.predict_uncertainty(images[test], verbose=0).mean,
}.items():
    keras.utils.plot_reliability(labels[test], probabilities, num_bins=8, label=label, ax=axes["c"])

figure.savefig(options.picture, dpi=90)
print(f"Wrote {options.picture}")
