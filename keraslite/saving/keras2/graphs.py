"""Keras 2's configs of sequential and functional models."""

import warnings
from collections.abc import Callable
from typing import Any

from keraslite.saving import guards
from keraslite.saving.keras2 import layers, operations, training

_MODELS = ("Sequential", "Functional", "Model", "Network", "Container")
_CONSTANT = "_CONSTANT_VALUE"
_WITH_LOSSES = "keraslite>ModelWithLosses"


def imported(
    config: dict[str, Any], keras_version: str, losses_lost_because: str | None = None
) -> dict[str, Any]:
    """The Keras 3 config of the same model; given a reason, without the terms of `add_loss`."""
    release = guards.keras_release(keras_version)
    if release < (2,):
        raise guards.ModelFileError(
            "Keras 1 wrote it, and its layers meant something else. Open it in Keras 2.2 and "
            "save it again."
        )
    # Keras 2.3.1 and all before it resized images with TensorFlow 1's kernels.
    old_resizing = release < (2, 3) or keras_version in ("2.3.0", "2.3.1")
    return _Importer(old_resizing, losses_lost_because).convert(decoded(config))


def decoded(data: Any) -> Any:
    """Without Keras 2's own spellings of tuples, shapes and arrays."""
    if isinstance(data, list):
        return [decoded(item) for item in data]
    if not isinstance(data, dict):
        return data
    if data.get("class_name") in ("__tuple__", "TensorShape"):
        return decoded(data["items"] if "items" in data else data["config"]["value"])
    if data.get("class_name") == "__ellipsis__":
        return {"class_name": "__ellipsis__", "config": {}}
    if data.get("type") == "ndarray":
        return data["value"]
    return {key: decoded(item) for key, item in data.items()}


class _Importer:
    def __init__(self, old_resizing: bool, losses_lost_because: str | None) -> None:
        self._old_resizing, self._losses_lost_because = old_resizing, losses_lost_because

    def convert(self, entry: dict[str, Any]) -> dict[str, Any]:
        kind, config = entry["class_name"], entry["config"]
        if kind == "Sequential":
            result = {"module": "keras", "class_name": kind, "config": self._sequential(config)}
        elif kind in _MODELS or {"layers", "input_layers"} <= config.keys():
            result = self._functional(config)
        else:
            inner = {key: self._nested(value) for key, value in config.items()}
            result = layers.modernized(entry | {"config": inner}, self._old_resizing)
        if entry.get("compile_config"):
            result["compile_config"] = training.compile_config(entry["compile_config"])
        return {
            key: entry[key] for key in ("shared_object_id", "build_config") if key in entry
        } | result

    def _nested(self, value: Any) -> Any:
        """Wrapped layers, cells and initializers."""
        if isinstance(value, list):
            return [self._nested(item) for item in value]
        is_object = isinstance(value, dict) and isinstance(value.get("config"), dict)
        is_literal = not is_object or value.get("class_name", "__").startswith("__")
        return value if is_literal else self.convert(value)

    def _sequential(self, config: Any) -> dict[str, Any]:
        config = {"layers": config} if isinstance(config, list) else config
        stack = [self.convert(entry) for entry in config["layers"]]
        if stack and stack[0]["class_name"] != "InputLayer":
            declared = _declared_input(config["layers"][0])
            shape = declared.get("batch_input_shape") or config.get("build_input_shape")
            if shape:
                name = f"{stack[0]['config'].get('name', 'sequential')}_input"
                first = {"name": name, "batch_input_shape": shape, "dtype": declared.get("dtype")}
                stack.insert(0, self.convert({"class_name": "InputLayer", "config": first}))
        return _identity(config) | {"layers": stack}

    def _functional(self, config: dict[str, Any]) -> dict[str, Any]:
        saved = {entry["name"]: entry for entry in config["layers"]}
        sources = {name: _references(e["inbound_nodes"], saved) for name, e in saved.items()}
        ends = _references([config["input_layers"], config["output_layers"]], saved)
        # Releases differ in whether a nested model's own definition counts as its first call.
        first_call: dict[str, int] = {}
        for name, call, *_ in (*ends, *(ref for refs in sources.values() for ref in refs)):
            first_call[name] = min(call, first_call.get(name, 1))
        offsets = {n: i for n, i in first_call.items() if saved[n]["class_name"] in _MODELS}

        def position(reference: list[Any]) -> list[Any]:
            name, call, index = reference[:3]
            return [layers.safe_name(name), call - offsets.get(name, 0), index]

        def tensor(reference: list[Any]) -> Any:
            if reference[0] == _CONSTANT:
                return reference[2]
            history = {"keras_history": position(reference)}
            return {"class_name": "__keras_tensor__", "config": history}

        def end(reference: list[Any]) -> list[Any]:
            name, call, index = position(reference)
            # Keras 3 still counts the definition, but only here and only for a Functional.
            return [name, call + (saved[reference[0]]["class_name"] in _MODELS[1:]), index]

        terms = [
            reference
            for name, entry in saved.items()
            if entry["class_name"] == "AddLoss"
            for reference in sources[name]
        ]
        kept = [] if self._losses_lost_because else terms
        needed = _needed(ends + kept, sources)
        self._warn_of_the_rest([entry for name, entry in saved.items() if name not in needed])
        nodes = []
        for name in needed:
            calls = [_call(node, saved, tensor) for node in saved[name]["inbound_nodes"]]
            nodes.append(self._node(saved[name], calls) | {"name": layers.safe_name(name)})
        ports = {key: _map(config[key], saved, end) for key in ("input_layers", "output_layers")}
        graph: dict[str, Any] = _identity(config) | {"layers": nodes} | ports
        entry = {"module": "keras.src.models.functional", "class_name": "Functional"}
        if not terms:
            return entry | {"config": graph}
        outputs = {"outputs": ports["output_layers"]}
        graph["output_layers"] = outputs | ({"terms": list(map(end, kept))} if kept else {})
        wrapper = {
            "with_terms": entry | {"config": graph},
            "lost_because": self._losses_lost_because,
        }
        return {"class_name": _WITH_LOSSES, "config": _identity(config) | wrapper}

    def _warn_of_the_rest(self, left_out: list[dict[str, Any]]) -> None:
        kinds = {entry["class_name"] for entry in left_out}
        if "AddMetric" in kinds:
            warnings.warn("The metrics of Keras 2's `add_metric` were left out.", stacklevel=2)
        if "AddLoss" in kinds and self._losses_lost_because:
            warnings.warn(
                "The model can predict but not train, since the terms of Keras 2's `add_loss` "
                f"could not be imported. {self._losses_lost_because}",
                stacklevel=2,
            )

    def _node(self, entry: dict[str, Any], calls: list[Any]) -> dict[str, Any]:
        if entry["class_name"] in operations.WRAPPERS:
            return operations.modernized(entry, *calls[0])
        layer = self.convert(entry)
        return layer | {"inbound_nodes": [layers.modernized_call(layer, *call) for call in calls]}


def _identity(config: dict[str, Any]) -> dict[str, Any]:
    return {
        "name": layers.safe_name(config.get("name")),
        "trainable": config.get("trainable", True),
    }


def _declared_input(entry: dict[str, Any]) -> dict[str, Any]:
    """The config that gives the input shape of a sequential model which starts with `entry`."""
    config = entry["config"]
    if entry["class_name"] in _MODELS:
        return _declared_input((config if isinstance(config, list) else config["layers"])[0])
    return dict(config)


def _is_reference(value: Any, names: Any) -> bool:
    """[layer, which of its calls, which output], perhaps followed by keyword arguments."""
    shaped = isinstance(value, list) and len(value) in (3, 4) and isinstance(value[0], str)
    return shaped and (value[0] in names or value[0] == _CONSTANT) and isinstance(value[1], int)


def _map(value: Any, names: Any, convert: Callable[[list[Any]], Any]) -> Any:
    if _is_reference(value, names):
        return convert(value)
    if isinstance(value, dict):
        return {key: _map(item, names, convert) for key, item in value.items()}
    return [_map(item, names, convert) for item in value] if isinstance(value, list) else value


def _references(value: Any, names: Any) -> list[list[Any]]:
    found: list[list[Any]] = []
    _map(value, names, found.append)
    within = [inner for reference in found for inner in _references(reference[3:], names)]
    return [reference for reference in found + within if reference[0] != _CONSTANT]


def _call(node: Any, names: Any, tensor: Callable[[list[Any]], Any]) -> tuple[Any, dict[str, Any]]:
    """The first argument and the keyword arguments, which each of its tensors repeats."""
    parts: list[list[Any]] = []
    _map(node, names, parts.append)
    keywords = (parts[0][3] if len(parts[0]) > 3 else None) or {}
    return _map(node, names, tensor), _map(keywords, names, tensor)


def _needed(ends: list[list[Any]], sources: dict[str, list[list[Any]]]) -> list[str]:
    """The layers that these tensors depend on."""
    needed, pending = set(), [reference[0] for reference in ends]
    while pending:
        if (name := pending.pop()) not in needed:
            needed.add(name)
            pending += [reference[0] for reference in sources[name]]
    return [name for name in sources if name in needed]
