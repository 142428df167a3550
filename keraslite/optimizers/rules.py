"""What the built-in update rules share."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from keraslite.backend.tensor import Tensor
from keraslite.backend.variables import Variable
from keraslite.optimizers.optimizer import Optimizer


def with_shared_arguments(constructor: Callable[..., None]) -> Callable[..., None]:
    """Spell out, in place of a constructor's **kwargs, the arguments of `Optimizer`."""
    own = dict(inspect.signature(constructor).parameters)
    del own["kwargs"]
    shared = inspect.signature(Optimizer.__init__).parameters
    signature = inspect.Signature(
        [*own.values(), *(x for x in shared.values() if x.name not in own)]
    )

    @functools.wraps(constructor)
    def construct(*args: Any, **kwargs: Any) -> None:
        given = signature.bind(*args, **kwargs).arguments
        unknown = given.pop("kwargs", {})
        constructor(**given, **unknown)

    construct.__signature__ = signature  # type: ignore[attr-defined]
    return construct


def decay(slot: Variable, value: Tensor, momentum: float) -> Tensor:
    """Move a running mean towards `value`, and return it."""
    mean = slot.read()
    return slot.assign(mean + (value - mean) * (1 - momentum))
