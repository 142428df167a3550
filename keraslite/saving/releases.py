"""Configs that Keras's releases wrote, respelled so that they keep their meaning."""

import inspect
from collections.abc import Collection
from typing import Any

from keraslite.saving import configs, guards, optimizer_layouts
from keraslite.saving.keras2 import graphs, operations
from keraslite.serialization import reading, registry, releases
from keraslite.serialization.writing import entries

# Their layers are stamped one by one, so that a layer which is added later stays a new one.
_GRAPHS = ("Functional", "Sequential")
# Their `training` has no default, so a value in a config is its author's choice.
_PINNED_BY_HAND = (*_GRAPHS, "BatchNormalization")
# Where version 1 of the format put the merging layers of a model that had come from Keras 2.
_FORMER_MERGES = "keraslite.saving.keras2.merging"


def rebuild(
    config: dict[str, Any],
    keras_version: str | None,
    compile: bool = True,
    layer_names: Collection[str] | None = None,
) -> Any:
    """The model that `config` meant to its writer: that version of Keras, if one is known.

    `layer_names` are those of the outermost model's layers, which an `.h5` file lists.
    """
    keras_version = keras_version or _likely_version(config)
    if keras_version is None:
        _respell_own(config)
        return configs.rebuild(config, compile)
    if guards.keras_release(keras_version) >= (3,):
        _respell(config, keras_version, layer_names)
        return _stamped_model(config, keras_version, compile)
    try:
        return _stamped_model(graphs.imported(config, keras_version), keras_version, compile)
    except (ValueError, TypeError, NotImplementedError) as error:
        if not any(entry["class_name"] == "AddLoss" for entry in entries(config)):
            raise
        # If only the terms of `add_loss` are at fault, the model can still predict.
        partial = graphs.imported(config, keras_version, losses_lost_because=str(error))
        return _stamped_model(partial, keras_version, compile)


def _likely_version(config: dict[str, Any]) -> str | None:
    """Keras 3's `to_json` names no version, but its spelling narrows it down. None is keraslite."""
    found = list(entries(config))
    # From 3.4 on, Keras writes a dtype as an object. keraslite writes its name.
    if not any("DTypePolicy" in x["class_name"] and x.get("module") == "keras" for x in found):
        return None
    if any(x["class_name"] == "GlorotUniform" and "input_axes" not in x["config"] for x in found):
        return "3.12"
    # Until 3.16, Keras recorded these even where they were not given.
    recorded = any(
        call["kwargs"].get("training") is False and entry["class_name"] not in _PINNED_BY_HAND
        for entry in found
        for call in entry.get("inbound_nodes", ())
    ) or any(x["class_name"] == "Sequential" and "build_input_shape" in x["config"] for x in found)
    return "3.15" if recorded else "3.16"


def _stamped_model(config: dict[str, Any], keras_version: str, compile: bool) -> Any:
    release = guards.keras_release(keras_version)
    # TensorFlow's own Keras took Keras's version numbers, but had the rules of 2.4 all along.
    release = max(release, (2, 4)) if keras_version.endswith("-tf") else release
    for entry in entries(config):
        is_object = isinstance(entry.get("config"), dict) and entry["class_name"][:2] != "__"
        if is_object and entry["class_name"] not in _GRAPHS:
            entry[releases.KEY] = ".".join(map(str, release))
        for key, item in (setup := entry.get("compile_config") or {}).items():
            # The state of Keras 2's wrapper has another layout.
            setup[key] = (
                optimizer_layouts.unwrapped(item)
                if release < (3,)
                else optimizer_layouts.unwrapped_if_automatic(item, entry["config"])
            )
    _find_functions(config, release)
    return configs.rebuild(config, compile)


def _find_functions(config: dict[str, Any], release: releases.Release) -> None:
    """Until 3.16, a config did not say whether a function was Keras's own or the user's."""
    # Until 3.7, even a registered function was saved under its `__name__`.
    table = registry.get_custom_objects() if release < (3, 7) else {}
    registered = {item: key for key, item in table.items() if inspect.isfunction(item)}
    in_lambdas = {
        id(entry["config"].get("function"))
        for entry in entries(config)
        if entry["class_name"] == "Lambda"
    }
    for entry in entries(config):
        if entry["class_name"] != "function" or entry.get("module") != "builtins":
            continue
        if registry.get_registered_object(name := entry["config"]):
            continue
        keys = sorted(key for item, key in registered.items() if item.__name__ == name)
        # A Lambda's `normalize` is far more likely to be the user's than the op of that name.
        is_op = reading.family_of_function(name) == "ops"
        if len(keys) == 1:
            entry["config"] = keys[0]
        elif keys or (is_op and id(entry) in in_lambdas):
            raise guards.ModelFileError(
                f"It names a function {name!r}, but not whose it is: it may be "
                f"{' or '.join(keys) or 'your own or an op'}. Pass the right one as "
                f"`custom_objects={{{name!r}: function}}`."
            )


def _respell(config: dict[str, Any], version: str, layer_names: Collection[str] | None) -> None:
    _drop_idle_arguments(config)
    # Until 3.16, `fit` and `predict` overrode any `training` that a call in the graph had.
    overridden = guards.keras_release(version) < (3, 16)
    outermost = {id(entry) for entry in config["config"].get("layers", ())}
    for entry in entries(config):
        if "inbound_nodes" not in entry or entry["class_name"] == "InputLayer":
            continue
        if "module" not in entry and _is_op(entry, layer_names if id(entry) in outermost else None):
            entry["module"] = operations.MODULE
        for call in entry["inbound_nodes"] if overridden else ():
            call["kwargs"].pop("training", None)


def _is_op(entry: dict[str, Any], layer_names: Collection[str] | None) -> bool:
    """`.h5` files name no modules, so `ops.add` and the layer `Add` have one class name there."""
    if layer_names is not None:
        return entry["name"] not in layer_names
    name = entry["class_name"]
    is_users = ">" in name or registry.get_registered_object(name) is not None
    return not is_users and "trainable" not in entry["config"]


def _drop_idle_arguments(config: dict[str, Any]) -> None:
    for entry in entries(config):
        if entry["class_name"] == "RandomRotation":
            entry["config"].pop("value_range", None)  # It never had an effect.


def _respell_own(config: dict[str, Any]) -> None:
    # The `to_json` of Keras 3.0 to 3.3 is spelled like keraslite's, so it comes this way too.
    _drop_idle_arguments(config)
    for entry in entries(config):
        if entry.get("module") == _FORMER_MERGES:
            name = entry["class_name"].removeprefix("Keras2")
            entry.update(module="keras.layers", class_name=name, registered_name=None)
            entry[releases.KEY] = "2.15"
