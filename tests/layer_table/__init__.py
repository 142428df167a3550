"""One table of layers: for each class name, a Hypothesis strategy that draws a `Case`.

Every module of this package adds its own `ROWS`.
"""

import importlib
import pkgutil
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

import keraslite
from tests.support import examples

FORMATS = st.sampled_from(["channels_last", "channels_first"])
DRAWS_A_CHECK = 8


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


def images(draw, space, channels, data_format):
    """A batch with these spatial sizes."""
    shape = (*space, channels) if data_format == "channels_last" else (channels, *space)
    return floats(draw(st.integers(1, 2)), *shape)


def _traits(value, path=()):
    """Each leaf of `value` with its place. Of an array, only the rank counts."""
    if isinstance(value, dict | list | tuple):
        items = value.items() if isinstance(value, dict) else enumerate(value)
        return {t for key, item in items if key != "name" for t in _traits(item, (*path, key))}
    return {(path, value.ndim if isinstance(value, np.ndarray) else repr(value))}


def varied_cases(strategy, checks=3):
    """Of many drawn cases, the few that between them give the arguments the most values.

    Drawing is cheap and checking is not, and Hypothesis's first few examples are nearly alike.
    """
    drawn = []

    @examples(checks * DRAWS_A_CHECK)
    @given(strategy)
    def collect(case):
        config = case.make(keraslite).get_config()
        drawn.append((case, _traits([config, case.inputs, case.call, case.mask])))

    collect()
    count = examples(checks).max_examples
    covered, chosen = set(), []
    while drawn and len(chosen) < count:
        best = max(reversed(range(len(drawn))), key=lambda i: len(drawn[i][1] - covered))
        case, traits = drawn.pop(best)
        covered |= traits
        chosen.append(case)
    return chosen
