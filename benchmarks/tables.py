"""FeatureSpace beside scikit-learn's ColumnTransformer: `python -m benchmarks.tables`.

Both impute and normalize six columns of numbers, and one-hot encode four of categories.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from benchmarks.contestants import OURS, best_time, race

ROWS = {"small": 300, "large": 300_000}
NUMBERS = [f"number_{index}" for index in range(6)]
CATEGORIES = {"word_0": 3, "word_1": 10, "word_2": 30, "code": 12}


def make_frame(rows: int) -> Any:
    """A pandas frame in which a twentieth of the numbers and the words are missing."""
    import pandas as pd

    rng = np.random.default_rng(0)
    frame = pd.DataFrame({name: rng.normal(size=rows) for name in NUMBERS})
    for name, count in CATEGORIES.items():
        codes = rng.integers(0, count, rows)
        frame[name] = codes if name == "code" else [f"value {code}" for code in codes]
    gaps = rng.random(frame.shape) < 0.05
    gaps[:, -1] = False
    return frame.mask(gaps)


def _learned(contestant: str, frame: Any) -> Callable[[Any], Any]:
    """A new encoder that has learned from `frame`."""
    if contestant in OURS:
        from keraslite.utils import FeatureSpace

        kinds = dict.fromkeys(NUMBERS, "float_normalized")
        kinds |= dict.fromkeys(CATEGORIES, "string_categorical") | {"code": "integer_categorical"}
        space = FeatureSpace(kinds)
        space.adapt(frame)
        return lambda rows: np.asarray(space(rows))
    from sklearn.compose import make_column_transformer
    from sklearn.impute import SimpleImputer
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OneHotEncoder, StandardScaler

    one_hot = OneHotEncoder(handle_unknown="ignore", sparse_output=False, dtype=np.float32)
    transformer = make_column_transformer(
        (make_pipeline(SimpleImputer(), StandardScaler()), NUMBERS), (one_hot, list(CATEGORIES))
    )
    return transformer.fit(frame).transform


def encoding(contestant: str) -> dict[str, float]:
    times = {}
    for rows in ROWS.values():
        frame = make_frame(rows)
        learn = functools.partial(_learned, contestant, frame)
        encode = learn()
        times[f"adapt, {rows:,} rows"] = best_time(learn, 2)
        times[f"encode, {rows:,} rows"] = best_time(functools.partial(encode, frame), 2)
    row = frame[:1]
    return times | {"encode, one row": best_time(lambda: encode(row))}


def main() -> None:
    results = race(encoding, ("scikit-learn", *OURS), 1)
    print("| ms | ColumnTransformer | keraslite JAX | keraslite NumPy | JAX ratio | NumPy ratio |")
    print("|---" * 6 + "|")
    for key, theirs in results["scikit-learn"].items():
        cells = [f"{1e3 * times[key]:.3g}" for times in results.values()]
        ratios = [f"{theirs / results[name][key]:.2f}x" for name in OURS]
        print(f"| {' | '.join([key, *cells, *ratios])} |")


if __name__ == "__main__":
    from benchmarks import tables  # Under that name, each contestant's process can import it.

    tables.main()
