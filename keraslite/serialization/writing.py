"""From objects to configs."""

import contextlib
import inspect
from collections import Counter
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

import numpy as np

from keraslite.backend.interruptions import isolated
from keraslite.backend.seeds import SeedGenerator
from keraslite.backend.tensor import HasValue
from keraslite.serialization import changes, edits, registry, releases

SHARED = "shared_object_id"
# Where Keras looks for the classes that are not in their family's module there.
_KERAS_MODULES = {
    "Functional": "keras.src.models.functional",
    "Sequential": "keras",
    "Model": "keras",
    "LossFunctionWrapper": "keras.src.losses.losses",
}

# The objects met in the outermost call, kept alive so that no id is used twice.
_met: ContextVar[list[Any]] = ContextVar("met")
_all_met: ContextVar[list[Any]] = ContextVar("all_met")
# The layers that are being described, outer ones first.
_describing: ContextVar[tuple[Any, ...]] = ContextVar("describing", default=())
_recorded: ContextVar[dict[str, Any] | None] = ContextVar("recorded", default=None)


@contextlib.contextmanager
def recording() -> Iterator[dict[str, Any]]:
    """Collects the `custom_objects` that the configs made in the block need."""
    found: dict[str, Any] = {}
    token = _recorded.set(found)
    try:
        yield found
    finally:
        _recorded.reset(token)


@contextlib.contextmanager
def meeting() -> Iterator[list[Any]]:
    """Collects the objects in the configs that are made in the block."""
    token = _all_met.set(found := list[Any]())
    try:
        yield found
    finally:
        _all_met.reset(token)


def serialize_keras_object(obj: Any) -> Any:
    """`obj` as plain data that `json.dumps` accepts and `deserialize_keras_object` inverts.

    Args:
        obj: Anything with a `get_config`, a named function, an array or a plain value; or lists and
            dicts of those.
    """
    return _outermost(obj) if _met.get(None) is None else _serialize(obj)


@isolated
def config_with_layers(obj: Any) -> tuple[dict[str, Any], list[dict[str, Any]], list[Any]]:
    """The arguments that make `obj`, what was changed within it afterwards, and its inner layers.

    The first two are plain data, in which each layer has its `id` under the key `SHARED`.
    """
    _met.set(met := list[Any]())
    config, edited = _described(obj)
    return config, edited, list(filter(changes.is_layer, met))


def _described(obj: Any) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    start = len(met := _met.get())
    if not changes.is_layer(obj):
        return _serialize(obj.get_config()), []
    if obj in (outer := _describing.get()):
        raise TypeError(f"it leads back to {obj.name!r}")
    token = _describing.set((*outer, obj))
    try:
        config = _serialize(obj.get_config())
        return config, edits.Writer(obj, _serialize, _custom_name, met, start, outer).edits()
    finally:
        _describing.reset(token)


@isolated
def _outermost(obj: Any) -> Any:
    _met.set([])
    config = _serialize(obj)
    _all_met.get([]).extend(_met.get())
    marked = [entry for entry in entries(config) if SHARED in entry]
    uses = Counter(entry[SHARED] for entry in marked)
    for entry in marked:
        if uses[entry[SHARED]] == 1:
            del entry[SHARED]
    return config


def entries(config: Any) -> Iterator[dict[str, Any]]:
    """Every dict in `config` that describes an object, outer ones first."""
    pending = [config]
    while pending:
        item = pending.pop()
        if isinstance(item, dict):
            if "class_name" in item:
                yield item
            pending.extend(item.values())
        elif isinstance(item, list | tuple):
            pending.extend(item)


def _serialize(obj: Any) -> Any:
    if isinstance(obj, np.generic):
        return _serialize(obj.item())
    if obj is None or isinstance(obj, bool | int | float | str):
        return obj
    if isinstance(obj, list | tuple):
        items = [_serialize(item) for item in obj]
        return tuple(items) if isinstance(obj, tuple) else items
    if isinstance(obj, dict):
        return {key: _serialize(item) for key, item in obj.items()}
    if isinstance(obj, np.dtype):
        return obj.name
    if isinstance(obj, np.ndarray | HasValue):
        array = np.asarray(obj)
        dtype = "string" if array.dtype.kind in "OU" else array.dtype.name
        return _literal("numpy", value=array.tolist(), dtype=dtype)
    if isinstance(obj, bytes):
        return _literal("bytes", value=obj.decode())
    if isinstance(obj, slice):
        return _literal("slice", start=obj.start, stop=obj.stop, step=obj.step)
    if obj is Ellipsis:
        return _literal("ellipsis")
    if (path := edits.path_of_part(obj)) is not None:
        _met.get().append(obj)
        return _literal("part", path=list(path))
    if hasattr(obj, "get_config") and not inspect.isclass(obj):
        return _instance(obj)
    if callable(obj):
        module, name = _locate(obj)
        return {"module": module, "class_name": "function", "config": name, "registered_name": name}
    raise TypeError(f"Cannot put {obj!r:.200} in a config: it has no get_config method.")


def _literal(kind: str, **config: Any) -> dict[str, Any]:
    return {"class_name": f"__{kind}__", "config": _serialize(config)}


def _instance(obj: Any) -> dict[str, Any]:
    cls = type(obj)
    family = "random" if cls is SeedGenerator else registry.family_of(cls)
    if family:
        # Keras does not export the layers of its applications.
        package = "keras.src" if family.startswith("applications.") else "keras"
        module = _KERAS_MODULES.get(cls.__name__, f"{package}.{family}")
        name = cls.__name__ if module.startswith("keras.src.") else None
    else:
        module, name = cls.__module__, _custom_name(cls, cls.__name__)
    arguments, edited = _described(obj)
    config: dict[str, Any] = {
        "module": module,
        "class_name": cls.__name__,
        "config": arguments,
        "registered_name": name,
        SHARED: id(obj),
    }
    if edited:
        config[edits.KEY] = edited
    if release := releases.stamp_of(obj):
        # Beside the arguments, where Keras ignores it.
        config["config"].pop(releases.KEY, None)
        config[releases.KEY] = release
    _met.get().append(obj)
    for part in ("build_config", "compile_config"):
        if hasattr(obj, f"get_{part}") and (value := getattr(obj, f"get_{part}")()):
            config[part] = _serialize(value)
    return config


def _locate(function: Any) -> tuple[str | None, str]:
    """The module and name of a callable. A name in angle brackets means that it has none."""
    if not inspect.isfunction(function):
        return None, _custom_name(function, f"<{type(function).__name__}>")
    family = registry.family_of(function)
    if family and registry.find_builtin(function.__name__, family) is function:
        # Keras files some losses under `metrics`, and searches both when told "builtins".
        return "builtins" if family == "losses" else f"keras.{family}", function.__name__
    return function.__module__, _custom_name(function, function.__name__)


def _custom_name(item: Any, own_name: str) -> str:
    name = registry.known_name(item) or own_name
    recorded = _recorded.get()
    if recorded is not None and recorded.setdefault(name, item) != item:
        name = f"<a second {name} at {id(item):#x}>"
        recorded[name] = item
    return name
