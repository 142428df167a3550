"""Importing the libraries of the `pretrained` extra."""

import importlib
from types import ModuleType

from keraslite.backend.imports import keeping_random_states


def library(name: str) -> ModuleType:
    """The module `name`, or an error that says how to install it."""
    try:
        with keeping_random_states():
            return importlib.import_module(name)
    except ImportError as error:
        raise ImportError(
            f"Pretrained models need {name.partition('.')[0]}: pip install 'keraslite[pretrained]'."
        ) from error
