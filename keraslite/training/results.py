"""The types of what `evaluate` and `predict` return, which depend on the model's outputs.

A plain union would have a checker refuse `loss, accuracy = model.evaluate(x, y)`. So each type
names its usual form, for editors to complete, and `Any` admits the others.
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, TypeAlias

from numpy.typing import NDArray

# An array, or a list or a dict of arrays for a model with several outputs.
Predictions: TypeAlias = NDArray[Any] | Any

if TYPE_CHECKING:

    class LossOrList(float):
        """A float, or a list of floats if there are metrics too."""

        def __len__(self) -> int: ...
        def __iter__(self) -> Iterator[float]: ...
        def __getitem__(self, index: int | slice) -> Any: ...

    Scores: TypeAlias = LossOrList | Any
else:
    Scores = float | list[float]
