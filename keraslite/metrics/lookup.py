"""Metrics from names and configs."""

import inspect
from typing import Any

from keraslite.backend.naming import snake_case
from keraslite.serialization import lookup_functions, registry

_find, serialize, deserialize = lookup_functions("metrics")


def get(identifier: Any) -> Any:
    """The metric for a name, a config or a class. "mse" gives the class, not the function.

    Args:
        identifier: A name such as "auc", a config, a class, a metric or a function.
    """
    found = _find(identifier)
    if isinstance(identifier, str) and inspect.isfunction(found) and registry.family_of(found):
        for name, member in registry.builtins_of("metrics").items():
            if inspect.isclass(member) and snake_case(name) == found.__name__:
                return member()
    return found
