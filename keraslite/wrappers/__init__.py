"""Models as scikit-learn estimators. These need the `sklearn` extra."""

import importlib.util
from typing import TYPE_CHECKING

from keraslite.backend import imports

if TYPE_CHECKING or importlib.util.find_spec("sklearn"):
    with imports.keeping_random_states():
        from keraslite.wrappers.classifier import SKLearnClassifier as SKLearnClassifier
        from keraslite.wrappers.estimators import (
            SKLearnRegressor as SKLearnRegressor,
            SKLearnTransformer as SKLearnTransformer,
        )
else:
    # The module itself must load, since `help(keraslite)` and editors walk all modules.
    def __getattr__(name: str) -> object:
        if name.startswith("SKLearn"):
            raise ImportError(f"{name} needs scikit-learn: pip install 'keraslite[sklearn]'.")
        raise AttributeError(name)
