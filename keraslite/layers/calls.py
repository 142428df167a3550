"""What surrounds a layer's `call`: its arguments, masks, added losses and errors."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from keraslite.backend import tree
from keraslite.backend.contract import DType, is_float
from keraslite.backend.passes import Pass as Pass
from keraslite.backend.passes import current_layer as current_layer
from keraslite.backend.passes import current_pass as current_pass
from keraslite.backend.tensor import HasValue, Tensor, as_tensor, is_array


class Signature(NamedTuple):
    """The parameters of a method, without `self`."""

    names: tuple[str, ...]
    defaults: dict[str, Any]

    def bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        return dict(zip(self.names, args, strict=False)) | kwargs

    def replace(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], name: str, value: Any
    ) -> tuple[Any, ...]:
        """Set one argument: in `kwargs`, in place, unless it came by position. Returns `args`."""
        position = self.names.index(name)
        if position < len(args):
            return (*args[:position], value, *args[position + 1 :])
        kwargs[name] = value
        return args


def signature_of(method: Callable[..., Any]) -> Signature:
    return _signature(getattr(method, "__func__", method), inspect.ismethod(method))


@functools.lru_cache(maxsize=1024)
def _signature(function: Callable[..., Any], skip_self: bool) -> Signature:
    parameters = list(inspect.signature(function).parameters.values())[skip_self:]
    named = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    return Signature(
        tuple(p.name for p in named), {p.name: p.default for p in named if p.default is not p.empty}
    )


def as_input(value: Any) -> Any:
    """A layer's first argument, with plain lists of numbers and data frames read as one array."""
    if isinstance(value, list | tuple) and value:
        if all(isinstance(leaf, int | float) for leaf in tree.flatten(value)):
            array = np.asarray(value)  # Integers are widened later, like those of any array.
            return array if array.dtype.kind in "iu" else as_tensor(value)
    elif hasattr(value, "to_numpy"):
        return np.asarray(value)
    return value


def convert(value: Any, dtype: DType | None) -> Any:
    """An array as a Tensor, with floats in `dtype` if one is given. Anything else is left alone."""
    if not is_array(value) or isinstance(value, np.generic):
        return value
    if isinstance(value, np.ndarray) and is_float(value.dtype):
        return as_tensor(value, dtype)
    tensor = as_tensor(value)
    if dtype is None or tensor.dtype == dtype or not is_float(tensor.dtype):
        return tensor
    result = cast(tensor, dtype)
    result.logits = tensor.logits
    return result


def cast(value: Any, dtype: DType) -> Tensor:
    """An array as a Tensor of `dtype`, with the mask that it carries."""
    return as_tensor(value, dtype).with_mask(getattr(value, "_keras_mask", None))


def masks_of(value: Any) -> Any:
    """The masks that the tensors in `value` carry, nested alike; None if there is none."""
    if isinstance(value, Tensor):
        return value._keras_mask
    leaves, structure = tree.split(value)
    masks = [leaf._keras_mask if isinstance(leaf, Tensor) else None for leaf in leaves]
    return tree.join(structure, masks) if any(mask is not None for mask in masks) else None


def attach_masks(outputs: Any, masks: Any, keep_own: bool) -> Any:
    """Fresh wrappers of `outputs` with `masks`. With `keep_own`, a mask already there stays."""
    leaves, structure = tree.split(outputs)
    supply = iter(tree.flatten(masks))
    for position, leaf in enumerate(leaves):
        mask = next(supply, None)
        if isinstance(leaf, HasValue):
            tensor = leaf.value
            if keep_own and tensor._keras_mask is not None:
                mask = tensor._keras_mask
            leaves[position] = tensor.with_mask(None if mask is None else as_tensor(mask, "bool"))
    return tree.join(structure, leaves)


def shapes_of(value: Any) -> Any:
    """The shapes of the tensors in `value`, nested alike."""
    return tree.map_structure(lambda x: tuple(x.shape) if hasattr(x, "shape") else None, value)


def is_shape(value: Any) -> bool:
    return isinstance(value, list | tuple) and all(
        x is None or isinstance(x, int | np.integer) for x in value
    )


def map_shapes(fn: Callable[[tuple[Any, ...]], Any], shapes: Any) -> Any:
    """Like `map_structure`, where a leaf is a whole shape."""
    if isinstance(shapes, dict):
        return {key: map_shapes(fn, item) for key, item in shapes.items()}
    if is_shape(shapes):
        return fn(tuple(shapes))
    return None if shapes is None else type(shapes)(map_shapes(fn, item) for item in shapes)


def name_layer_in(error: Exception, layer: Any, call: Any) -> None:
    """Add the layer and its input shapes to the error's message, keeping its type."""
    tensors = [
        leaf for leaf in tree.flatten(call) if hasattr(leaf, "shape") and hasattr(leaf, "dtype")
    ]
    inputs = ", ".join(f"{x.dtype} {tuple(x.shape)}" for x in tensors) or "no tensor"
    line = f"  in layer {layer.name!r} ({type(layer).__name__}), called on {inputs}"
    if len(error.args) == 1 and error.args[0] == str(error):
        error.args = (f"{error}\n{line}",)
    else:
        error.add_note(line)
