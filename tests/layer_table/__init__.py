"""One table of layers: for each class name, a Hypothesis strategy that draws a `Case`.

Every module of this package adds its own `ROWS`.
"""

import importlib
import pkgutil
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np


@dataclass
class Case:
    # Given `keras` or `keraslite`, makes the layer.
    make: Callable
    # The first argument of the call: an array, or a list of them.
    inputs: object
    # Further arguments of the call. Arrays among them become inputs of a functional model.
    call: dict = field(default_factory=dict)
    # The mask that `inputs` carries, or a list of them.
    mask: object = None


def layer(name, **arguments):
    """The usual `Case.make`."""

    class Maker:
        def __call__(self, library):
            return getattr(library.layers, name)(**arguments)

        def __repr__(self):
            return f"{name}(**{arguments})"

    return Maker()


def floats(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype("float32")


def rows():
    modules = (
        importlib.import_module(f"{__name__}.{found.name}")
        for found in pkgutil.iter_modules(__path__)
    )
    return {name: strategy for module in modules for name, strategy in module.ROWS.items()}
