"""A checkpoint's tensors, and putting them into layers. They have PyTorch's names and layouts."""

import contextlib
import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from keraslite import layers
from keraslite.backend import dtypes
from keraslite.backend.contract.memory import aligned_empty
from keraslite.backend.tensor import Tensor
from keraslite.backend.variables import Variable, commit
from keraslite.pretrained.extras import library
from keraslite.pretrained.repository import Repository
from keraslite.symbolic import KerasTensor

WHOLE, INDEX = "model.safetensors", "model.safetensors.index.json"
_FLOATS = ("F16", "BF16", "F32", "F64")
# Early BERT checkpoints kept TensorFlow's names for the weights of a normalization.
_FORMER_NAMES = {"gamma": "weight", "beta": "bias"}
# Counters and ranges that PyTorch saves beside the weights.
_BUFFERS = ("num_batches_tracked", "position_ids", "token_type_ids")


class Tensors(contextlib.ExitStack):
    """The safetensors files of one network. Each tensor is read when a layer needs it.

    A checkpoint with a head has the names of its base under `prefix`, which is dropped here.
    The files are fetched on first use, so that a config can be refused before any download.
    """

    def __init__(self, repository: Repository, filled: set[Variable], prefix: str = "") -> None:
        super().__init__()
        self._repository, self._filled, self._prefix = repository, filled, prefix
        self._safetensors = library("safetensors")
        self._used: set[str] = set()

    @functools.cached_property
    def _entries(self) -> dict[str, tuple[str, Any, str]]:
        """For each tensor: the name of its file, the open file, and its own name there."""
        entries: dict[str, tuple[str, Any, str]] = {}
        for file in self._file_names():
            path = self._repository.require(file)
            with self._reading(file):
                # A memory map would count as a second copy of the weights.
                opened = self._safetensors.safe_open(path, "numpy", backend="pread")
                handle = self.enter_context(opened)
            for stored in handle.keys():  # noqa: SIM118
                module, dot, last = stored.removeprefix(self._prefix).rpartition(".")
                name = module + dot + _FORMER_NAMES.get(last, last)
                if name in entries:
                    raise ValueError(f"It has the tensor {stored!r} twice.")
                entries[name] = (file, handle, stored)
        return entries

    def _file_names(self) -> list[str]:
        if self._repository.find(WHOLE):
            return [WHOLE]
        if self._repository.find(INDEX):
            return sorted(set(self._repository.json(INDEX)["weight_map"].values()))
        raise self._repository.absence(
            WHOLE,
            "Only safetensors are read, since a pickle such as pytorch_model.bin can run code. "
            "Save the model again in that format.",
        )

    @contextlib.contextmanager
    def _reading(self, file: str) -> Iterator[None]:
        try:
            yield
        except self._safetensors.SafetensorError as error:
            label, path = self._repository.label(file), self._repository.require(file)
            raise ValueError(f"Its {label} is damaged ({error}). Replace {path}.") from error

    def __contains__(self, name: str) -> bool:
        return name in self._entries

    def _read(self, name: str, shape: Sequence[int]) -> NDArray[Any]:
        if name not in self._entries:
            raise ValueError(f"It lacks the tensor {name!r}, which its config calls for.")
        file, handle, stored = self._entries[name]
        self._used.add(name)
        with self._reading(file):
            header = handle.get_slice(stored)
            if tuple(header.get_shape()) != tuple(shape):
                raise ValueError(
                    f"Its tensor {stored!r} has shape {tuple(header.get_shape())}, but its config "
                    f"calls for {tuple(shape)}."
                )
            if header.get_dtype() not in _FLOATS:
                raise ValueError(
                    f"Its tensor {stored!r} is {header.get_dtype()}, and only {_FLOATS} are read. "
                    "Use a checkpoint that is not quantized."
                )
            if header.get_dtype() == "BF16":
                library("ml_dtypes")  # It teaches NumPy this dtype.
            array: NDArray[Any] = handle.get_tensor(stored)
        return array

    def fill(
        self,
        weight: Variable,
        name: str,
        shape: Sequence[int] | None = None,
        axes: Sequence[int] | None = None,
    ) -> None:
        """Give `weight` the tensor `name`, which is stored in `shape`, transposed by `axes`."""
        array, dtype = self._read(name, shape or weight.shape), dtypes.as_dtype(weight.dtype)
        if axes or array.dtype != dtype:
            source = array.transpose(axes) if axes else array
            array = aligned_empty(source.shape, dtype)
            np.copyto(array, source, "unsafe")
        # `assign` would copy the array, which nothing else holds.
        commit({weight: Tensor(array.reshape(weight.shape))})
        self._filled.add(weight)

    def fill_linear(self, layer: Any, module: str, input_axes: int = 1) -> None:
        """Fill a Dense or an EinsumDense, the first `input_axes` of whose kernel are summed."""
        shape = layer.kernel.shape
        inputs, outputs = math.prod(shape[:input_axes]), math.prod(shape[input_axes:])
        self.fill(layer.kernel, f"{module}.weight", (outputs, inputs), (1, 0))
        if layer.bias is not None:
            self.fill(layer.bias, f"{module}.bias", (outputs,))

    def apply(self, layer: layers.Layer, module: str, x: KerasTensor | Tensor) -> KerasTensor:
        """`layer(x)`, after which the layer has the weights of this module of the checkpoint."""
        output: KerasTensor = layer(x)
        if isinstance(layer, layers.Dense):
            self.fill_linear(layer, module)
            return output
        for weight in layer.weights:
            name = f"{module}.{_PYTORCH_NAMES[weight.name]}"
            if weight.name == "kernel":
                height, width, inputs, outputs = weight.shape
                self.fill(weight, name, (outputs, inputs, height, width), (2, 3, 1, 0))
            else:
                self.fill(weight, name)
        return output

    def check_all_used(self, spare: tuple[str, ...] = ()) -> None:
        """Refuse tensors that no layer took, unless their names start with one of `spare`."""
        extra = [
            stored
            for name, (_, _, stored) in self._entries.items()
            if not (name in self._used or name.endswith(_BUFFERS) or name.startswith(spare))
        ]
        if extra:
            more = f" and {len(extra) - 8} more" if len(extra) > 8 else ""
            raise ValueError(
                f"It has extra tensors, for which its config has no place: {extra[:8]}{more}."
            )


_PYTORCH_NAMES = _FORMER_NAMES | {
    "kernel": "weight",
    "embeddings": "weight",
    "bias": "bias",
    "moving_mean": "running_mean",
    "moving_variance": "running_var",
}
