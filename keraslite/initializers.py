"""Initial weights. They are drawn on the host, so every backend starts from the same bits."""

import math
from typing import Any

import numpy as np

from keraslite.backend import seeds
from keraslite.backend.operators import OPERATIONS
from keraslite.backend.tensor import Tensor, as_tensor
from keraslite.serialization import Configurable, lookup_functions

get, serialize, deserialize = lookup_functions("initializers")
OPERATIONS["get_initializer"] = get


class Initializer(Configurable):
    """Subclasses implement `__call__(shape, dtype=None)`."""

    def __init__(self) -> None:
        pass

    def __call__(self, shape: Any, dtype: Any = None) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} must implement __call__(shape, dtype).")


class Zeros(Initializer):
    """All zeros."""

    def __call__(self, shape: Any, dtype: Any = None) -> Tensor:
        return as_tensor(np.zeros(shape), dtype or float)


class Ones(Initializer):
    """All ones."""

    def __call__(self, shape: Any, dtype: Any = None) -> Tensor:
        return as_tensor(np.ones(shape), dtype or float)


class GlorotUniform(Initializer):
    """Uniform within sqrt(6 / (fan_in + fan_out))."""

    def __init__(self, seed: seeds.Seed = None) -> None:
        self.seed = seed

    def __call__(self, shape: Any, dtype: Any = None) -> Tensor:
        limit = math.sqrt(6 / (math.prod(shape[:-2]) * sum(shape[-2:])))
        return as_tensor(
            seeds.host_generator(self.seed).uniform(-limit, limit, shape), dtype or float
        )
