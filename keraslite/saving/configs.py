"""A model's config as JSON text: what may be saved, and what may be loaded."""

import contextlib
import json
import math
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from keraslite.backend import dtypes
from keraslite.backend.variables import Variable, stand_in
from keraslite.saving import guards
from keraslite.serialization import (
    deserialize_keras_object,
    edits,
    registry,
    serialize_keras_object,
)
from keraslite.serialization.writing import entries, recording

_REMEDY = (
    "Define it with `def` under a name of its own, and decorate it with "
    "`@keraslite.saving.register_keras_serializable()`."
)
# Smaller weights get their real first values, in case a layer's `build` reads them.
_DEFERRED_SIZE = 1 << 12


def saveable_config(model: Any, include_optimizer: bool = True) -> dict[str, Any]:
    """The config of `model`, provided that another process can rebuild the model from it."""
    with recording():
        config: dict[str, Any] = serialize_keras_object(model)
    for entry in entries(config):
        nameless = _nameless(entry.get("compile_config"))
        if nameless and include_optimizer:
            warnings.warn(
                f"The model is saved without its training setup, which uses {nameless}: a file "
                f"holds the names of functions, never their code. {_REMEDY}",
                stacklevel=4,
            )
        if nameless or not include_optimizer:
            entry.pop("compile_config", None)
    for entry in entries(config):
        if entry["class_name"] == "Lambda" and entry.get("module") == "keras.layers":
            _check_lambda(entry["config"])
        edits.leave_out_nameless_functions(entry)
    if nameless := _nameless(config):
        raise ValueError(
            f"Cannot save a model that uses {nameless}: a file holds the names of functions and "
            f"classes, never their code. {_REMEDY}"
        )
    _check_nesting(config)
    return config


def _nameless(config: Any) -> str | None:
    names = (entry.get("registered_name") or "" for entry in entries(config))
    return next((name for name in names if name.startswith("<")), None)


def _check_lambda(config: dict[str, Any]) -> None:
    for entry in entries(config):
        name, users = entry["config"], not str(entry.get("module")).startswith("keras.")
        if entry["class_name"] == "function" and users and not registry.get_registered_object(name):
            raise ValueError(
                f"Cannot save the Lambda layer {config['name']!r}: a file holds the registered "
                f"name of a function, never its code, and {name!r} is not registered. {_REMEDY}"
            )


def parse(text: str | bytes, what: str = "config") -> Any:
    """JSON text, within the limits."""
    guards.check_limit(f"the size of its {what}", len(text), guards.MAX_CONFIG_BYTES)
    try:
        data = json.loads(text)
    except RecursionError:
        data = None
        guards.check_limit(f"the nesting of its {what}", guards.MAX_NESTING + 1, guards.MAX_NESTING)
    except ValueError as error:
        raise guards.damaged(f"its {what} is not valid JSON ({error})") from None
    if not isinstance(data, dict):
        raise guards.damaged(f"its {what} is not a JSON object")
    _check_nesting(data)
    return data


def _check_nesting(data: Any) -> None:
    level, depth = [data], 0
    while level:
        depth += 1
        guards.check_limit("the nesting of its config", depth, guards.MAX_NESTING)
        items = (item for x in level for item in (x.values() if isinstance(x, dict) else x))
        level = [item for item in items if isinstance(item, dict | list | tuple)]


def rebuild(config: dict[str, Any], compile: bool = True) -> Any:
    """The model of a Keras 3 config that came from a file."""
    found = list(entries(config))
    guards.check_limit("its number of objects", len(found), guards.MAX_ENTRIES * 10)
    for entry in found:
        if not compile:
            entry.pop("compile_config", None)
        if entry["class_name"] == "Lambda":
            _replace_bytecode(entry["config"])
        # Such a call would not be traced but computed, at any size that the file chose.
        if not all(map(_takes_a_tensor, entry.get("inbound_nodes", ()))):
            raise guards.damaged(
                f"{entry.get('name')!r} is called without any of the model's tensors"
            )
    model = deserialize_keras_object(config)
    if not hasattr(model, "_flatten_layers"):
        raise guards.damaged("its config does not describe a model")
    return model


def _takes_a_tensor(call: Any) -> bool:
    return any(entry["class_name"] == "__keras_tensor__" for entry in entries(call))


def _replace_bytecode(config: dict[str, Any]) -> None:
    """The user may supply the function of a Lambda under the layer's name."""

    def is_bytecode(value: Any) -> bool:
        return isinstance(value, Mapping) and value.get("class_name") == "__lambda__"

    if is_bytecode(config.get("function")):
        name = config["name"]
        config["function"] = registry.get_registered_object(name)
        if config["function"] is None:
            raise guards.ModelFileError(
                f"The Lambda layer {name!r} is stored as Python bytecode, which keraslite never "
                f"runs. Supply its function yourself: `custom_objects={{{name!r}: function}}`."
            )
    if is_bytecode(config.get("output_shape")):
        del config["output_shape"]


@contextlib.contextmanager
def unallocated_weights(stored_values: int | None) -> Iterator[set[Variable]]:
    """Within the block, new weights are counted against the limit and take no memory.

    At its end they are initialized, except those that were put in the yielded set.
    """
    limit = guards.MAX_VALUES
    if stored_values is not None:
        limit = guards.MAX_GROWTH * stored_values + guards.GROWTH_ALLOWANCE
    deferred: dict[Variable, Any] = {}
    total = 0

    def first_value(variable: Variable, initializer: Any, shape: Any, dtype: str) -> NDArray[Any]:
        nonlocal total
        size = math.prod(map(int, shape))
        total += size
        guards.check_limit(f"the number of weights in its config, with {shape},", total, limit)
        if size < _DEFERRED_SIZE:
            return dtypes.to_array(initializer(shape, dtype=dtype), dtypes.as_dtype(dtype))
        deferred[variable] = initializer
        return np.broadcast_to(np.zeros((), dtypes.as_dtype(dtype)), shape)

    loaded: set[Variable] = set()
    token = stand_in.set(first_value)
    try:
        yield loaded
    finally:
        stand_in.reset(token)
    for variable, initializer in deferred.items():
        # One that is no longer zero was assigned by its layer.
        if variable not in loaded and not variable.read().host().any():
            variable.assign(initializer(variable.shape, dtype=variable.dtype))
