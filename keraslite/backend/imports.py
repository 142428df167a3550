"""Importing a library late without disturbing the user's seeds."""

import contextlib
import random
from collections.abc import Iterator

import numpy as np


@contextlib.contextmanager
def keeping_random_states() -> Iterator[None]:
    """Undo the draws of an import. JAX's draws from NumPy's generator, and rich's from Python's."""
    python_state, numpy_state = random.getstate(), np.random.get_state(legacy=False)
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
