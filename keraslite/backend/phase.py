"""The learning phase: whether layers behave as in training or as in inference.

Common arguments:
    value: 1 for training or 0 for inference.
    training: A Python boolean or a boolean tensor. By default, `learning_phase()`.
"""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

import numpy as np

from keraslite.backend.control_flow import branch
from keraslite.backend.operators import Operators
from keraslite.backend.selection import active
from keraslite.backend.tensor import HasValue

# None until somebody sets it, which leaves each layer the default of its own `call`.
current_phase: ContextVar[Any] = ContextVar("phase", default=None)
# True during Monte Carlo prediction: dropout is on, but other layers behave as in inference.
sampling: ContextVar[bool] = ContextVar("sampling", default=False)
# While a sample is drawn, the number that tells each ensemble which of its members answers.
member_turn: ContextVar[int | None] = ContextVar("member_turn", default=None)


def _checked(value: Any) -> bool:
    if not isinstance(value, int | np.integer | np.bool_) or value not in (0, 1):
        raise ValueError(f"The learning phase is 0 (inference) or 1 (training), not {value!r}.")
    return bool(value)


def learning_phase() -> Any:
    """1 in training, otherwise 0; or the tensor that a layer was given as `training`."""
    phase = current_phase.get()
    return phase if isinstance(phase, HasValue) else int(bool(phase))


def set_learning_phase(value: int) -> None:
    """Set the phase, in this thread, of calls that are given no `training` argument."""
    current_phase.set(_checked(value))


@contextlib.contextmanager
def learning_phase_scope(value: int) -> Iterator[None]:
    """`set_learning_phase` for the length of a `with` block."""
    token = current_phase.set(_checked(value))
    try:
        yield
    finally:
        current_phase.reset(token)


def in_train_phase(x: Any, alt: Any, training: Any = None) -> Any:
    """`x` in training, otherwise `alt`. Either may be a callable; only the chosen one takes effect.

    Args:
        x: The result in training, or a function of no arguments that gives it.
        alt: The result in inference, likewise.

    >>> in_train_phase("noisy", lambda: "clean")
    'clean'
    """
    condition = learning_phase() if training is None else training
    result = branch(active().in_train_phase, condition, x, alt)
    if training is None and isinstance(result, Operators) and not isinstance(result, HasValue):
        raise TypeError(
            "On symbolic tensors the phase would be fixed now, while the model is being built. "
            "Choose by the phase inside a layer's `call`, or in a Lambda layer."
        )
    return result


def in_test_phase(x: Any, alt: Any, training: Any = None) -> Any:
    """`x` in inference, otherwise `alt`.

    Args:
        x: The result in inference, or a function of no arguments that gives it.
        alt: The result in training, likewise.
    """
    return in_train_phase(alt, x, training)
