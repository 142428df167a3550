"""California house prices in the 1990 census, by R. Kelley Pace and Ronald Barry."""

import numpy as np

from keraslite import arguments
from keraslite.datasets import sources

CHECKSUM = "1a2e3a52e0398de6463aebe6f4a8da34fb21fbb6b934cf88c3425e766f2a1a6f"
_ROWS = {"large": None, "small": 600}


def load_data(
    version: str = "large",
    path: sources.Location = "california_housing.npz",
    test_split: float = 0.2,
    seed: int | None = 113,
    *,
    folder: sources.Location | None = None,
) -> sources.Splits:
    """Districts (N, 8) and their median house values in dollars (N,), shuffled by `seed`.

    Args:
        version: "large" has 20,640 districts, and "small" 600.
    """
    rows = _ROWS[arguments.one_of("version", version, _ROWS)]
    sources.require_share(test_split)
    file = sources.locate("california_housing.npz", CHECKSUM, path, folder)
    x, y = sources.read_npz(file, "x", "y")
    order = np.random.RandomState(seed).permutation(len(x[:rows]))
    return sources.split(x[order], y[order], test_split)
