"""The MNIST comparison of Srivastava et al., "Dropout", JMLR 15 (2014), on one architecture.

Three hidden layers of 1,024 ReLUs are trained without dropout, with it, with it and max-norm, and
with Gaussian dropout. Then the error of averaging sampled networks is set against weight scaling.
With --validate, the last 10,000 training images stand in for the test set: choose settings so.
"""

import argparse
import time
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import keraslite as keras
from keraslite import layers

METHODS = {
    "none": ("no dropout", None, False),
    "dropout": ("dropout", layers.Dropout, False),
    "max-norm": ("dropout and max-norm", layers.Dropout, True),
    "gaussian": ("Gaussian dropout", layers.GaussianDropout, False),
}
SAMPLE_COUNTS = (1, 2, 5, 10, 20, 50, 100)

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", nargs="?", help="holds the four IDX files; by default they download")
parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
parser.add_argument("--epochs", type=int, default=80)
parser.add_argument("--batch-size", type=int, default=250)
parser.add_argument("--learning-rate", type=float, default=0.05)
parser.add_argument("--max-norm", type=float, default=2.0)
parser.add_argument("--width", type=int, default=1024)
parser.add_argument("--images", type=int, help="use only this many")
parser.add_argument("--validate", action="store_true")
parser.add_argument("--backup", help="a folder for checkpoints, from which a stopped run goes on")
parser.add_argument("--picture", default="dropout_paper.png")
options = parser.parse_args()

train, test = keras.datasets.mnist.load_data(folder=options.folder)
if options.validate:
    x, y = train
    train, test = (x[:-10_000], y[:-10_000]), (x[-10_000:], y[-10_000:])
(x_train, y_train), (x_test, y_test) = (
    (x[: options.images].reshape(-1, 784).astype("float32") / 255, y[: options.images])
    for x, y in (train, test)
)


def build(noise, max_norm):
    """The paper's rates: a fifth of the inputs are dropped, and half of the hidden units."""
    model = keras.Sequential([keras.Input((784,))])
    limit = keras.constraints.MaxNorm(options.max_norm) if max_norm else None
    for rate, units in [
        (0.2, options.width),
        (0.5, options.width),
        (0.5, options.width),
        (0.5, 10),
    ]:
        if noise:
            model.add(noise(rate))
        activation = "softmax" if units == 10 else "relu"
        model.add(layers.Dense(units, activation, kernel_constraint=limit))
    steps = options.epochs * len(x_train) // options.batch_size
    schedule = keras.optimizers.schedules.CosineDecay(
        0.0, steps - steps // 20, warmup_target=options.learning_rate, warmup_steps=steps // 20
    )
    optimizer = keras.optimizers.SGD(schedule, momentum=0.95)
    model.compile(optimizer, "sparse_categorical_crossentropy", metrics=["accuracy"])
    return model


def monte_carlo_errors(model):
    """The error of averaging so many samples, as a mean over separate groups of them."""
    samples = model.predict_samples(x_test, samples=max(SAMPLE_COUNTS), verbose=0)
    groups = (samples.reshape(-1, count, *samples.shape[1:]) for count in SAMPLE_COUNTS)
    return [100 * (group.mean(1).argmax(-1) != y_test).mean() for group in groups]


figure, (curves, averaging) = plt.subplots(1, 2, figsize=(10, 3.6), layout="constrained")
for method in options.methods:
    label, noise, max_norm = METHODS[method]
    keras.utils.set_random_seed(0)
    model, began = build(noise, max_norm), time.perf_counter()
    backup = options.backup and keras.callbacks.BackupAndRestore(Path(options.backup, method))
    history = model.fit(
        x_train,
        y_train,
        options.batch_size,
        options.epochs,
        verbose=2 if backup else 0,
        callbacks=[backup] if backup else [],
        validation_data=(x_test, y_test),
    )
    errors = 100 * (1 - np.array(history.history["val_accuracy"]))
    minutes, updates = (time.perf_counter() - began) / 60, int(model.optimizer.iterations)
    print(
        f"{label}: {errors[-1]:.2f}% error after {updates} updates, {minutes:.1f} minutes",
        flush=True,
    )
    curves.plot(np.arange(len(errors)) + 1, errors, label=label)
    if method == "max-norm" and not options.validate:
        sampled = monte_carlo_errors(model)
        print(
            "  by samples averaged:",
            *(f"{n}: {e:.2f}%" for n, e in zip(SAMPLE_COUNTS, sampled, strict=True)),
        )
        averaging.semilogx(SAMPLE_COUNTS, sampled, "o-", label="Monte Carlo average")
        averaging.axhline(errors[-1], color="black", linestyle="--", label="weight scaling")
        averaging.legend()

curves.set(xlabel="epoch", ylabel="error, %", ylim=(0.8, 3))
curves.legend()
averaging.set(xlabel="samples, with dropout and max-norm", ylabel="error, %")
figure.savefig(options.picture, dpi=100)
