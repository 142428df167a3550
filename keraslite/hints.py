"""Types for results whose form depends on the model, such as what a layer or `predict` returns.

`Any` would leave editors nothing to complete, and a union would have a checker refuse
`loss, accuracy = model.evaluate(x, y)`. So each type derives from its usual form, which editors
complete, and admits the attributes of the other forms. The union with `Any` then lets a variable
that began as such a result take any other value.
"""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, TypeAlias

if TYPE_CHECKING:
    import numpy as np

    from keraslite.backend.tensor import Tensor
    from keraslite.data.dataset import Dataset
    from keraslite.layers.layer import Layer
    from keraslite.models.model import Model
    from keraslite.symbolic import KerasTensor

    class Open:
        def __getattr__(self, name: str) -> Any: ...

    class TensorOrNest(Tensor, KerasTensor, Open):  # type: ignore[misc]
        """A tensor, which is symbolic if the input was, or a list or a dict of tensors."""

    class ArrayOrNest(np.ndarray[Any, Any], Open):
        """An array or, for a model with several outputs, a list or a dict of arrays."""

        def __getitem__(self, index: Any) -> Any: ...

    class LossOrList(float, Open):
        """A float, or a list of floats if there are metrics too, or a dict if asked for."""

        def __len__(self) -> int: ...
        def __iter__(self) -> Iterator[Any]: ...
        def __getitem__(self, index: Any) -> Any: ...

    # A class that derives from `Any` passes for every type. That suits these, but would have
    # `1 - tensor` taken for an integer.
    class SomeLayer(Layer, Any):  # type: ignore[misc]
        """A layer of any class, with that class's attributes."""

    class SomeModel(Model, Any):  # type: ignore[misc]
        """A model of any class, with that class's attributes."""

    class DatasetOrPair(Dataset, Any):  # type: ignore[misc]
        """A dataset with `class_names` and `file_paths`, or a list of two."""

    Tensors: TypeAlias = TensorOrNest | Any
    Symbolic: TypeAlias = TensorOrNest | Any
    Predictions: TypeAlias = ArrayOrNest | Any
    Scores: TypeAlias = LossOrList | Any
    AnyLayer: TypeAlias = SomeLayer | Any
    AnyModel: TypeAlias = SomeModel | Any
    Datasets: TypeAlias = DatasetOrPair | Any
else:
    # `help()` shows these names, and the classes need not be imported for it.
    Tensors, Symbolic, Predictions = "Tensor", "KerasTensor", "numpy.ndarray"
    AnyLayer, AnyModel, Datasets = "Layer", "Model", "Dataset"
    Scores = float | list[float]


def any_signature(method: Callable[..., Any]) -> Callable[..., Any]:
    """Tell type checkers that an override of `method` may choose its own parameters."""
    return method
