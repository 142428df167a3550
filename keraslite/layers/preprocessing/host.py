"""The base of layers that compute in Python, and the reading of their strings and integers."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from keraslite import backend as K
from keraslite.backend.recording import replaceable
from keraslite.backend.tensor import HasValue, Tensor, TracingError
from keraslite.backend.trials import current_trial
from keraslite.layers.layer import Layer
from keraslite.symbolic import KerasTensor, abstract_tensor, symbolic_leaves


class HostLayer(Layer):
    """Takes raw values as NumPy arrays. A model runs it on each batch before the compiled step."""

    _keras_converts_inputs = False
    _keras_runs_on_host = True
    output_mode: str

    @property
    def _keras_output_dtype(self) -> str:
        if self.output_mode == "int":
            return "int64"
        return self.dtype if "float" in self.dtype else K.floatx()

    def _keras_symbolic_outputs(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        (inputs,) = symbolic_leaves((args, kwargs))
        return KerasTensor(self.compute_output_shape(inputs.shape), self._keras_output_dtype)

    @replaceable
    def _keras_run(self, inputs: Any, **kwargs: Any) -> Any:
        # A subclassed model around this layer is built on shapes alone when it is loaded.
        if (trial := current_trial.get()) and isinstance(inputs, Tensor) and not inputs.is_known:
            shape = self.compute_output_shape(inputs.shape)
            sizes = tuple(trial.unknown() if size is None else size for size in shape)
            return abstract_tensor(sizes, self._keras_output_dtype)
        return super()._keras_run(self._keras_host_inputs(inputs), **kwargs)

    def _keras_host_inputs(self, inputs: Any) -> Any:
        if isinstance(inputs, HasValue) and not inputs.value.is_known:
            raise TracingError(
                f"Layer {self.name!r} ({type(self).__name__}) computes in Python, so it cannot "
                "run inside a compiled step. Put it at the start of a Sequential or functional "
                "model, apply it to the data beforehand, or use compile(run_eagerly=True)."
            )
        return host_array(inputs)


def host_array(values: Any) -> NDArray[Any]:
    # NumPy would pad every string to the longest, and turn a NaN among strings into "nan".
    return np.asarray(values, object if isinstance(values, list | tuple | str | bytes) else None)


def refuse_element(array: NDArray[Any], position: int, wanted: str) -> ValueError:
    value = array.reshape(-1)[position : position + 1].tolist()[0]
    index = [int(i) for i in np.unravel_index(position, array.shape)]
    remedy = ""
    if isinstance(value, list | tuple | np.ndarray):
        remedy = " Rows must all have one length: pad them first."
    elif str(value) in ("nan", "None", "<NA>"):
        remedy = " Fill in missing values first, as with pandas's `fillna`."
    return ValueError(f"Expected {wanted}, but the input at {index} is {value!r:.80}.{remedy}")


def strings_of(array: NDArray[Any], encoding: str) -> list[str]:
    """The elements in one flat list, with bytes decoded."""
    items: list[Any] = array.ravel().tolist()
    if set(map(type, items)) - {str}:
        for position, item in enumerate(items):
            if not isinstance(item, str | bytes):
                raise refuse_element(array, position, "strings")
            items[position] = item.decode(encoding) if isinstance(item, bytes) else str(item)
    return items


def integers_of(array: NDArray[Any]) -> list[int]:
    """The elements in one flat list. Floats must be whole, and small enough to be exact."""
    items: list[Any] = array.ravel().tolist()
    if array.dtype.kind == "i":
        return items
    exact = 2 ** (np.finfo(array.dtype if array.dtype.kind == "f" else float).nmant + 1)
    for position, item in enumerate(items):
        if isinstance(item, float | np.floating) and item.is_integer():
            if abs(item) > exact:
                wanted = "integers in an integer dtype (such a large float has lost digits)"
                raise refuse_element(array, position, wanted)
        elif not (isinstance(item, int | np.integer) and -(2**63) <= item < 2**63):
            raise refuse_element(array, position, "64-bit integers")
    return list(map(int, items))
