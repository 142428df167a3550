"""The sizes of keraslite's intervals and sets beside MAPIE's split-conformal ones.

    pip install mapie
    python -m benchmarks.conformal UCI_FOLDER

Each model is trained once, on half of its data. The other half is split in two at random, many
times: both libraries calibrate that same model on one part, and are scored on the other.
"""

import argparse
from pathlib import Path

import numpy as np
from mapie.classification import SplitConformalClassifier
from mapie.regression import SplitConformalRegressor
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin

import keraslite as keras
from keraslite import layers

COVERAGE = 0.9


class Trained(BaseEstimator):
    """A trained model, as MAPIE takes it."""

    def __init__(self, model):
        self.model = model

    def fit(self, x, y):
        self.n_features_in_, self.classes_ = x.shape[1], np.unique(y)
        return self


class Regressor(RegressorMixin, Trained):
    def predict(self, x):
        return self.model.predict(x, verbose=0)[:, 0]


class Classifier(ClassifierMixin, Trained):
    def predict_proba(self, x):
        return self.model.predict(x, verbose=0)

    def predict(self, x):
        return self.predict_proba(x).argmax(1)


def trained(x, y, units, loss, activation=None, updates=2000):
    model = keras.Sequential([keras.Input(x.shape[1:])])
    for _ in range(2):
        model.add(layers.Dense(64, "relu"))
        model.add(layers.Dropout(0.1))
    model.add(layers.Dense(units, activation))
    model.compile(
        keras.optimizers.Adam(keras.optimizers.schedules.CosineDecay(0.01, updates)), loss
    )
    rows = np.arange(updates * 64) % len(x)
    model.fit(x[rows], y[rows], 64, verbose=0)
    return model


def intervals(model, held_out, x, y):
    """Whether each row is covered, and its width: by keraslite, then by MAPIE."""
    peer = SplitConformalRegressor(Regressor(model).fit(*held_out), COVERAGE, prefit=True)
    ours = np.hstack(model.predict_interval(x, COVERAGE, verbose=0))
    for lower, upper in (ours.T, peer.conformalize(*held_out).predict_interval(x)[1][..., 0].T):
        yield from ((lower <= y) & (y <= upper), upper - lower)


def sets(model, held_out, x, y):
    """Whether each row is covered, and its set's size: by keraslite, then by MAPIE."""
    peer = SplitConformalClassifier(Classifier(model).fit(*held_out), COVERAGE, prefit=True)
    ours = model.predict_set(x, COVERAGE, verbose=0)
    for found in (ours, peer.conformalize(*held_out).predict_set(x)[1][..., 0]):
        yield from (found[np.arange(len(y)), y], found.sum(1))


def compare(name, x, y, measure, *head, groups=None, **training):
    keras.utils.set_random_seed(0)
    generator = np.random.default_rng(0)
    fitting, others = np.array_split(generator.permutation(len(x)), 2)
    model, results, scored = trained(x[fitting], y[fitting], *head, **training), [], []
    for _ in range(options.splits):
        held_out, test = np.split(generator.permutation(others), [len(others) // 20 * 10 - 1])
        model.calibrate(x[held_out], y[held_out], verbose=0)
        results.append(list(measure(model, (x[held_out], y[held_out]), x[test], y[test])))
        scored.append(test)
    table, scored = np.hstack(results), np.hstack(scored)
    for label, rows in {name: np.ones(len(x), bool), **(groups or {})}.items():
        cells = "{:.1%} | {:.3f} | {:.1%} | {:.3f}".format(*table[:, rows[scored]].mean(1))
        print(f"| {label} | {cells} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="as for examples/uci_uncertainty.py")
    parser.add_argument("--splits", type=int, default=100)
    options = parser.parse_args()
    print("| Data | Coverage | Size | MAPIE's coverage | MAPIE's size |\n" + "|---" * 5 + "|")
    for path in sorted(options.folder.glob("*.npz")):
        with np.load(path) as data:
            x, y = ((a - a.mean(0)) / a.std(0) for a in (data["x"], data["y"].ravel()))
        compare(path.stem, x, y, intervals, 1, "mse")

    generator = np.random.default_rng(1)
    x = generator.uniform(-1, 1, (4000, 1))
    y = generator.normal(np.sin(3 * x), 0.55 + 0.45 * x)[:, 0]
    thirds = {"its quiet third": x[:, 0] < -1 / 3, "its noisy third": x[:, 0] > 1 / 3}
    compare("varying noise", x, y, intervals, 2, "gaussian_nll", groups=thirds)

    (x, y), _ = keras.datasets.digits.load_data()
    x = x.reshape(len(x), -1) / 16 + generator.normal(0, 0.4, (len(x), 64))
    compare(
        "noisy digits", x, y, sets, 10, "sparse_categorical_crossentropy", "softmax", updates=300
    )
