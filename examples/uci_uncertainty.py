"""Monte Carlo dropout on four UCI regression sets, beside Gal and Ghahramani's results.

The folder holds concrete.npz, energy.npz, wine.npz and yacht.npz. Each has `x`, `y` and
`test_rows`, the 20 test splits of Hernandez-Lobato and Adams (2015). In each split, an eighth of
the training rows is held out for `calibrate`. A fifth of the rest chooses among three settings, and
an ensemble with the best one is trained on all of the rest. The test rows are only scored. With
--validate, a tenth of the training rows stands in for them: try changes to this script so.
"""

import argparse
import math
from pathlib import Path

import numpy as np

import keraslite as keras
from keraslite import layers

# The RMSE and the log-likelihood, each with its standard error, from the 2018 table of the
# repository yaringal/DropoutUncertaintyExps.
PUBLISHED = {
    "concrete": (4.82, 0.16, -2.93, 0.02),
    "energy": (0.54, 0.06, -1.21, 0.01),
    "wine": (0.62, 0.01, -0.93, 0.01),
    "yacht": (0.67, 0.05, -1.25, 0.01),
}
# The activation, the dropout rate and the number of updates.
SETTINGS = [("relu", 0.02, 4000), ("silu", 0.005, 4000), ("relu", 0.3, 2000)]
BATCH, COVERAGE = 64, 0.9

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", type=Path)
parser.add_argument("--sets", nargs="+", choices=PUBLISHED, default=list(PUBLISHED))
parser.add_argument("--splits", type=int, default=20)
parser.add_argument("--effort", type=float, default=1.0, help="a factor on the number of updates")
parser.add_argument("--members", type=int, default=4, help="the networks in the ensemble")
parser.add_argument("--validate", action="store_true")
options = parser.parse_args()


class Learner:
    """One model that is trained from the start many times, and so is compiled only once."""

    def __init__(self, features, activation, rate, updates):
        self.updates = round(updates * options.effort)
        self.model = keras.Sequential([keras.Input((features,))])
        for _ in range(2):
            self.model.add(layers.Dense(128, activation))
            self.model.add(layers.Dropout(rate))
        self.model.add(layers.Dense(1))
        optimizer = keras.optimizers.Adam(
            keras.optimizers.schedules.CosineDecay(0.01, self.updates)
        )
        optimizer.build(self.model.trainable_weights)
        self.model.compile(optimizer, "mse")
        self.start = [(v, v.numpy()) for v in [*self.model.weights, *optimizer.variables]]

    def trained(self, x, y):
        for variable, value in self.start:
            variable.assign(value)
        # One long epoch of repeated rows spares the cost of starting a thousand short ones.
        rows = np.arange(self.updates * BATCH) % len(x)
        self.model.fit(x[rows], y[rows], BATCH, verbose=0)
        return self.model


class Setting:
    """An ensemble of networks that differ in their first weights, their masks and their batches."""

    def __init__(self, *setting):
        self.learners = [Learner(*setting) for _ in range(options.members)]
        models = [learner.model for learner in self.learners]
        self.model = keras.models.Ensemble(models) if len(models) > 1 else models[0]

    def trained(self, x, y):
        for learner in self.learners:
            learner.trained(x, y)
        return self.model


def run_split(settings, x, y, test, generator):
    """The RMSE, log-likelihood, coverage and mean width, and the width of constant intervals."""
    training = generator.permutation(np.setdiff1d(np.arange(len(x)), test))
    if options.validate:
        test, training = np.split(training, [len(training) // 10])
    # With one row less than a multiple of ten, the expected coverage is 90% and no more.
    held_out, rest = np.split(training, [10 * round(len(training) / 80) - 1])
    tuning, fitting = np.split(rest, [len(rest) // 5])
    unit = y[rest].std()
    x, y = (x - x[rest].mean(0)) / x[rest].std(0), (y - y[rest].mean()) / unit

    def tuning_error(setting):
        network = setting.learners[0].trained(x[fitting], y[fitting])
        return network.evaluate(x[tuning], y[tuning], verbose=0)

    model = min(settings, key=tuning_error).trained(x[rest], y[rest])
    model.calibrate(x[held_out], y[held_out], samples=200)

    summary = model.predict_uncertainty(x[test], samples=200)
    errors, std = unit * (y[test] - summary.mean), unit * summary.total_std
    interval = model.predict_interval(x[test], COVERAGE)
    misses = np.sort(abs(y[held_out] - model.predict(x[held_out], verbose=0)), None)
    return (
        np.sqrt(np.mean(errors**2)),
        np.mean(-0.5 * (errors / std) ** 2 - np.log(std * math.sqrt(2 * math.pi))),
        100 * float(keras.metrics.IntervalCoverage()(y[test], interval)),
        unit * float(keras.metrics.IntervalWidth()(y[test], interval)),
        unit * 2 * misses[round(COVERAGE * (len(misses) + 1)) - 1],
    )


print(
    "| Set | RMSE | Published | Log-likelihood | Published | Coverage, % | Width | Constant width |"
)
print("|---" * 8 + "|")
for name in options.sets:
    keras.utils.set_random_seed(0)
    with np.load(options.folder / f"{name}.npz") as data:
        x, y, tests = data["x"], data["y"].reshape(-1, 1), data["test_rows"][: options.splits]
    settings = [Setting(x.shape[1], *setting) for setting in SETTINGS]
    generator = np.random.default_rng(0)
    results = np.array([run_split(settings, x, y, test, generator) for test in tests])
    pairs = list(zip(results.mean(0), results.std(0, ddof=1) / np.sqrt(len(tests)), strict=True))
    pairs[1:2] = PUBLISHED[name][:2], pairs[1], PUBLISHED[name][2:]
    print(f"| {name} |", *(f"{mean:.2f} +/- {error:.2f} |" for mean, error in pairs), flush=True)
