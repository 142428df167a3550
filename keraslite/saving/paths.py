"""The path that Keras gives in a file to each layer and optimizer of a model."""

import contextlib
import functools
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

from keraslite.backend.naming import snake_case
from keraslite.backend.probes import all_plain
from keraslite.backend.watching import CONTAINERS, items_of
from keraslite.layers.layer import Layer
from keraslite.layers.recomputing import Remat
from keraslite.optimizers import Optimizer
from keraslite.serialization import Configurable

# The framework's own attributes. Whatever layers they hold are reached by a public name too.
_PRIVATE_PREFIX = "_keras_"


def join(*parts: str) -> str:
    return "/".join(filter(None, parts))


def walk(
    root: Any, enter: Callable[[str], bool] = lambda path: True, skip: Any = ()
) -> dict[str, Any]:
    """The layers and optimizers within `root`, each under the first path that `enter` accepts."""
    found: dict[str, Any] = {}
    seen = {id(item): item for item in skip}

    def visit(item: Any, path: str) -> None:
        if id(item) in seen or not enter(path):
            return
        seen[id(item)] = item
        if isinstance(item, Layer | Optimizer):
            found[path] = item
        for name, child in _items(item) if isinstance(item, CONTAINERS) else _attributes(item):
            visit(_unwrapped(child), join(path, name))

    visit(root, "")
    return found


def _unwrapped(item: Any) -> Any:
    """`remat` leaves no trace in paths, so that the weights fit the model with it and without."""
    return _unwrapped(item.layer) if isinstance(item, Remat) else item


def _may_hold_weights(value: Any) -> bool:
    return isinstance(value, (Configurable, *CONTAINERS))


def _items(container: Any) -> Iterator[tuple[str, Any]]:
    """Items are named by their class and numbered, so that layers' own names do not matter."""
    counts: Counter[str] = Counter()
    if isinstance(container, set | frozenset) and all_plain(container):
        return  # A large set of words is not worth sorting.
    for item in map(_unwrapped, filter(_may_hold_weights, items_of(container))):
        stem = "container" if isinstance(item, CONTAINERS) else snake_case(type(item).__name__)
        yield f"{stem}_{counts[stem]}" if counts[stem] else stem, item
        counts[stem] += 1


def _attributes(owner: Any) -> Iterator[tuple[str, Any]]:
    """In alphabetical order, private ones last. A graph of layers starts with its `layers`."""
    values = {
        name: value
        for name, value in dict(vars(owner)).items()
        if not name.startswith(_PRIVATE_PREFIX)
    }
    # A loss or a metric may hold layers, as a perceptual loss does.
    if (engine := getattr(owner, "_keras_engine", None)) and engine.objective.arguments:
        values.setdefault("_compile_arguments", engine.objective.arguments)
    for name in _properties(type(owner)):  # type: ignore[arg-type]
        # A property may work only in some states of its object.
        with contextlib.suppress(Exception):
            values[name] = getattr(owner, name)
    if is_graph(owner):
        yield "layers", values.pop("layers")
    for name in sorted(values, key=lambda name: (name.startswith("_"), name)):
        if _may_hold_weights(values[name]):
            yield name, values[name]


def is_graph(model: Any) -> bool:
    """Whether `model` is a functional or sequential model."""
    return getattr(model, "_keras_is_sequential", False) or getattr(
        model, "_keras_is_functional", False
    )


@functools.lru_cache(maxsize=1024)
def _properties(cls: type) -> list[str]:
    """Those that a class adds to its base, and the three of models that lead to weights."""
    return [
        name
        for base in cls.__mro__
        if issubclass(cls, Layer) and base not in Layer.__mro__
        for name, member in vars(base).items()
        if isinstance(member, property)
        if name in ("layers", "optimizer", "loss")
        or not base.__module__.startswith(("keraslite.models", "keraslite.training"))
    ]
