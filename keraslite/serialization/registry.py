"""Finding classes and functions by the names that configs give.

Common arguments:
    custom_objects: Your own classes and functions, by the names that configs give them.
"""

import contextlib
import functools
import importlib
import inspect
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from typing import Any, TypeVar

from keraslite.backend.naming import snake_case

T = TypeVar("T")

# The only modules that a name is ever looked up in. More specific ones come first.
_CORE = (
    "optimizers.schedules",
    "optimizers",
    "layers",
    "models",
    "initializers",
    "regularizers",
    "constraints",
    "activations",
    "losses",
    "metrics",
    "ops",
)
# Each application has its own `preprocess_input`, so a config must say which module it means.
_APPLICATIONS = """convnext densenet efficientnet efficientnet_v2 imagenet_utils inception_v3
    mobilenet mobilenet_v2 mobilenet_v3 resnet resnet50 resnet_v2 vgg16 vgg19 xception"""
FAMILIES = (
    *_CORE,
    "pretrained",
    "utils.feature_space",
    *(f"applications.{name}" for name in _APPLICATIONS.split()),
)
# The functions of the other families are tools, such as `plot_model`, that no file may name.
_WITH_FUNCTIONS = ("activations", "losses", "metrics", "ops")
# What early releases of Keras 3 wrote.
_FORMER_NAMES = {"OrthogonalInitializer": "Orthogonal", "IdentityInitializer": "Identity"}

_registered: dict[str, Any] = {}
_scoped: ContextVar[Mapping[str, Any] | None] = ContextVar("custom_objects", default=None)


def register_keras_serializable(
    package: str = "Custom", name: str | None = None
) -> Callable[[T], T]:
    """A decorator that lets saved models name this class or function as `package>name`.

    Args:
        package: A prefix that keeps your names apart from those of other libraries.
        name: The name after the prefix. By default, that of the class or function.
    """
    if not isinstance(package, str):
        raise TypeError("Call the decorator: write @register_keras_serializable().")

    def register(item: Any) -> Any:
        _registered[f"{package}>{name or item.__name__}"] = item
        return item

    return register


@contextlib.contextmanager
def custom_object_scope(custom_objects: Mapping[str, Any] | None) -> Iterator[None]:
    """Make these classes and functions known by these names within a `with` block."""
    outer = _scoped.get()
    token = _scoped.set({**(outer or {}), **custom_objects} if custom_objects else outer)
    try:
        yield
    finally:
        _scoped.reset(token)


def get_custom_objects() -> dict[str, Any]:
    """The live table of registered names. Adding to it registers."""
    return _registered


def known_name(item: Any) -> str | None:
    """The name that `item` is registered by, or has in a `custom_object_scope`."""
    entries = (*_registered.items(), *(_scoped.get() or {}).items())
    return next((name for name, other in entries if other is item), None)


def get_registered_name(obj: Any) -> str:
    """The name that configs give to a class or function.

    Args:
        obj: A class or a function. One that is not registered goes by its `__name__`.
    """
    return known_name(obj) or str(obj.__name__)


def get_registered_object(
    name: str,
    custom_objects: Mapping[str, Any] | None = None,
    module_objects: Mapping[str, Any] | None = None,
) -> Any:
    """The user's class or function of this name, else that in `module_objects`, else None.

    Args:
        name: The name in a config, such as "Custom>Scale".
        module_objects: More objects by name, which are tried last.
    """
    tables = (custom_objects or {}, _scoped.get() or {}, _registered, module_objects or {})
    return next((table[name] for table in tables if name in table), None)


def family_of(item: Any) -> str | None:
    """The public module of a built-in class or function; None for a user's."""
    return _family_of_module(str(getattr(item, "__module__", "")))


@functools.cache
def _family_of_module(module: str) -> str | None:
    return next((name for name in FAMILIES if f"{module}.".startswith(f"keraslite.{name}.")), None)


def builtins_of(family: str) -> dict[str, Any]:
    """What a family's module exports, under every spelling that is accepted."""
    module = importlib.import_module(f"keraslite.{family}")
    return _spellings(family, len(vars(module)))


@functools.cache
def _spellings(family: str, _size: int) -> dict[str, Any]:
    """A family's exports by every accepted name. `_size` renews it while the module loads."""
    exports = {
        name: member
        for name, member in vars(importlib.import_module(f"keraslite.{family}")).items()
        if _may_be_named(member, family) and family_of(member) and not name.startswith("_")
    }
    loose = {spell(name): exports[name] for spell in (str.lower, snake_case) for name in exports}
    former = {old: exports[new] for old, new in _FORMER_NAMES.items() if new in exports}
    return loose | former | exports


def _may_be_named(member: object, family: str) -> bool:
    if inspect.isfunction(member):
        return family in _WITH_FUNCTIONS or member.__name__ == "preprocess_input"
    # Of the applications' classes, only ConvNeXt's layers are ever saved.
    return inspect.isclass(member) and (family in _CORE or hasattr(member, "from_config"))


def find_builtin(name: str, family: str | None) -> Any:
    """A member of `family`, or of any if that is None. `glorot_uniform` finds `GlorotUniform`."""
    if name == "LayerScale":  # The `.h5` format gives no module for this layer of ConvNeXt.
        family = family or "applications.convnext"
    for spelling in (name, name.strip().lower()):
        for candidate in (family,) if family else _CORE:
            if spelling in (members := builtins_of(candidate)):
                return members[spelling]
    return None


def unknown_name(name: str, family: str | None) -> ValueError:
    """The error for a name that is neither built in nor registered."""
    import difflib

    close = difflib.get_close_matches(name, builtins_of(family) if family else (), n=1)
    hint = f"Did you mean {close[0]!r}? " if close else ""
    return ValueError(
        f"{f'keraslite.{family}' if family else 'keraslite'} has no {name!r}. {hint}If it is your "
        "own, pass it in `custom_objects` or decorate it with "
        "`saving.register_keras_serializable()`."
    )
