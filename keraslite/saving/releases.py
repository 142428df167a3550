"""Configs that earlier releases of Keras wrote, respelled so that they keep their meaning."""

from typing import Any

from keraslite.saving import configs, guards
from keraslite.saving.keras2 import graphs, merging, operations
from keraslite.serialization.writing import entries

# Their `training` has no default, so a value in a file is its author's choice.
_PINNED_ON_PURPOSE = ("Functional", "Sequential", "BatchNormalization")


def rebuild(config: dict[str, Any], keras_version: str | None, compile: bool = True) -> Any:
    """The model that `config` meant to its writer: that version of Keras or, if None, keraslite."""
    keras_version = keras_version or guards.KERAS_VERSION
    release = guards.keras_release(keras_version)
    if release >= (3,):
        _respell(config, release)
        return configs.rebuild(config, compile)
    model = configs.rebuild(graphs.imported(config, keras_version), compile)
    merging.restore_mask_rules(model)
    return model


def _respell(config: dict[str, Any], release: tuple[int, ...]) -> None:
    for entry in entries(config):
        if entry["class_name"] == "RandomRotation":
            entry["config"].pop("value_range", None)  # It never had an effect.
        if "inbound_nodes" not in entry or entry["class_name"] == "InputLayer":
            continue
        # `.h5` files name no modules, so only its config tells `ops.add` from the layer `Add`.
        if "module" not in entry and "trainable" not in entry["config"]:
            entry["module"] = operations.MODULE
        # Until 3.16 a call recorded the default of `training`, and `fit` or `predict` overrode it.
        if release < (3, 16) and entry["class_name"] not in _PINNED_ON_PURPOSE:
            default = entry["class_name"].startswith("Random")
            for call in entry["inbound_nodes"]:
                if call["kwargs"].get("training") is default:
                    del call["kwargs"]["training"]
