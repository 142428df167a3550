"""Where a functional model starts.

Common arguments:
    shape: The shape of one sample, without the batch axis. None is a size that may vary.
    batch_size: The size of the batch axis, if it is fixed.
    dtype: The dtype that data are cast to, or "string". By default, floatx.
    sparse, ragged, tensor, input_tensor: Not supported.
    batch_shape: The whole shape, in place of `shape` and `batch_size`.
    name: The name by which a dict of data feeds this input.
    optional: Whether the model may be given None for this input or, in a dict, nothing. The layers
        that take it then receive None.
"""

from typing import Any

from keraslite import arguments
from keraslite.backend import dtypes
from keraslite.hints import Symbolic
from keraslite.layers.layer import Layer
from keraslite.symbolic import KerasTensor, Node


class InputLayer(Layer):
    """The source of a symbolic input. `Input` makes one and returns its output.

    Args:
        dtype: The dtype that the data is cast to, or "string". By default, floatx.
    """

    def __init__(
        self,
        shape: Any = None,
        batch_size: int | None = None,
        dtype: Any = None,
        sparse: bool | None = None,
        ragged: bool | None = None,
        batch_shape: Any = None,
        input_tensor: Any = None,
        optional: bool = False,
        name: str | None = None,
        **kwargs: Any,
    ) -> None:
        arguments.refuse("Input", sparse=sparse, ragged=ragged, tensor=input_tensor)
        shape = kwargs.pop("input_shape", shape)
        batch_shape = kwargs.pop("batch_input_shape", batch_shape)
        super().__init__(name=name, **kwargs)
        if (shape is None) == (batch_shape is None) or (shape is None and batch_size is not None):
            raise ValueError(
                "Give an Input either `shape`, perhaps with `batch_size`, or `batch_shape`."
            )
        given = shape if batch_shape is None else batch_shape
        if not isinstance(given, list | tuple):
            raise ValueError(
                f"An Input's shape must be a tuple such as ({given},); received {given!r}."
            )
        sizes = (batch_size, *shape) if batch_shape is None else batch_shape
        self.batch_shape = tuple(
            n if n is None else arguments.integer("shape", n, 0) for n in sizes
        )
        self._keras_input_dtype = dtypes.standardize_dtype(dtype)
        self.optional, self.built = bool(optional), True
        Node(self, (), {}, KerasTensor(self.batch_shape, self._keras_input_dtype, name=self.name))

    @property
    def dtype(self) -> str:
        return self._keras_input_dtype

    def get_config(self) -> dict[str, Any]:
        return {
            "batch_shape": self.batch_shape,
            "dtype": self.dtype,
            "sparse": False,
            "ragged": False,
            "name": self.name,
            "optional": self.optional,
        }


def Input(
    shape: Any = None,
    batch_size: int | None = None,
    dtype: Any = None,
    sparse: bool | None = None,
    ragged: bool | None = None,
    batch_shape: Any = None,
    name: str | None = None,
    tensor: Any = None,
    optional: bool = False,
) -> Symbolic:
    """A symbolic tensor that stands for a model's input. `shape` leaves out the batch axis.

    >>> Input((28, 28)).shape
    (None, 28, 28)
    """
    return InputLayer(
        shape, batch_size, dtype, sparse, ragged, batch_shape, tensor, optional, name
    ).output
