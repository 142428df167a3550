"""The shapes and dtypes of elements."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from keraslite.backend import dtypes
from keraslite.data import elements
from keraslite.data.values import Element


class TensorSpec:
    """The shape and dtype of one array in the elements of a dataset.

    Args:
        shape: The sizes, with None for one that varies. None allows any shape.
        dtype: A dtype or its name, or "string". Those of TensorFlow serve too.
        name: A label, which changes nothing.
    """

    def __init__(
        self, shape: Iterable[int | None] | None, dtype: Any = "float32", name: str | None = None
    ) -> None:
        is_any = shape is None or getattr(shape, "rank", 0) is None
        sizes = (shape,) if isinstance(shape, int) else shape
        self.shape: Any = None if is_any else tuple(sizes)  # type: ignore[arg-type]
        self.dtype, self.name = _dtype_name(dtype), name

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TensorSpec) and repr(self) == repr(other)

    def __hash__(self) -> int:
        return hash(repr(self))

    def __repr__(self) -> str:
        return f"TensorSpec(shape={self.shape}, dtype={self.dtype!r})"


def _dtype_name(dtype: Any) -> str:
    name = getattr(dtype, "name", dtype)
    is_text = isinstance(dtype, np.dtype) and dtype.kind in "OSUT"
    return "string" if is_text or name in ("string", str, bytes) else dtypes.as_dtype(name).name


def spec_of(leaf: Any) -> TensorSpec:
    return TensorSpec(getattr(leaf, "shape", ()), getattr(leaf, "dtype", "string"))


def with_rows(specs: Element, rows: int | None) -> Element:
    """The specs of a batch of such elements."""
    return elements.map_leaves(
        lambda x: TensorSpec(x.shape if x.shape is None else (rows, *x.shape), x.dtype), specs
    )


def without_rows(specs: Element) -> Element:
    return elements.map_leaves(lambda x: TensorSpec(x.shape and x.shape[1:], x.dtype), specs)


def declared(signature: Any, types: Any, shapes: Any) -> Element:
    """The specs that the arguments of `from_generator` give, or None if they give none."""
    given = types if signature is None else signature
    if isinstance(given, dict):
        return {k: _declared_part(signature, types, shapes, k) for k in given}
    if isinstance(given, list | tuple):
        parts = [_declared_part(signature, types, shapes, k) for k in range(len(given))]
        return elements.rebuilt(given, parts)
    if signature is not None:
        return TensorSpec(signature.shape, signature.dtype)
    return None if types is None else TensorSpec(shapes, types)


def _declared_part(signature: Any, types: Any, shapes: Any, key: Any) -> Element:
    return declared(*(None if x is None else x[key] for x in (signature, types, shapes)))


def conformed(value: Any, specs: Element) -> Element:
    """What a generator gave, as an element with the nesting and dtypes of `specs`."""
    if isinstance(specs, TensorSpec):
        is_text = specs.dtype == "string"
        dtype = np.dtype(object) if is_text else dtypes.as_dtype(specs.dtype)
        array = np.array(value, dtype) if is_text else dtypes.to_array(value, dtype)
        shape = array.shape if specs.shape is None else specs.shape
        pairs = zip(shape, array.shape, strict=False)
        if len(shape) != array.ndim or any(wanted not in (None, size) for wanted, size in pairs):
            raise ValueError(f"The generator gave the shape {array.shape}, but declares {specs}.")
        return array[()]
    if isinstance(specs, dict):
        if isinstance(value, dict) and value.keys() == specs.keys():
            return {key: conformed(value[key], spec) for key, spec in specs.items()}
    elif isinstance(value, list | tuple) and len(value) == len(specs):
        return elements.rebuilt(specs, list(map(conformed, value, specs)))
    raise ValueError(f"The generator gave {value!r:.80}, which is not nested like {specs}.")
