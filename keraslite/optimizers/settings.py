"""Checks on optimizers' settings. They apply in the constructor and to each later assignment."""

import math
import sys
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from keraslite import arguments
from keraslite.backend.contract import is_float
from keraslite.backend.tensor import Tensor, as_tensor, is_array
from keraslite.backend.variables import Variable

# Given a setting's name and value, returns the value to keep or raises.
Check: TypeAlias = Callable[[str, Any], Any]


def constant(name: str, value: Any) -> Any:
    """A scalar array as a Python value. A Variable is refused, since steps would not follow it."""
    if isinstance(value, Variable):
        raise ValueError(
            f"`{name}` cannot be a Variable; only `learning_rate` can. Give a number, and assign "
            f"`optimizer.{name}` to change it."
        )
    return value.item() if isinstance(value, Tensor | np.ndarray) and not value.shape else value


def flag(name: str, value: Any) -> bool:
    if value not in (True, False, None):
        raise ValueError(f"`{name}` must be True or False; received {value!r}.")
    return bool(value)


def fraction(name: str, value: Any) -> float:
    return arguments.number(name, value, 0, 1)


def beta(name: str, value: Any) -> float:
    if fraction(name, value) == 1:
        raise ValueError(f"`{name}` must be below 1, or the mean would never leave zero.")
    return float(value)


def non_negative(name: str, value: Any) -> float:
    return arguments.number(name, value, 0, sys.float_info.max)


def positive(name: str, value: Any) -> float:
    if non_negative(name, value) == 0:
        raise ValueError(f"`{name}` must be above 0; received {value!r}.")
    return float(value)


def optional(check: Callable[..., Any], *limits: int) -> Check:
    return lambda name, value: None if value is None else check(name, value, *limits)


def rate(value: Any) -> float:
    """A learning rate, given as a number or a scalar array."""
    number = as_tensor(value, "float64").item() if is_array(value) else value
    if not math.isfinite(checked := arguments.number("learning_rate", number, 0)):
        raise ValueError("`learning_rate` must be finite.")
    return checked


def rate_variable(variable: Variable) -> Variable:
    """A user's Variable that serves as the learning rate."""
    if variable.shape or not is_float(variable.read().dtype):
        raise ValueError(f"`learning_rate` must be one float; received {variable!r}.")
    rate(variable.numpy())
    return variable
