"""Elements within a pipeline: tuples and dicts of plain arrays, NumPy scalars and strings.

Each element owns its arrays, so a later function may change them in place.
"""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from keraslite.backend import dtypes, tree
from keraslite.data.stage import Failure
from keraslite.data.values import Element

_INT32_LIMIT = 2**31


def map_leaves(function: Callable[[Any], Any], element: Element) -> Element:
    """`function` of each array. It runs for each element, so it is quicker than `tree`'s."""
    if type(element) is tuple:
        return tuple([map_leaves(function, item) for item in element])
    if isinstance(element, tuple):
        return rebuilt(element, [map_leaves(function, item) for item in element])
    if isinstance(element, dict):
        return {key: map_leaves(function, item) for key, item in element.items()}
    return None if element is None else function(element)


def rebuilt(template: tuple[Any, ...] | list[Any], items: list[Any]) -> tuple[Any, ...]:
    """The items as a tuple, which is named if `template` is."""
    kind: Any = type(template)
    return kind(*items) if hasattr(kind, "_fields") else tuple(items)


def leaves_of(element: Element) -> list[Any]:
    return [leaf for leaf in tree.flatten(element) if leaf is not None]


def owned(value: Any) -> Element:
    """What a user's function gave, as an element. It is copied, since buffers may be reused.

    A list of plain values is one array, and a list of arrays is a tuple.
    """
    if isinstance(value, np.ndarray):
        return np.array(value, subok=False, order="C") if value.ndim else np.asarray(value)[()]
    if value is None or isinstance(value, np.generic | str | bytes | Failure):
        return value
    if isinstance(value, dict):
        return {key: owned(item) for key, item in value.items()}
    if isinstance(value, tuple) or (isinstance(value, list) and _holds_arrays(value)):
        return rebuilt(value, [owned(item) for item in value])
    if hasattr(value, "_keras_stage"):  # The elements of `window` are datasets.
        return value
    return owned(to_array(value))


def _holds_arrays(items: list[Any]) -> bool:
    return any(getattr(x, "ndim", 0) or isinstance(x, dict) for x in items)


def to_array(value: Any) -> NDArray[Any]:
    """Any library's array, or Python's values, whose numbers take 32 bits as in TensorFlow."""
    if hasattr(value, "detach"):
        value = value.detach().cpu()
    first = value
    while isinstance(first, list | tuple) and first:
        first = first[0]
    try:
        # Fixed-width text would pad every string to the longest.
        array = np.asarray(value, object if isinstance(first, str | bytes) else None)
    except ValueError as error:
        raise ValueError(
            f"The rows of {value!r:.60} differ in length. Pad them with utils.pad_sequences, or "
            "use Dataset.from_generator and then `padded_batch`."
        ) from error
    if isinstance(first, np.generic) or not isinstance(first, int | float | list | range):
        return array
    if array.dtype.kind == "f":
        return array.astype(dtypes.as_dtype(None))
    is_narrow = array.dtype.kind == "i" and np.abs(array).max(initial=0) < _INT32_LIMIT
    return array.astype(np.int32) if is_narrow else array


def copied(element: Element) -> Element:
    return map_leaves(lambda x: x.copy() if isinstance(x, np.ndarray) else x, element)


def combined(join: Callable[..., Any], elements: Sequence[Element], *options: Any) -> Element:
    """`join` of the corresponding arrays of all `elements`, and of their part of each option.

    An option is nested like an element, or is one value for all its arrays.
    """
    first = elements[0]
    if not isinstance(first, tuple | dict):
        if any(isinstance(other, tuple | dict) for other in elements):
            raise _unlike(elements)
        return None if first is None else join(elements, *options)
    keys: Any = first.keys() if isinstance(first, dict) else range(len(first))
    try:
        if set(map(type, elements)) != {type(first)} or set(map(len, elements)) != {len(first)}:
            raise _unlike(elements)
        columns = [[element[key] for element in elements] for key in keys]
    except KeyError:
        raise _unlike(elements) from None
    parts = [
        combined(join, column, *(_part_of(option, key, first) for option in options))
        for key, column in zip(keys, columns, strict=True)
    ]
    return dict(zip(keys, parts, strict=True)) if isinstance(first, dict) else rebuilt(first, parts)


def _part_of(option: Any, key: Any, element: Element) -> Any:
    if not tree.is_nested(option):
        return option
    if isinstance(option, dict) != isinstance(element, dict) or len(option) != len(element):
        raise ValueError(f"{option!r} must be nested like the elements: {_outline(element)}.")
    return option[key]


def _outline(element: Element) -> Any:
    return map_leaves(lambda leaf: list(np.shape(leaf)), element)


def _unlike(elements: Sequence[Element]) -> ValueError:
    outlines = list(dict.fromkeys(str(_outline(element)) for element in elements))
    return ValueError(f"The elements of a batch must be nested alike, but have {outlines[:4]}.")


def stacked(items: Sequence[Any]) -> NDArray[Any]:
    texts = [issubclass(kind, str | bytes) for kind in set(map(type, items))]
    if any(texts):
        if not all(texts):
            raise ValueError(f"A batch cannot hold both text and numbers: {items!r:.80}.")
        return np.array(items, object)
    if hasattr(items[0], "_keras_stage"):
        raise TypeError("Windows cannot be batched. Use flat_map(lambda w: w.batch(size)).")
    try:
        batch = np.array(items)
    except ValueError:
        shapes = list(dict.fromkeys(map(np.shape, items)))
        raise ValueError(
            f"A batch cannot hold elements of the shapes {shapes[:4]}. Use `padded_batch`, or give "
            "them one shape with `map`."
        ) from None
    return batch


def padded(items: Sequence[Any], wanted: Any, fill: Any) -> NDArray[Any]:
    """The items stacked, each axis padded at its end to `wanted`, or else to the longest."""
    arrays = [np.asarray(x, object if isinstance(x, str | bytes) else None) for x in items]
    if len({array.ndim for array in arrays}) > 1:
        raise ValueError(f"Padding cannot add axes: {list({x.shape for x in arrays})[:4]}.")
    longest = [max(sizes) for sizes in zip(*(array.shape for array in arrays), strict=True)]
    sizes = [None] * len(longest) if wanted is None else np.array(wanted, object, ndmin=1).tolist()
    shape = [most if n in (None, -1) else n for n, most in itertools.zip_longest(sizes, longest)]
    if len(sizes) != len(longest) or any(n < most for n, most in zip(shape, longest, strict=True)):
        raise ValueError(f"`padded_shapes` has {sizes}, which cannot hold the shape {longest}.")
    # An empty list has no dtype of its own to offer.
    dtype = np.result_type(*({x.dtype for x in arrays if x.size} or {arrays[0].dtype}))
    is_text = dtype.kind in "OSUT"
    if fill is None:
        fill = "" if is_text else 0
    elif dtype.kind in "biu" and dtypes.to_array(fill, dtype) != fill:
        raise ValueError(f"`padding_values` has {fill!r}, which {dtype} cannot hold.")
    batch = np.full((len(arrays), *shape), fill, object if is_text else dtype)
    for row, array in enumerate(arrays):
        batch[(slice(row, row + 1), *map(slice, array.shape))] = array
    return batch


def row_count(batch: Element) -> int:
    """The size of the first axis, which all arrays of `batch` must share."""
    counts = {(getattr(leaf, "shape", None) or (None,))[0] for leaf in leaves_of(batch)}
    if len(counts) != 1 or None in counts:
        raise ValueError(
            "Every array must have a first axis, of one size, to be cut into rows; "
            f"the shapes are {_outline(batch)}."
        )
    return int(counts.pop())  # type: ignore[arg-type]


def rows_of(batch: Element, rows: Any) -> Element:
    return map_leaves(lambda array: array[rows], batch)


def each_row(batch: Element) -> Iterator[Element]:
    if type(batch) is tuple and all(type(part) is np.ndarray for part in batch):
        return zip(*batch, strict=True)
    return map(functools.partial(rows_of, batch), range(row_count(batch)))


def joined(batches: Sequence[Element]) -> Element:
    return batches[0] if len(batches) == 1 else combined(np.concatenate, batches)
