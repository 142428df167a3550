"""keraslite's public modules: loading them when first used, and explaining a name they lack."""

import importlib
import sys
from types import ModuleType
from typing import Any

_NAMES = """activations applications backend callbacks config constraints datasets distribution
    initializers layers losses metrics mixed_precision models ops ops.image optimizers
    optimizers.schedules pretrained random regularizers saving utils"""
MODULES = ("keraslite", *(f"keraslite.{name}" for name in _NAMES.split()))
# The classes that `keraslite` itself offers, and the modules that they are taken from.
_SHORTCUTS = {
    **dict.fromkeys(("Input", "InputSpec", "Layer"), "layers"),
    **dict.fromkeys(("Model", "Sequential"), "models"),
    "Loss": "losses",
    "Metric": "metrics",
    "Optimizer": "optimizers",
    "Regularizer": "regularizers",
}


class PublicModule(ModuleType):
    """The class of each module in `MODULES`."""

    def __getattr__(self, name: str) -> Any:
        if f"{self.__name__}.{name}" in MODULES:
            return importlib.import_module(f"{self.__name__}.{name}")
        if self.__name__ == "keraslite" and name in _SHORTCUTS:
            setattr(self, name, getattr(getattr(self, _SHORTCUTS[name]), name))
            return vars(self)[name]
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
            adopt_loaded()

    def __dir__(self) -> list[str]:
        parts = (module.rpartition(".") for module in MODULES)
        inner = [name for parent, _, name in parts if parent == self.__name__]
        return sorted({*vars(self), *inner, *(_SHORTCUTS if self.__name__ == "keraslite" else ())})


def adopt_loaded() -> None:
    for name in MODULES:
        if type(module := sys.modules.get(name)) is ModuleType:
            module.__class__ = PublicModule
