"""Warning of dropout layers that would draw the same masks."""

import warnings
import weakref
from collections.abc import Iterable, Iterator
from typing import Any

from keraslite.layers.layer import Layer

# So that a model does not repeat the warning of a model nested in it.
_reported: weakref.WeakSet[Layer] = weakref.WeakSet()


class SeedCheck:
    """The explicit dropout seeds of one model, which may grow a layer at a time."""

    def __init__(self) -> None:
        self._users: dict[Any, dict[Layer, None]] = {}

    def add(self, layers: Iterable[Layer]) -> None:
        shared = {}
        for layer in _units(layers):
            for seed in _dropout_seeds(layer):
                users = self._users.setdefault(seed, {})
                users[layer] = None
                if next(iter(users)) is not layer and layer not in _reported:
                    _reported.add(layer)
                    shared[seed] = users
        for seed, users in shared.items():
            warnings.warn(
                f"The dropout layers {' and '.join(repr(layer.name) for layer in users)} share "
                f"the seed {seed}, so they draw the same masks, which biases the output. Give "
                "each its own seed, or give none and call utils.set_random_seed.",
                stacklevel=4,
            )


def _units(layers: Iterable[Layer]) -> Iterator[Layer]:
    """The layers, and those within models and users' layers. A built-in layer counts as one."""
    pending, seen = list(layers)[::-1], set()
    while pending:
        if (layer := pending.pop()) not in seen:
            seen.add(layer)
            yield layer
            if not _is_built_in(layer):
                pending += [x for x in reversed(layer._keras_sublayers()) if isinstance(x, Layer)]


def _is_built_in(layer: Layer, package: str = "keraslite.layers.") -> bool:
    kinds = type(layer).__mro__[: type(layer).__mro__.index(Layer)]
    return any(kind.__module__.startswith(package) for kind in kinds)


def _dropout_seeds(unit: Layer) -> set[Any]:
    seeds = set()
    for layer in unit._flatten_layers() if _is_built_in(unit) else [unit]:
        seed = getattr(getattr(layer, "seed_generator", None), "seed", None)
        rates = [getattr(layer, name, None) for name in ("dropout", "recurrent_dropout")]
        rates = [rate for rate in rates if isinstance(rate, int | float)]
        # A recurrent or attention layer may have a seed and no dropout.
        if seed is not None and (any(rates) or not rates):
            # Augmentation layers share a seed on purpose, to change an image and its labels alike.
            seeds |= set() if _is_built_in(layer, "keraslite.layers.preprocessing.") else {seed}
    return seeds
