"""Making a whole program repeatable."""

import random
import sys

import numpy as np

from keraslite.backend import seeds


def set_random_seed(seed: int) -> None:
    """Seed keraslite, Python's `random`, NumPy and, if they are loaded, TensorFlow and PyTorch.

    Models made after this get the same weights, masks and batches on every backend.

    Args:
        seed: Any integer.
    """
    seeds.restart(seed)
    random.seed(int(seed))
    np.random.seed(int(seed) % 2**32)
    # Importing them here would take seconds. A program that feeds data from one has loaded it.
    if tensorflow := sys.modules.get("tensorflow"):
        tensorflow.random.set_seed(int(seed) % 2**63)
    if torch := sys.modules.get("torch"):
        torch.manual_seed(int(seed) % 2**63)
