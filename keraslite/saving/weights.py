"""A model's weights, optimizer state and assets, in Keras 3's layout."""

import functools
from collections import defaultdict
from collections.abc import Callable, Container
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from keraslite.backend.variables import Variable
from keraslite.backend.watching import members
from keraslite.layers.layer import Layer
from keraslite.layers.lora import LoRALayer
from keraslite.optimizers import Optimizer
from keraslite.saving import optimizer_state, paths
from keraslite.saving.hdf5 import Store, Stored
from keraslite.saving.plans import Arrays, Plan
from keraslite.serialization.registry import family_of

Group = dict[str, Stored]
# Given a layer's path, and whether its assets must be real files, returns their folder.
Assets = Callable[[str, bool], Any]


def _has_own(owner: Any, hook: str) -> bool:
    """Whether the class of `owner` has more to say than the base class's version of `hook`."""
    base: type = Optimizer if isinstance(owner, Optimizer) else Layer
    if isinstance(owner, LoRALayer) and not owner.lora_enabled:
        base = LoRALayer
    return getattr(type(owner), hook, None) is not getattr(base, hook, None)


def variables(owners: dict[str, Any]) -> list[Variable]:
    """Every Variable that `collect` may read."""
    found: list[Variable] = []
    for owner in owners.values():
        found += owner.variables if isinstance(owner, Optimizer) else owner._keras_own_weights()
        found += members(owner, Variable)
    return found


def _variables_of(owner: Any, model: Any) -> list[Variable]:
    """What a file holds for a layer or an optimizer of `model`."""
    if isinstance(owner, Optimizer):
        return optimizer_state.variables_of(owner, model)
    return list(owner._keras_own_weights())


def collect(
    model: Any, owners: dict[str, Any]
) -> tuple[dict[str, NDArray[Any]], dict[str, dict[str, Any]]]:
    """The arrays to write, which share the Variables' memory, and the attributes of each group."""
    arrays: dict[str, NDArray[Any]] = {}
    groups = {}
    for path, owner in owners.items():
        own: dict[str, Any] = {}
        if _has_own(owner, "save_own_variables"):
            owner.save_own_variables(own)
        else:
            own = {str(i): x.read().host() for i, x in enumerate(_variables_of(owner, model))}
        groups[paths.join(path, "vars")] = {"name": owner.name}
        arrays |= {paths.join(path, "vars", key): np.asarray(value) for key, value in own.items()}
    return arrays, groups


def have_assets(owners: dict[str, Any]) -> bool:
    return any(_has_own(owner, "save_assets") for owner in owners.values())


def save_assets(owners: dict[str, Any], folder: Path) -> None:
    for path, owner in owners.items():
        if _has_own(owner, "save_assets"):
            (folder / path).mkdir(parents=True, exist_ok=True)
            owner.save_assets(str(folder / path))


def _spelling(path: str) -> str:
    """A path without what varies between releases, such as `_key_dense` for `key_dense`."""
    parts = path.replace("_layer_checkpoint_dependencies", "layers").split("/")
    return "/".join(part.lstrip("_") for part in parts)


def _claim(store: Store, model: Any) -> tuple[dict[int, Group], dict[str, Group]]:
    """The group of each layer and optimizer by its id, and the groups that are left."""
    groups: dict[str, Group] = defaultdict(dict)
    for name in store.shapes:
        path, marker, key = f"/{name}".rpartition("/vars/")
        if marker:
            groups[path[1:]][key] = store.array(name)
    respelled = {_spelling(path): path for path in groups}
    split = [path.split("/") for path in respelled]
    prefixes = {"/".join(parts[:n]) for parts in split for n in range(len(parts) + 1)}
    claimed = {}
    # A layer may be reachable by several paths, and releases differ in which they use.
    for path, owner in paths.walk(model, lambda path: _spelling(path) in prefixes).items():
        saved_as = path if path in groups else respelled.get(_spelling(path), path)
        claimed[id(owner)] = groups.pop(saved_as, {})
    return claimed, groups


def match(
    plan: Plan,
    model: Any,
    owners: dict[str, Any],
    assets: Assets | None,
    unbuilt: Container[str] = (),
) -> dict[str, list[Stored]]:
    """Add to `plan` what the file has for the layers among `owners`, all or part of `model`.

    Layers at the paths `unbuilt` were saved before they had all their weights, and keep new ones.
    Returns the arrays of the optimizers, by path.
    """
    optimizers = {}
    claimed, left = _claim(plan.store, model)
    for path, owner in owners.items():
        saved = claimed.get(id(owner), {})
        in_order = [saved[key] for key in sorted(saved, key=lambda key: (len(key), key))]
        if path in unbuilt and len(saved) < len(owner._keras_own_weights()):
            continue
        if _has_own(owner, "load_own_variables"):
            plan.add_hook(owner, functools.partial(owner.load_own_variables, Arrays(saved)))
        elif isinstance(owner, Optimizer):
            optimizers[path] = in_order
        else:
            plan.add_layer(owner, owner._keras_own_weights(), in_order)
        if assets and _has_own(owner, "load_assets"):
            # Built-in layers read straight from the archive, and so need no temporary folder.
            folder = assets(path, family_of(owner.load_assets) is None)
            plan.add_hook(owner, functools.partial(owner.load_assets, folder))
    for path, saved in left.items():
        shapes = [array.shape for array in saved.values()]
        if not _serves_training(path, shapes):
            plan.mismatches.append(
                f"The file has weights {shapes!s:.200} at {path!r}; the model has no such layer."
            )
    return optimizers


def _serves_training(path: str, shapes: list[tuple[int, ...]]) -> bool:
    """Whether a group is part of what `compile` adds, which a model can do without."""
    # Under any name, an optimizer or a metric of Keras 2 starts with a count.
    counts = shapes[0] == () and not path.startswith("layers/")
    in_loss = _spelling(path).startswith(("loss/", "compile_"))
    return counts or in_loss or "optimizer" in path or "metrics" in path
