"""Making a whole program repeatable."""

import random

import numpy as np

from keraslite.backend import seeds


def set_random_seed(seed: int) -> None:
    """Seed keraslite, Python's `random` and NumPy's global generator.

    Models made after this get the same weights, masks and batches on every backend.
    """
    seeds.restart(seed)
    random.seed(int(seed))
    np.random.seed(int(seed) % 2**32)
