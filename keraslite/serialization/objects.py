"""Configs from constructor arguments, and the `get` of each family of objects."""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Self, TypeVar

from keraslite.backend import tree
from keraslite.backend.bytecode import instructions
from keraslite.backend.interruptions import isolated
from keraslite.backend.probes import MISSING, same
from keraslite.backend.user_code import is_built_in, methods
from keraslite.backend.watching import CONTAINERS, Watched
from keraslite.serialization import changes, edits, mistaken, reading, records, registry, releases
from keraslite.serialization.reading import deserialize_keras_object
from keraslite.serialization.writing import config_with_layers, recording, serialize_keras_object

T = TypeVar("T")

_NAMED = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)
_LOOKED_UP = ("activation", "initializer", "regularizer", "constraint")
_MAKERS = ("__init__", "build")
_ATTACHABLE = (Watched, *CONTAINERS)


@functools.cache
def _parameters(constructor: Callable[..., None]) -> tuple[str, ...]:
    parameters = list(inspect.signature(constructor).parameters.values())[1:]
    return tuple(parameter.name for parameter in parameters if parameter.kind in _NAMED)


class Configurable(Watched):
    """Gives `get_config` and `from_config` to any class, from its constructor's arguments.

    A built-in class keeps each named argument in an attribute of that name, and its config has
    their present values. A user's class gets the arguments that it was constructed with. Where it
    keeps one in an attribute of the same name, setting that later changes the config too.
    """

    # Attributes that belong in the config although the constructor takes them as **kwargs.
    _keras_config_extras: tuple[str, ...] = ()
    # Constructor arguments that the config leaves out, because Keras would refuse them.
    _keras_config_omits: tuple[str, ...] = ()
    _keras_unwatched = changes.RECORDS | {"_keras_arguments"}
    _keras_arguments: tuple[tuple[Any, ...], dict[str, Any]]
    _keras_is_built_in: ClassVar[bool] = True

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        cls._keras_is_built_in = is_built_in(cls)
        if not cls._keras_is_built_in and hasattr(cls, "_keras_sublayers"):
            changes.watch_class(cls)

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        instance = super().__new__(cls)
        vars(instance)["_keras_arguments"] = (args, kwargs)
        return instance

    def __setattr__(self, name: str, value: Any) -> None:
        old = self.__dict__.get(name, MISSING)
        if self._keras_is_built_in:
            if name in mistaken.NAMES:
                mistaken.refuse(self, name)
            # Its constructor sets each attribute once, so most assignments end here.
            may_be_edit = name[0] != "_" and (old is not MISSING or hasattr(type(self), name))
            may_be_edit |= isinstance(value, _ATTACHABLE) and not name.startswith("_keras_")
        else:
            may_be_edit = not name.startswith("_keras_")
            if old is not MISSING:
                _update_argument(self, name, value)
        super().__setattr__(name, value)
        if may_be_edit:
            changes.note_assignment(self, name, old)

    def get_config(self) -> dict[str, Any]:
        """The arguments that make an equal object, without its weights."""
        lineage: list[Any] = list(type(self).__mro__)
        own = [cls for cls in lineage if cls.__module__.startswith("keraslite.")]
        users = [cls for cls in lineage[: lineage.index(own[0])] if "__init__" in vars(cls)]
        config = {name: getattr(self, name) for name in self._keras_config_extras}
        if users and type(self).get_config.__module__.startswith("keraslite."):
            config = self._keras_given_arguments(users[0].__init__, config)
        else:
            names = [
                name
                for name in _parameters(own[0].__init__)
                if name not in self._keras_config_omits
            ]
            config |= {name: getattr(self, name) for name in names}
            config |= {name: _abbreviated(config[name]) for name in names if "activation" in name}
        serialized: dict[str, Any] = serialize_keras_object(config)
        return serialized

    def _keras_given_arguments(
        self, constructor: Callable[..., None], extras: dict[str, Any]
    ) -> dict[str, Any]:
        (args, kwargs), names = self._keras_arguments, _parameters(constructor)
        if len(args) > len(names):
            raise NotImplementedError(
                f"{type(self).__name__} takes *args, so it needs a get_config."
            )
        takes_any = inspect.getfullargspec(inspect.unwrap(constructor)).varkw is not None
        accepted = {name: value for name, value in extras.items() if takes_any or name in names}
        return {**dict(zip(names, args, strict=False)), **kwargs, **accepted}

    @classmethod
    @isolated
    def from_config(cls, config: Mapping[str, Any]) -> Self:
        """The inverse of `get_config`.

        Args:
            config: The dict that `get_config` gave.
        """
        with reading.session():
            arguments = {
                name: deserialize_keras_object(value)
                for name, value in config.items()
                if name != releases.KEY
            }
            return releases.stamp(cls(**arguments), config.get(releases.KEY))


def _update_argument(obj: Configurable, name: str, value: Any) -> None:
    """Make `value` the recorded argument `name`, if the attribute stands for that argument."""
    (args, kwargs), constructor = obj._keras_arguments, type(obj).__init__
    names = _parameters(constructor)
    if name not in names and name not in kwargs:
        return
    if changes.is_layer(obj) and records.classes_in(value):
        return  # Only an edit can hold these.
    given = dict(zip(names, args, strict=False)) | kwargs
    argument = (
        given[name] if name in given else inspect.signature(constructor).parameters[name].default
    )
    is_kept = _stands_for(vars(obj)[name], argument, name) and not _is_changing_itself(obj)
    if is_kept and not _is_handed_on(obj, name):
        obj._keras_arguments = (args, kwargs | {name: value})


def _is_handed_on(obj: Any, name: str) -> bool:
    """Whether a sublayer may have been made from the argument, and so would change with it."""
    if not (changes.is_layer(obj) and obj._keras_sublayers()):
        return False
    if changes.is_layer(vars(obj)[name]):
        return False
    constructors = [function for method, function in methods(type(obj)) if method in _MAKERS]
    steps = [step for function in constructors for step in instructions(function.__code__)]
    return sum(step.opname.startswith("LOAD") and step.argval == name for step in steps) > 1


def _stands_for(attribute: Any, argument: Any, name: str) -> bool:
    """Whether a constructor kept its argument as it came, at most copied or looked up by name."""
    if attribute is argument or name.endswith(_LOOKED_UP):
        return True
    if isinstance(attribute, int | float | str) and isinstance(argument, int | float | str):
        return attribute == argument
    if not (tree.is_nested(attribute) and tree.is_nested(argument)):
        return False
    kept, given = tree.flatten(attribute), tree.flatten(argument)
    return len(kept) == len(given) and all(map(same, kept, given))


def _is_changing_itself(obj: object) -> bool:
    """Whether a method that a loaded copy would run too is under way, and is making the edit."""
    return any(x is obj for x in changes.running("__init__", "build", "call"))


def _abbreviated(value: Any) -> Any:
    """The bare name of a built-in function, unless only `ops` could find it."""
    by_name = inspect.isfunction(value) and registry.family_of(value) not in (None, "ops")
    return value.__name__ if by_name else value


@isolated
def duplicate(obj: T, copies: dict[Any, Any] | None = None, /, **arguments: Any) -> T:
    """A new, unbuilt object from the config of `obj`, whose classes need not be registered.

    `copies` maps layers to their copies. An inner layer that is among them is not copied again,
    and the others are added.
    """
    original: Any = obj
    copies = {} if copies is None else copies
    with recording() as custom_objects:
        config, edited, inner = config_with_layers(original)
    with registry.custom_object_scope(custom_objects), reading.session(fresh=True) as session:
        session.shared.update({id(x): copies[x] for x in inner if x in copies})
        copy: T = original.from_config(config | arguments)
        edits.replay(copy, edited, deserialize_keras_object)
    copies.update({x: session.shared[id(x)] for x in inner if id(x) in session.shared})
    return releases.stamp(copy, releases.stamp_of(obj))


def resolve(identifier: Any, family: str, custom_objects: Mapping[str, Any] | None = None) -> Any:
    """What a family's `get` does: turn a name, config, class or object into the object."""
    found = identifier
    if isinstance(identifier, str):
        found = registry.get_registered_object(identifier, custom_objects)
        found = found or registry.find_builtin(identifier, family)
        if found is None:
            raise registry.unknown_name(identifier, family)
    elif isinstance(identifier, dict):
        config = {"config": {}, **identifier}
        found = deserialize_keras_object(config, custom_objects, family=family)
    found = found() if inspect.isclass(found) else found
    if not (found is None or callable(found) or isinstance(found, Configurable)):
        raise ValueError(f"Cannot read {identifier!r} as one of keraslite.{family}.")
    return found


def lookup_functions(
    family: str,
) -> tuple[Callable[..., Any], Callable[..., Any], Callable[..., Any]]:
    """The `get`, `serialize` and `deserialize` of a family's module.

    Args:
        family: The module's name, such as "losses".
    """

    def get(identifier: Any) -> Any:
        """The object for a name, a config or a class; an object itself is passed through.

        Args:
            identifier: The name of a built-in or registered object, a config, a class, or the
                object.
        """
        return resolve(identifier, family)

    def serialize(obj: Any) -> Any:
        """The name of a built-in function, otherwise the object's config.

        Args:
            obj: An object or a function of this module's kind.
        """
        return serialize_keras_object(_abbreviated(obj))

    def deserialize(config: Any, custom_objects: Mapping[str, Any] | None = None) -> Any:
        """The inverse of `serialize`.

        Args:
            config: The name or the dict that `serialize` gave.
            custom_objects: Your own classes and functions by name, unless they are registered.
        """
        return resolve(config, family, custom_objects)

    return get, serialize, deserialize
