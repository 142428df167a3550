"""keraslite's extra state: what Keras's layout has no place for, most of it for exact resume."""

import functools
import json
from typing import Any

import numpy as np
from numpy.typing import NDArray

from keraslite.backend import seeds, tree
from keraslite.backend.variables import Variable
from keraslite.backend.watching import members
from keraslite.optimizers import Optimizer
from keraslite.saving import adapters, configs, guards, optimizer_state
from keraslite.saving.hdf5 import Store
from keraslite.saving.plans import Plan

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
    states = tree.flatten(getattr(owner, "_keras_states", None))
    return [state for state in states if isinstance(state, Variable)]


def _loss_scale(owner: Any) -> list[Variable]:
    scale = getattr(getattr(owner, "_keras_engine", None), "loss_scale", None)
    return [] if scale is None else [scale.factor, scale.good_steps]


def _calibrations(owners: dict[str, Any]) -> dict[str, Any]:
    """What holds each model's calibration, whose `state` names the weights that it is for."""
    keepers = {path: getattr(x, "_keras_calibration", None) for path, x in owners.items()}
    return {path: keeper for path, keeper in keepers.items() if keeper}


def variables(owners: dict[str, Any]) -> list[Variable]:
    """The Variables that `collect` reads, besides those of optimizers."""
    found = [seeds.global_generator.state]
    for owner in owners.values():
        found += [generator.state for generator in _generators(owner).values()]
        found += [*_states(owner), *_loss_scale(owner)]
    return found


def collect(model: Any, owners: dict[str, Any], progress: Any) -> dict[str, NDArray[Any]]:
    """The arrays of the extra group. `progress` is JSON-ready data that may hold arrays."""
    positions = {weight: index for index, weight in enumerate(model.weights)}
    engine = getattr(model, "_keras_engine", None)  # A FeatureSpace that is saved alone has none.
    draws_globally = engine and engine.draws_globally
    optimizers = {path: owner for path, owner in owners.items() if isinstance(owner, Optimizer)}
    trained = {path: optimizer_state.trained_by(x, model) for path, x in optimizers.items()}
    state = {
        "generators": {
            path: {key: int(generator.state) for key, generator in found.items()}
            for path, owner in owners.items()
            if (found := _generators(owner))
        },
        "global_generator": int(seeds.global_generator.state) if draws_globally else None,
        # Which weights each optimizer has slots for.
        "optimizers": {
            path: [positions[weight] for weight in weights]
            for path, weights in trained.items()
            if optimizers[path].built and all(weight in positions for weight in weights)
        },
        "optimizer_details": {
            path: optimizer_state.details(optimizer, model, positions)
            for path, optimizer in optimizers.items()
        },
        "loss_scales": {
            path: [variable.numpy() for variable in scale]
            for path, owner in owners.items()
            if (scale := _loss_scale(owner))
        },
        "unbuilt": [path for path, x in owners.items() if path not in optimizers and not x.built],
        "states": {
            path: [state.numpy() for state in carried]
            for path, owner in owners.items()
            if (carried := _states(owner))
        },
        "input_columns": engine and engine.input_columns,
        "calibrations": {
            path: keeper.state for path, keeper in _calibrations(owners).items() if keeper.state
        },
        "progress": progress,
        **adapters.collect(owners),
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
        # The loss scale goes with the optimizer, so it is not loaded where that is skipped.
        if _loss_scale(owner) and owner.optimizer in owners.values() and not plan.mismatches:
            scale = state.get("loss_scales", {}).get(path, ())
            for variable, value in zip(_loss_scale(owner), scale, strict=False):
                plan.add_value(variable, value)
    adapters.match(plan, owners, state)
    for path, keeper in _calibrations(owners).items():
        if (calibration := state.get("calibrations", {}).get(path)) is not None:
            plan.add_hook(keeper, functools.partial(setattr, keeper, "state", calibration))
    if (engine := getattr(model, "_keras_engine", None)) is None:
        return
    if state.get("global_generator") is not None:
        restore(seeds.global_generator, state["global_generator"])
        plan.add_hook(engine, functools.partial(setattr, engine, "draws_globally", True))
    if (columns := state.get("input_columns")) is not None and not plan.mismatches:
        plan.add_hook(engine, functools.partial(setattr, engine, "input_columns", columns))
