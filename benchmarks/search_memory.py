"""Memory over a search of many models: `python -m benchmarks.search_memory [models]`.

Every model has a width of its own, so none shares a shape with an earlier one.
"""

import sys

import numpy as np
import psutil
from sklearn.model_selection import GridSearchCV, ShuffleSplit

import keraslite as keras
from keraslite import layers


def network(X: np.ndarray, y: np.ndarray, units: int) -> keras.Model:
    stack = [layers.Dense(units, "relu"), layers.Dropout(0.2), layers.Dense(y.shape[1], "softmax")]
    model = keras.Sequential([keras.Input(X.shape[1:]), *stack])
    model.compile("adam", "categorical_crossentropy")
    return model


def main(count: int) -> None:
    rng, megabytes = np.random.default_rng(0), []

    def score(estimator: keras.wrappers.SKLearnClassifier, X: np.ndarray, y: np.ndarray) -> float:
        megabytes.append(psutil.Process().memory_info().rss / 1e6)
        return estimator.score(X, y)

    grid = {"model_kwargs__units": range(8, 8 + count)}
    split = ShuffleSplit(1, test_size=32, random_state=0)
    estimator = keras.wrappers.SKLearnClassifier(network)
    search = GridSearchCV(estimator, grid, scoring=score, cv=split, refit=False)
    search.fit(rng.normal(size=(96, 8)), rng.integers(0, 3, 96))
    peaks = [f"{quarter.max():.0f}" for quarter in np.array_split(megabytes, 4)]
    slope = np.polyfit(np.arange(count // 4, count), megabytes[count // 4 :], 1)[0]
    print(f"{count} models on {keras.config.backend()}. Peak MB by quarter: {', '.join(peaks)}")
    print(f"Growth after the first quarter: {slope:.3f} MB a model")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 200)
