"""keraslite's extra state: what exact resume needs and Keras's layout has no place for."""

import functools
import json
from typing import Any

import numpy as np
from numpy.typing import NDArray

from keraslite.backend import seeds, tree
from keraslite.backend.variables import Variable
from keraslite.backend.watching import members
from keraslite.optimizers import Optimizer
from keraslite.saving import configs, guards
from keraslite.saving.hdf5 import Store
from keraslite.saving.plans import Plan
from keraslite.saving.weights import trained_by

GROUP = "keraslite"
ATTRIBUTES = {GROUP: {"format_version": guards.FORMAT_VERSION}}


def _generators(owner: Any) -> dict[str, seeds.SeedGenerator]:
    engine = getattr(owner, "_keras_engine", None)
    shuffle = engine and engine.shuffle_seed
    own = (found for found in members(owner, seeds.SeedGenerator) if found is not shuffle)
    named = {str(index): generator for index, generator in enumerate(own)}
    return named | ({"shuffle": shuffle} if shuffle else {})


def _states(owner: Any) -> list[Variable]:
    """What a stateful RNN carries from one batch to the next."""
    states = tree.flatten(getattr(owner, "_states", None))
    return [state for state in states if isinstance(state, Variable)]


def collect(model: Any, owners: dict[str, Any], progress: Any) -> dict[str, NDArray[Any]]:
    """The arrays of the extra group. `progress` is JSON-ready data that may hold arrays."""
    positions = {weight: index for index, weight in enumerate(model.weights)}
    draws_globally = model._keras_engine.draws_globally
    state = {
        "generators": {
            path: {key: int(generator.state) for key, generator in found.items()}
            for path, owner in owners.items()
            if (found := _generators(owner))
        },
        "global_generator": int(seeds.global_generator.state) if draws_globally else None,
        # Which weights each optimizer has slots for.
        "optimizers": {
            path: [positions[weight] for weight in trained_by(owner, model)]
            for path, owner in owners.items()
            if isinstance(owner, Optimizer) and owner.built
            if all(weight in positions for weight in trained_by(owner, model))
        },
        "states": {
            path: [state.numpy() for state in carried]
            for path, owner in owners.items()
            if (carried := _states(owner))
        },
        "input_columns": model._keras_engine.input_columns,
        "progress": progress,
    }
    arrays: dict[str, NDArray[Any]] = {}

    def set_aside(array: Any) -> dict[str, str]:
        path = f"{GROUP}/arrays/{len(arrays)}"
        arrays[path] = np.asarray(array)
        return {"array_at": path}

    text = json.dumps(state, default=set_aside)
    return arrays | {f"{GROUP}/state": np.frombuffer(text.encode(), np.uint8)}


def read(store: Store) -> dict[str, Any]:
    """The extra state of a file. That of Keras's files is empty."""
    if GROUP not in store:
        return {}
    guards.check_format_version(store.attribute(GROUP, "format_version"))
    text = store.read(f"{GROUP}/state").tobytes()
    state: dict[str, Any] = _with_arrays(configs.parse(text, "extra state"), store)
    return state


def _with_arrays(data: Any, store: Store) -> Any:
    if isinstance(data, list):
        return [_with_arrays(item, store) for item in data]
    if not isinstance(data, dict):
        return data
    if "array_at" in data:
        return store.read(data["array_at"])
    return {key: _with_arrays(item, store) for key, item in data.items()}


def optimizer_variables(optimizer: Optimizer, path: str, model: Any, state: Any) -> Any:
    """The saved optimizer's Variables, built if need be; None if the file does not say which."""
    positions, weights = state.get("optimizers", {}).get(path), model.weights
    if positions is None or max(positions, default=-1) >= len(weights):
        return None
    return optimizer.variables_for([weights[position] for position in positions])


def match_states(plan: Plan, owners: dict[str, Any], state: dict[str, Any]) -> None:
    for path, owner in owners.items():
        saved = state.get("states", {}).get(path, ())
        for variable, value in zip(_states(owner), saved, strict=False):
            plan.add_value(variable, value)


def match(plan: Plan, model: Any, owners: dict[str, Any], state: dict[str, Any]) -> None:
    def restore(generator: seeds.SeedGenerator, value: int) -> None:
        plan.add_value(generator.state, np.array(value, np.uint64))

    # Weights may go to a model with other dropout layers, so generators need not pair up.
    for path, owner in owners.items():
        saved = state.get("generators", {}).get(path, {})
        for key, generator in _generators(owner).items():
            if key in saved:
                restore(generator, saved[key])
    if state.get("global_generator") is not None:
        restore(seeds.global_generator, state["global_generator"])
        plan.add_hook(
            model, functools.partial(setattr, model._keras_engine, "draws_globally", True)
        )
    if state.get("input_columns") is not None and not plan.mismatches:
        columns = state["input_columns"]
        plan.add_hook(
            model, functools.partial(setattr, model._keras_engine, "input_columns", columns)
        )
