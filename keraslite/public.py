"""keraslite's public modules: loading them when first used, and explaining a name they lack."""

import importlib
import sys
from collections.abc import Iterator
from types import FunctionType, ModuleType
from typing import Any

from keraslite import docstrings

_NAMES = """activations applications backend callbacks config constraints data datasets distribution
    initializers layers losses metrics mixed_precision models ops ops.image ops.linalg optimizers
    optimizers.schedules preprocessing preprocessing.image preprocessing.sequence pretrained random
    regularizers saving tree utils wrappers"""
MODULES = ("keraslite", *(f"keraslite.{name}" for name in _NAMES.split()))
_LOADERS = "california_housing cifar10 cifar100 digits fashion_mnist imdb mnist reuters"
# These are public too, and load with their package.
INNER_MODULES = (
    "keraslite.applications.imagenet_utils",
    "keraslite.data.experimental",
    *(f"keraslite.datasets.{name}" for name in _LOADERS.split()),
)
# The names that a module takes from another when they are first used, and those other modules.
_SHORTCUTS = {
    "keraslite": {
        **dict.fromkeys(("Input", "InputSpec", "Layer", "remat"), "layers"),
        **dict.fromkeys(("Model", "Sequential"), "models"),
        "DTypePolicy": "mixed_precision",
        "Initializer": "initializers",
        "Loss": "losses",
        "Metric": "metrics",
        "Optimizer": "optimizers",
        "Regularizer": "regularizers",
    },
    "keraslite.mixed_precision": {"LossScaleOptimizer": "optimizers"},
}


class PublicModule(ModuleType):
    """The class of each module in `MODULES`."""

    def __getattr__(self, name: str) -> Any:
        if f"{self.__name__}.{name}" in MODULES:
            return importlib.import_module(f"{self.__name__}.{name}")
        if home := _SHORTCUTS.get(self.__name__, {}).get(name):
            setattr(self, name, getattr(importlib.import_module(f"keraslite.{home}"), name))
            return vars(self)[name]
        if name == "__all__":  # Without it, `help` leaves out what is defined in other files.
            return [x for x in dir(self) if _is_offered(self, x)]
        if name.startswith("_"):
            raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}")
        # Python's traceback adds the closest name, given `name` and `obj`.
        raise AttributeError(
            f"{self.__name__} has no {name!r}. If Keras has it, it is among the names that "
            "keraslite does not provide.",
            name=name,
            obj=self,
        )

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        # Importing a module sets it on its parent, however and whenever it is imported.
        if isinstance(value, ModuleType):
            adopt_loaded(value.__name__)

    def __reduce__(self) -> tuple[Any, ...]:
        # joblib sends a script's function to its workers along with the modules that it uses.
        return importlib.import_module, (self.__name__,)

    def __dir__(self) -> list[str]:
        parts = (module.rpartition(".") for module in MODULES)
        inner = [name for parent, _, name in parts if parent == self.__name__]
        unloaded = [*_SHORTCUTS.get(self.__name__, ()), *vars(self).get("__lazy__", ())]
        return sorted({*vars(self), *inner, *unloaded})


def _is_offered(module: ModuleType, name: str) -> bool:
    """Whether `name` is public, and neither a file of the package nor imported for its own use."""
    item = vars(module).get(name)
    if isinstance(item, ModuleType):  # Each file of `applications` is public, as in Keras.
        return item.__name__ in (*MODULES, *INNER_MODULES) or module.__name__.endswith(
            "applications"
        )
    home = getattr(item, "__module__", "keraslite") if callable(item) else "keraslite"
    return not name.startswith("_") and name != "TYPE_CHECKING" and home.startswith("keraslite")


def get_initializer(name: str) -> Any:
    return importlib.import_module("keraslite.initializers").get(name)


def exports(module: ModuleType) -> Iterator[tuple[str, docstrings.Documented]]:
    """The public classes and functions of a public module, by name."""
    members = dict(vars(module))
    for name in members.get("__all__", members):
        item = members.get(name)
        if name.startswith("_") or not isinstance(item, type | FunctionType):
            continue
        # A plain module that has no `__all__` does not offer what it only imports.
        gathers = "__all__" in members or "__path__" in members
        if item.__module__.startswith("keraslite" if gathers else module.__name__):
            yield name, item


def adopt_loaded(finished: str) -> None:
    """Adopt the public modules that are loaded. `finished` has just run to its last line."""
    for name in MODULES:
        if type(module := sys.modules.get(name)) is ModuleType:
            module.__class__ = PublicModule
    for name in (*MODULES, *INNER_MODULES):
        if f"{name}.".startswith(f"{finished}.") and name in sys.modules:
            for _, item in exports(sys.modules[name]):
                docstrings.complete(item)
