"""From configs to objects. Names are looked up; a config cannot import, unpickle or evaluate."""

import contextlib
import importlib
import inspect
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from typing import Any

import numpy as np

from keraslite.backend import dtypes
from keraslite.backend.interruptions import isolated
from keraslite.backend.seeds import SeedGenerator
from keraslite.backend.watching import next_serial
from keraslite.serialization import edits, registry, releases
from keraslite.serialization.writing import SHARED

KERAS_PACKAGES = ("keras", "tf_keras", "tensorflow", "keraslite")
# Classes of keraslite's that only files need, and the module that registers each.
_ON_DEMAND = {"keraslite>ModelWithLosses": "keraslite.utils.model_with_losses"}


class Session:
    """What the objects of one config have in common while it is read."""

    def __init__(self) -> None:
        self.shared: dict[Any, Any] = {}
        # Each object with its config, inner ones first.
        self.made: list[tuple[Any, dict[str, Any]]] = []
        # The edits that must wait until all is built.
        self.last: list[Callable[[], None]] = []

    def finish(self) -> None:
        """Build last, since a model that calls its layers builds them with the right dtypes."""
        while made := self.made:  # An edit that follows a `build` may make more objects.
            self.made = []
            for obj, config in reversed(made):
                _build(obj, config)
            for obj, config in made:
                if edits.KEY in config and obj.built:
                    edits.finish(obj)
                if config.get("compile_config"):
                    with compiling(obj):
                        obj.compile_from_config(config["compile_config"])
        for edit in self.last:
            edit()


_session: ContextVar[Session | None] = ContextVar("session", default=None)


@contextlib.contextmanager
def session(fresh: bool = False) -> Iterator[Session]:
    """Within the block shared objects are made once. At its end all are built and compiled."""
    current = None if fresh else _session.get()
    if current is not None:
        yield current
        return
    token = _session.set(current := Session())
    try:
        yield current
        current.finish()
    finally:
        _session.reset(token)


def _build(obj: Any, config: dict[str, Any]) -> None:
    if config.get("build_config") and not getattr(obj, "built", True):
        obj.build_from_config(_read(config["build_config"]))
        obj.built = True


@contextlib.contextmanager
def compiling(model: Any) -> Iterator[None]:
    """A model whose training setup cannot be restored can still predict."""
    try:
        yield
    except (ValueError, TypeError, LookupError, NotImplementedError) as error:
        warnings.warn(
            f"Model {model.name!r} was loaded but not compiled, so it can predict but needs "
            f"`compile` before it trains. Pass `compile=False` to skip this step. Cause: {error}",
            stacklevel=2,
        )


def refuse_unsafe(safe_mode: bool | None) -> None:
    if safe_mode is not None and not safe_mode:
        raise ValueError(
            "keraslite never runs code from a file, so it has no `safe_mode=False`. Leave the "
            "argument out, and pass your own functions in `custom_objects`."
        )


@isolated
def deserialize_keras_object(
    config: Any,
    custom_objects: Mapping[str, Any] | None = None,
    safe_mode: bool = True,
    *,
    family: str | None = None,
) -> Any:
    """The object that a config describes, built and compiled if the config says how.

    Args:
        config: What `serialize_keras_object` gave.
        custom_objects: Your own classes and functions by name, unless they are registered.
        safe_mode: Only True is supported: no code from a config is ever run.
        family: The module in which to look up a config that names none, such as "losses".
    """
    refuse_unsafe(safe_mode)
    if not isinstance(config, dict | list | tuple):
        named = custom_objects and isinstance(config, str) and custom_objects.get(config)
        return named or config
    with registry.custom_object_scope(custom_objects), session():
        return _read(config, family)


def _read(config: Any, family: str | None = None) -> Any:
    if isinstance(config, list | tuple):
        items = [_read(item) for item in config]
        return tuple(items) if isinstance(config, tuple) else items
    if not isinstance(config, dict):
        return config
    if not ("class_name" in config and "config" in config):
        return {key: _read(item) for key, item in config.items()}
    inner = config["config"]
    match config["class_name"]:
        case "__tuple__":
            return tuple(_read(inner["value"]))
        case "__numpy__" | "__tensor__":
            text = inner["dtype"] in ("string", "object")
            return np.array(inner["value"], str if text else dtypes.as_dtype(inner["dtype"]))
        case "__bytes__":
            return inner["value"].encode()
        case "__slice__":
            return slice(*(_read(inner[key]) for key in ("start", "stop", "step")))
        case "__ellipsis__":
            return ...
        case "__part__":
            return edits.part_at(inner["path"])
        case "__lambda__":
            raise ValueError("The config holds Python bytecode, which keraslite never runs.")
        case "DTypePolicy" | "FloatDTypePolicy" | "Policy":
            return inner["name"]
        case "SeedGenerator":
            return SeedGenerator(inner["seed"])
        case "function":
            return _find(inner, inner, config, family or family_of_function(inner))
    return _instance(config, family)


def family_of_function(name: Any) -> str | None:
    """The first family that has a function of this name. So `relu` is never the layer `ReLU`."""
    found = (f for f in registry.FAMILIES if inspect.isfunction(registry.builtins_of(f).get(name)))
    return next(found, None) if isinstance(name, str) else None


def _instance(config: dict[str, Any], family: str | None) -> Any:
    with session() as current:
        if config.get(SHARED) in current.shared:
            return current.shared[config[SHARED]]
        name, inner = config["class_name"], config["config"]
        cls = _find(name, config.get("registered_name") or name, config, family)
        if not inspect.isclass(cls):
            # Names are looked up loosely, and a user's class `Normalize` is not `ops.normalize`.
            if family is None and registry.family_of(cls) == "ops":
                raise registry.unknown_name(name, None)
            return cls
        if hasattr(cls, "set_vocabulary") and isinstance(inner.get("vocabulary"), str):
            raise ValueError(
                f"Layer {inner.get('name')!r} gives its vocabulary as the path "
                f"{inner['vocabulary']!r}, and a saved model may not read other files. Give the "
                "layer a list of tokens, and save the model again."
            )
        obj = cls.from_config(inner or {}) if hasattr(cls, "from_config") else cls(**_read(inner))
        releases.stamp(obj, config.get(releases.KEY))
        if (releases.stamp_of(obj) or "").startswith("3.") and inner.get("trainable") is False:
            _keep_thawed(obj, current)
        current.last += edits.replay(obj, config.get(edits.KEY, []), _read)
        # A user's own way of building may make what a call needs, so it cannot wait.
        if registry.family_of(getattr(cls, "build_from_config", None)) is None:
            _build(obj, config)
        if SHARED in config:
            current.shared[config[SHARED]] = obj
        current.made.append((obj, config))
        return obj


def _keep_thawed(frozen: Any, current: Session) -> None:
    """In Keras 3, the layers within a frozen one train if their own configs say so."""
    within = set(map(id, frozen._flatten_layers(include_self=False)))
    for layer, config in current.made if within else ():
        if id(layer) in within and config["config"].get("trainable") is True:
            layer._keras_thawed_at = next_serial()


def _find(name: Any, registered_name: Any, config: dict[str, Any], family: str | None) -> Any:
    """A user's object never stands for a built-in one of the same name, nor the reverse."""
    if not isinstance(name, str) or not isinstance(registered_name, str):
        raise ValueError(f"A class or function must be given by name; received {name!r:.80}.")
    if registered_name in _ON_DEMAND:
        importlib.import_module(_ON_DEMAND[registered_name])
    custom = registry.get_registered_object(registered_name)
    custom = custom or registry.get_registered_object(name.rpartition(">")[2])
    module = str(config.get("module", "builtins"))
    package, _, within = module.partition(".")
    if package not in (*KERAS_PACKAGES, "builtins"):
        if custom is None:
            raise ValueError(
                f"The config names {registered_name!r}, which is not part of keraslite. Import "
                "the module that registers it with `saving.register_keras_serializable()`, or "
                f"pass `custom_objects={{{registered_name!r}: ...}}`."
            )
        return custom
    within = within.removeprefix("src.") + "."
    family = next((f for f in registry.FAMILIES if within.startswith(f"{f}.")), family)
    builtin = registry.find_builtin(name, family)
    found = (custom or builtin) if package == "builtins" else (builtin or custom)
    if found is None:
        raise registry.unknown_name(name, family)
    return found
