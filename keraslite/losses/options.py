"""The options of the built-in losses and metrics, which are checked whenever they are set."""

import math
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, TypeAlias

import numpy as np

from keraslite import arguments
from keraslite.backend import tree
from keraslite.backend.frames import outside_frames
from keraslite.backend.user_code import built_in_arguments
from keraslite.backend.variables import Variable
from keraslite.serialization import Configurable

# Takes an option's name and the value given for it, and returns the value to keep.
Check: TypeAlias = Callable[[str, Any], Any]

DEFAULT_REDUCTION = "sum_over_batch_size"


def constant(name: str, value: Any) -> Any:
    """Refuse a Variable for an option that is read once, when a step is compiled."""
    if any(isinstance(leaf, Variable) for leaf in tree.flatten(value)):
        raise ValueError(
            f"`{name}` cannot be a Variable, whose later values would be ignored; received "
            f"{value!r}. Give a plain value."
        )
    return value


def real(low: float = -math.inf, high: float = math.inf) -> Check:
    """A number in this range, or a scalar Variable that holds one and is read at each step."""

    def check(name: str, value: Any) -> float | Variable:
        if isinstance(value, Variable) and not value.shape:
            with outside_frames():
                arguments.number(name, value.item(), low, high)
            return value
        return arguments.number(name, value, low, high)

    return check


def choice(*options: str | None) -> Check:
    return lambda name, value: arguments.one_of(name, constant(name, value), options)


def optional(check: Check) -> Check:
    return lambda name, value: None if value is None else check(name, value)


def _flag(name: str, value: Any) -> bool:
    if constant(name, value) not in (True, False, None):
        raise ValueError(f"`{name}` must be True or False; received {value!r}.")
    return bool(value)


def _delta(name: str, value: Any) -> Any:
    if not isinstance(value, Variable) and not arguments.number(name, value) > 0:
        raise ValueError(f"`{name}` must be above 0; received {value!r}.")
    return real(0)(name, value)


_FLAGS = (
    "from_logits",
    "apply_class_balancing",
    "from_sorted_ids",
    "sparse_y_true",
    "sparse_y_pred",
)
CHECKS: Mapping[str, Check] = {
    **dict.fromkeys(_FLAGS, _flag),
    **dict.fromkeys(("axis", "class_id", "ignore_class", "target_class_ids"), constant),
    "reduction": choice(DEFAULT_REDUCTION, "mean", "mean_with_sample_weight", "sum", "none", None),
    "label_smoothing": real(0, 1),
    "delta": _delta,
    "threshold": real(),
    "k": arguments.integer,
    "top_k": optional(arguments.integer),
}


class CheckedOptions(Configurable):
    """An option that is set later is checked as in the constructor, and then takes effect."""

    _keras_checks: ClassVar[Mapping[str, Check]] = CHECKS
    # The options that decide the shape of the state, and so can be set only once.
    _keras_fixed: ClassVar[tuple[str, ...]] = ()

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self._keras_checks and name in built_in_arguments(type(self)):
            value = self._keras_checks[name](name, value)
        is_reset = name in self._keras_fixed and name in vars(self)
        if is_reset and not np.array_equal(constant(name, value), vars(self)[name]):
            raise ValueError(
                f"`{name}` shapes the state of {type(self).__name__}, so it cannot become "
                f"{value!r}. Make a new metric, and compile with that."
            )
        super().__setattr__(name, value)

    def get_config(self) -> dict[str, Any]:
        """The options, with the present value of each that is a Variable."""
        config = super().get_config()
        held = {name: vars(self).get(name) for name in config}
        return config | {name: x.tolist() for name, x in held.items() if isinstance(x, Variable)}
