"""Configs from constructor arguments, and objects from configs."""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any, Self

import numpy as np

from keraslite.backend import tree
from keraslite.backend.tensor import HasValue
from keraslite.backend.watching import Watched
from keraslite.serialization import registry

_NAMED = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)


@functools.cache
def _parameters(constructor: Callable[..., None]) -> tuple[str, ...]:
    parameters = list(inspect.signature(constructor).parameters.values())[1:]
    return tuple(parameter.name for parameter in parameters if parameter.kind in _NAMED)


class Configurable(Watched):
    """Gives `get_config` and `from_config` to any class, from its constructor's arguments.

    A built-in class keeps each named argument in an attribute of that name, and its config has
    their present values. A user's class gets the arguments that it was constructed with.
    """

    # Attributes that belong in the config although the constructor takes them as **kwargs.
    _config_extras: tuple[str, ...] = ()
    # Constructor arguments that the config leaves out, because Keras would refuse them.
    _config_omits: tuple[str, ...] = ()
    _unwatched = frozenset({"_arguments"})
    _arguments: tuple[tuple[Any, ...], dict[str, Any]]

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        instance = super().__new__(cls)
        instance._arguments = (args, kwargs)
        return instance

    def get_config(self) -> dict[str, Any]:
        """The arguments that make an equal object, without its weights."""
        lineage: list[Any] = list(type(self).__mro__)
        own = [cls for cls in lineage if cls.__module__.startswith("keraslite.")]
        users = [cls for cls in lineage[: lineage.index(own[0])] if "__init__" in vars(cls)]
        config = {name: getattr(self, name) for name in self._config_extras}
        if users and type(self).get_config.__module__.startswith("keraslite."):
            config = self._given_arguments(users[0].__init__, config)
        else:
            names = [
                name for name in _parameters(own[0].__init__) if name not in self._config_omits
            ]
            config |= {name: getattr(self, name) for name in names}
        return {name: _config_value(value) for name, value in config.items()}

    def _given_arguments(
        self, constructor: Callable[..., None], extras: dict[str, Any]
    ) -> dict[str, Any]:
        (args, kwargs), names = self._arguments, _parameters(constructor)
        if len(args) > len(names):
            raise NotImplementedError(
                f"{type(self).__name__} takes *args, so it needs a get_config."
            )
        takes_any = inspect.getfullargspec(constructor).varkw is not None
        accepted = {name: value for name, value in extras.items() if takes_any or name in names}
        return {**dict(zip(names, args, strict=False)), **kwargs, **accepted}

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> Self:
        """The inverse of `get_config`."""
        return cls(**{name: deserialize_keras_object(value) for name, value in config.items()})


def _config_value(value: Any) -> Any:
    def convert(leaf: Any) -> Any:
        if inspect.isfunction(leaf) and registry.family_of(leaf):
            return leaf.__name__
        return serialize_keras_object(leaf)

    return tree.map_structure(convert, value)


def serialize_keras_object(obj: Any) -> Any:
    """`obj` as plain data that `json.dumps` accepts and `deserialize_keras_object` inverts."""
    if isinstance(obj, np.generic):
        return obj.item()
    if obj is None or isinstance(obj, bool | int | float | str):
        return obj
    if isinstance(obj, tuple):
        return {"class_name": "__tuple__", "config": {"value": serialize_keras_object(list(obj))}}
    if isinstance(obj, list):
        return [serialize_keras_object(item) for item in obj]
    if isinstance(obj, dict):
        return {key: serialize_keras_object(item) for key, item in obj.items()}
    if isinstance(obj, np.ndarray | HasValue):
        array = np.asarray(obj)
        return {
            "class_name": "__numpy__",
            "config": {"value": array.tolist(), "dtype": array.dtype.name},
        }
    if inspect.isfunction(obj):
        name = registry.registered_name(obj)
        return {
            "module": "builtins",
            "class_name": "function",
            "config": name,
            "registered_name": "function",
        }
    if not hasattr(obj, "get_config"):
        raise TypeError(f"Cannot put {obj!r} in a config: it has no get_config method.")
    family = registry.family_of(type(obj))
    return {
        "module": f"keras.{family}" if family else None,
        "class_name": type(obj).__name__,
        "config": {name: serialize_keras_object(value) for name, value in obj.get_config().items()},
        "registered_name": None if family else registry.registered_name(type(obj)),
    }


def deserialize_keras_object(
    config: Any, custom_objects: Mapping[str, Any] | None = None, family: str | None = None
) -> Any:
    """The object that a config describes. Names are looked up; nothing is ever imported."""
    with registry.custom_object_scope(custom_objects):
        if isinstance(config, list | tuple):
            return type(config)(deserialize_keras_object(item) for item in config)
        if not isinstance(config, dict):
            return config
        if not {"class_name", "config"} <= config.keys():
            return {key: deserialize_keras_object(item) for key, item in config.items()}
        name, inner = config["class_name"], config["config"]
        if name == "__tuple__":
            return tuple(deserialize_keras_object(inner["value"]))
        if name in ("__numpy__", "__tensor__"):
            return np.array(inner["value"], inner["dtype"])
        if name == "DTypePolicy":
            return inner["name"]
        if name == "function":
            return _find_anywhere(inner, family)
        stated = str(config.get("module")).removeprefix("keras.")
        found = registry.find_custom(config.get("registered_name") or name)
        found = found or _find_anywhere(name, stated if stated in registry.FAMILIES else family)
        return found.from_config(inner)


def _find_anywhere(name: str, family: str | None) -> Any:
    holders = (other for other in registry.FAMILIES if name in registry.builtins_of(other))
    return registry.find(name, family or next(holders, "layers"))


def resolve(identifier: Any, family: str, custom_objects: Mapping[str, Any] | None = None) -> Any:
    """What a family's `get` does: turn a name, config, class or object into the object."""
    with registry.custom_object_scope(custom_objects):
        found = identifier
        if isinstance(identifier, str):
            found = registry.find(identifier, family)
        elif isinstance(identifier, dict):
            found = deserialize_keras_object({"config": {}, **identifier}, family=family)
    found = found() if inspect.isclass(found) else found
    if not (found is None or callable(found) or isinstance(found, Configurable)):
        raise ValueError(f"Cannot read {identifier!r} as one of keraslite.{family}.")
    return found


def lookup_functions(
    family: str,
) -> tuple[Callable[..., Any], Callable[..., Any], Callable[..., Any]]:
    """The `get`, `serialize` and `deserialize` of a family's module."""

    def get(identifier: Any) -> Any:
        """The object for a name, a config or a class; an object itself is passed through."""
        return resolve(identifier, family)

    def serialize(obj: Any) -> Any:
        """The name of a built-in function, otherwise the object's config."""
        return _config_value(obj)

    def deserialize(config: Any, custom_objects: Mapping[str, Any] | None = None) -> Any:
        """The inverse of `serialize`."""
        return resolve(config, family, custom_objects)

    return get, serialize, deserialize
