"""Matching what a model is called on to the Inputs that it declared."""

import warnings
from typing import Any

import numpy as np

from keraslite import columns
from keraslite.backend import checks, dtypes, tree
from keraslite.backend.contract import is_float
from keraslite.backend.contract.sizes import fits, identical
from keraslite.backend.tensor import HasValue, Tensor, as_tensor, is_array
from keraslite.layers.precision import widened
from keraslite.symbolic import KerasTensor


def match(declared: Any, given: Any) -> list[Any]:
    """One value for each Input in `declared`. A dict may stand for a list, by the Inputs' names."""
    if hasattr(given, "shape") and isinstance(declared, KerasTensor):
        return [given]
    if given is None and _is_optional(declared):
        return [None] * len(tree.flatten(declared))
    if columns.is_frame(given):
        first, *others = tree.flatten(declared)
        if others or hasattr(first, "_keras_reader"):  # Each Input takes the column of its name.
            names = declared if isinstance(declared, dict) else _by_name(declared)
            given = columns.select(given, names) or given
    if isinstance(given, dict):
        slots = declared if isinstance(declared, dict) else _by_name(declared)
        if missing := [key for key in slots if key not in given and not _is_optional(slots[key])]:
            raise ValueError(
                f"The model's inputs {missing} are missing: it takes {list(slots)}, and received "
                f"{list(given)}."
            )
        if unused := [key for key in given if key not in slots]:
            warnings.warn(f"The model has no inputs {unused}, so they are not used.", stacklevel=2)
        keys = sorted(slots) if slots is declared else slots
        return [value for key in keys for value in match(slots[key], given.get(key))]
    items = list(given) if isinstance(given, list | tuple) else [given]
    if len(inputs := tree.flatten(declared)) == 1:
        if is_data(given):
            return [given]
        expected = inputs
    elif isinstance(declared, dict):
        if list(declared) != sorted(declared):
            raise ValueError(f"The model takes a dict with the keys {list(declared)}.")
        expected = list(declared.values())
    else:
        expected = declared
    if len(items) != len(expected):
        raise ValueError(
            f"The model expects {len(expected)} input(s), {[x.name for x in inputs]}, but "
            f"received {len(items)}."
        )
    return [value for pair in zip(expected, items, strict=True) for value in match(*pair)]


def _is_optional(declared: Any) -> bool:
    """Whether None may stand for each of these Inputs."""
    return all(
        symbol.history and getattr(symbol.history.node.operation, "optional", False)
        for symbol in tree.flatten(declared)
    )


def _by_name(declared: Any) -> dict[str, KerasTensor]:
    return {symbol.name: symbol for symbol in tree.flatten(declared)}


def is_data(value: Any) -> bool:
    """Whether `value` is one array, perhaps written as lists, and not several inputs."""
    while isinstance(value, list | tuple) and value:
        value = value[0]
        if value is None or (hasattr(value, "shape") and not isinstance(value, np.generic)):
            return False
    return not isinstance(value, dict)


def as_arrays(value: Any) -> Any:
    """The input of a model that declared none, with lists and frames read as arrays."""
    if isinstance(value, HasValue | KerasTensor | np.ndarray):
        return value
    if isinstance(value, dict):
        return {key: as_arrays(item) for key, item in value.items()}
    if not is_data(value):
        return list(map(as_arrays, value))
    is_text = isinstance(next(iter(tree.flatten(value)), None), str | bytes)
    return np.asarray(value, object if is_text else None)


def as_undeclared(value: Any, first_layer: Any) -> Any:
    """The input of a Sequential model with no Input, whose integers stay exact and cannot wrap."""
    if readers := columns.readers_of([first_layer]):
        return columns.read(value, readers)
    x = as_arrays(value)
    if first_layer is None or first_layer._keras_runs_on_host:
        return x
    if tree.is_nested(x):
        return tree.map_structure(lambda leaf: widened(leaf, int32=True), x)
    return widened(x, booleans=True, int32=True)


def input_dtype_for(x: Any) -> str:
    """The dtype of an Input for data like `x`: its own, but floatx for any floats."""
    if x.dtype == "string" if isinstance(x, KerasTensor) else x.dtype.kind in "OSTU":
        return "string"
    return dtypes.standardize_dtype(None if is_float(dtypes.as_dtype(x.dtype)) else x.dtype)


def conform(value: Any, symbol: KerasTensor, check_sizes: bool = True) -> Any:
    """`value` in the dtype and rank of the Input `symbol`, or an error if it does not fit."""
    if (read := getattr(symbol, "_keras_reader", None)) is not None:
        value = read(value)  # An input of a FeatureSpace, which takes missing values.
    if value is None:
        if _is_optional(symbol):
            return None
        raise ValueError(
            f"Input {symbol.name!r} received None. If it may be absent, declare it with "
            "`optional=True`."
        )
    if isinstance(value, KerasTensor):
        shape = _fitting_shape(value.shape, symbol, check_sizes)
        result = KerasTensor(shape, symbol.dtype)
        result.mask_shape = value.mask_shape
        if len(shape) == len(value.shape):
            result.axis_names = value.axis_names
        return result
    if symbol.dtype == "string":
        x = _as_text(value, symbol)
    else:
        x = _as_numbers(value, symbol)
        # A narrow Input says what the data hold. Arithmetic on them must still not wrap.
        x = widened(x) if x.dtype.kind in "iu" else x
    shape = _fitting_shape(x.shape, symbol, check_sizes)
    if len(shape) == len(x.shape):
        return x
    return x.reshape(shape).with_mask(x._keras_mask) if isinstance(x, Tensor) else x.reshape(shape)


def with_mask(value: Any, mask: Any) -> Any:
    if mask is None or not is_array(value):
        return value
    return as_tensor(value).with_mask(as_tensor(mask, "bool"))


def _fitting_shape(given: tuple[Any, ...], symbol: KerasTensor, check_sizes: bool) -> Any:
    shape, rank = given, len(symbol.shape)
    if len(shape) == rank + 1 and shape[-1] == 1:
        shape = shape[:-1]
    elif len(shape) == rank - 1 and symbol.shape[-1] == 1:
        shape = (*shape, 1)
    if len(shape) != rank or (check_sizes and sizes_differ(shape, symbol)):
        raise ValueError(shape_mismatch(given, symbol))
    return shape


def sizes_differ(shape: tuple[Any, ...], symbol: KerasTensor) -> bool:
    """Whether a known size, other than the batch's, differs from the Input's."""
    if identical(shape[1:], symbol.shape[1:]):
        return False
    pairs = zip(shape[1:], symbol.shape[1:], strict=True)
    return any(a is not None and b is not None and not fits(a, b) for a, b in pairs)


def shape_mismatch(shape: tuple[Any, ...], symbol: KerasTensor) -> str:
    is_sample = len(shape) == symbol.ndim - 1 and not sizes_differ((None, *shape), symbol)
    hint = " One sample needs a batch axis too: x[None]." if is_sample else ""
    return f"Input {symbol.name!r} expects shape {symbol.shape}, but received {shape}.{hint}"


def _as_text(value: Any, symbol: KerasTensor) -> Any:
    if isinstance(value, Tensor) and value.dtype == object:
        return value  # The strings of a model that is being exported.
    # As objects, since NumPy would pad every string to the longest.
    array = np.asarray(value) if hasattr(value, "shape") else np.array(value, object)
    if array.dtype.kind not in "OSTU" and array.size:
        raise TypeError(f"Input {symbol.name!r} takes strings, but received {array.dtype} values.")
    return array


def _as_numbers(value: Any, symbol: KerasTensor) -> Tensor:
    wanted = dtypes.as_dtype(symbol.dtype)
    if isinstance(value, HasValue):
        x = value.value
    else:
        array = np.asarray(value)
        if not (array.dtype.kind in "biu" or is_float(array.dtype)):
            raise TypeError(
                f"Input {symbol.name!r} takes {wanted} numbers, but received {array.dtype} values. "
                "For text, declare Input(..., dtype='string')."
            )
        # In its own dtype for now, so that the check below sees what the caller gave.
        x = as_tensor(array, wanted if _is_safe(array.dtype, wanted) else array.dtype)
    if x.dtype == wanted:
        return x
    result = as_tensor(x, wanted).with_mask(x._keras_mask)
    if not _is_safe(x.dtype, wanted):
        _require_unchanged(x, result, symbol.name)
    return result


def _is_safe(given: Any, wanted: Any) -> bool:
    """Whether a cast can at worst round a float to a shorter float."""
    if is_float(given) or not is_float(wanted):
        return is_float(wanted) or bool(np.can_cast(given, wanted))
    return bool(given.kind == "b" or given.itemsize < wanted.itemsize > 2)


def _require_unchanged(x: Tensor, cast: Tensor, name: str) -> None:
    same = (as_tensor(cast, x.dtype) == x) & ((cast < 0) == (x < 0))
    whole, real = (cast, x) if is_float(x.dtype) else (x, cast)
    if is_float(real.dtype) and whole.dtype.kind != "b":
        # A float just past the largest integer may be cast to that integer, and back.
        same &= real < float(np.iinfo(whole.dtype).max + 1)

    def explain() -> Exception:
        bad = x.host()[~same.host()][0]
        return ValueError(
            f"Input {name!r} is {cast.dtype}, which cannot hold the value {bad} of the {x.dtype} "
            f"data. Declare Input(..., dtype={x.dtype.name!r}), or round the data yourself with "
            f".astype({cast.dtype.name!r})."
        )

    checks.require(same, explain)
