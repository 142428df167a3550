"""Preparing arrays on the host."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from keraslite import arguments, ops
from keraslite.backend import checks, dtypes
from keraslite.backend.contract import is_float
from keraslite.backend.tensor import HasValue, as_tensor
from keraslite.hints import Predictions
from keraslite.symbolic import KerasTensor


def is_keras_tensor(x: object) -> bool:
    """Whether a value is a symbolic tensor, as `Input` and the layers called on it give.

    Args:
        x: Any value.
    """
    return isinstance(x, KerasTensor)


def to_categorical(x: Any, num_classes: int | None = None) -> Predictions:
    """One-hot vectors for class numbers. A last axis of size 1 is replaced.

    A tensor gives a tensor, and anything else a float64 array.

    Args:
        x: The class numbers, from 0.
        num_classes: The length of a vector. By default, one more than the largest number.

    >>> to_categorical([0, 2]).tolist()
    [[1.0, 0.0, 0.0], [0.0, 0.0, 1.0]]
    """
    is_tensor = isinstance(x, HasValue | KerasTensor)
    x = x if is_tensor else _numeric(x)
    x = x[..., 0] if len(x.shape) > 1 and x.shape[-1] == 1 else x
    count = num_classes or int(np.nan_to_num(np.asarray(x), posinf=0).max(initial=0)) + 1
    count = arguments.integer("num_classes", count)
    reason = f"there are {count} classes"
    if isinstance(x, KerasTensor):
        return ops.one_hot(x, count)
    if is_tensor:
        return ops.one_hot(checks.as_indices(as_tensor(x), count, "label", reason), count)
    valid = (x >= 0) & (x < count) & (x == np.floor(x))
    if not valid.all():
        raise ValueError(
            f"The label {x[~valid][0]} is not a whole number from 0 to {count - 1}: {reason}."
        )
    labels = x.astype(np.intp)
    vectors = np.zeros((*labels.shape, count))
    np.put_along_axis(vectors, labels[..., None], 1, axis=-1)
    return vectors


def _numeric(values: Any) -> NDArray[Any]:
    array = np.asarray(values)
    try:
        return array if array.dtype.kind in "iuf" else array.astype(float)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"Labels must be class numbers ({error}). StringLookup can number names."
        ) from None


def normalize(x: Any, axis: int | None = -1, order: Any = 2) -> Predictions:
    """`x` divided by its `order`-norm along `axis`. Zero vectors stay zero.

    Args:
        x: An array, a tensor or a data frame.
        axis: The axis along which the vectors lie.
        order: 2 for the Euclidean norm, 1 for the sum of absolute values, and so on.

    >>> normalize(np.array([3.0, 4.0])).tolist()
    [0.6, 0.8]
    """
    if isinstance(x, HasValue | KerasTensor):
        return ops.normalize(x, axis, order)
    values = np.asarray(x)
    if is_float(values.dtype) and values.dtype.itemsize < 4:
        # The squares would overflow, or be summed too coarsely.
        return normalize(values.astype(np.float32), axis, order).astype(values.dtype)
    norm = np.linalg.norm(values, order, axis, keepdims=True)
    # Dividing a pandas frame, and not its values, keeps its labels.
    return (x if hasattr(x, "iloc") else values) / np.where(norm == 0, 1, norm)


def pad_sequences(
    sequences: Any,
    maxlen: int | None = None,
    dtype: Any = "int32",
    padding: str = "pre",
    truncating: str = "pre",
    value: Any = 0.0,
) -> NDArray[Any]:
    """Sequences as one array (N, maxlen, ...), each padded or cut at its start or its end.

    Args:
        sequences: A list of sequences, whose steps have one shape.
        maxlen: The length of the result. By default, that of the longest.
        dtype: The dtype of the result. Values that it would change are refused.
        padding: "pre" pads a short sequence at its start, and "post" at its end.
        truncating: "pre" cuts a long sequence at its start, and "post" at its end.
        value: What to pad with.

    >>> pad_sequences([[1], [2, 3, 4]], maxlen=2).tolist()
    [[0, 1], [3, 4]]
    """
    pad_start = arguments.one_of("padding", padding, ("pre", "post")) == "pre"
    cut_start = arguments.one_of("truncating", truncating, ("pre", "post")) == "pre"
    try:
        sequences = list(sequences)
        lengths = np.array([len(sequence) for sequence in sequences], int)
    except TypeError as error:
        raise ValueError(f"`sequences` must be a list of sequences: {error}.") from None
    maxlen = arguments.integer("maxlen", lengths.max(initial=0) if maxlen is None else maxlen, 0)
    kept = slice(-maxlen, None) if cut_start and maxlen else slice(maxlen)
    read_as = object if np.dtype(dtype).kind == "O" else None
    pieces = [np.asarray(sequence[kept], read_as) for sequence in sequences]
    shapes = {piece.shape[1:] for piece in pieces if len(piece)}
    if len(shapes) > 1:
        raise ValueError(f"The steps of all sequences must have one shape; found {sorted(shapes)}.")
    filled_pieces = [piece for piece in pieces if len(piece)]
    if len({piece.dtype for piece in filled_pieces}) > 1:
        # Their common dtype could round them, as float64 does for int64 and uint64.
        filled_pieces = [_exactly(piece, dtype) for piece in filled_pieces]
    steps = _exactly(np.concatenate(filled_pieces) if shapes else [], dtype)
    fill = _exactly(value, dtype)
    padded = np.full((len(pieces), maxlen, *steps.shape[1:]), fill, np.result_type(steps, fill))
    filled = np.arange(maxlen) < lengths[:, None]
    padded[filled[:, ::-1] if pad_start else filled] = steps
    return padded


def _exactly(values: Any, dtype: Any) -> NDArray[Any]:
    array, dtype = np.asarray(values), np.dtype(dtype)
    if dtype.kind in "OSU":
        return array.astype(dtype)
    if array.dtype.kind in "SU":
        raise ValueError(f"Strings do not fit `dtype` {dtype}. Pass dtype=object.")
    array = np.array(array.tolist()) if array.dtype.kind == "O" else array
    converted = dtypes.to_array(array, dtype)
    if dtype.kind in "iu" and (converted != array).any():
        raise ValueError(
            f"`dtype` {dtype} would cut the fraction off {array[converted != array][0]}. "
            "Pass dtype='float32'."
        )
    if array.dtype.kind in "iu" and dtype.kind not in "iu":
        with np.errstate(invalid="ignore"):
            changed = converted.astype(array.dtype) != array
        if changed.any():
            raise ValueError(
                f"`dtype` {dtype} cannot hold the integer {array[changed][0]} exactly. "
                "Pass dtype='int64'."
            )
    return converted
