"""The (x, y, sample_weight) convention for batches."""

from collections.abc import Iterator
from typing import Any, TypeAlias

from keraslite.backend import tree

Triple: TypeAlias = tuple[Any, Any, Any]


def named_leaves(value: Any, name: str) -> Iterator[tuple[str, Any]]:
    """Each array in `value`, with the expression that reaches it."""
    if tree.is_nested(value):
        for key in sorted(value) if isinstance(value, dict) else range(len(value)):
            yield from named_leaves(value[key], f"{name}[{key!r}]")
    elif value is not None:
        yield name, value


def named_arrays(data: Triple) -> list[tuple[str, Any]]:
    parts = zip(data, ("x", "y", "sample_weight"), strict=True)
    return [pair for part, name in parts for pair in named_leaves(part, name)]


def length_of(data: Triple) -> int:
    """The number of samples in data that the adapter has read."""
    x = data[0]
    length: int = (next(named_leaves(x, "x"))[1] if tree.is_nested(x) else x).shape[0]
    return length


def is_uneven(data: Triple) -> bool:
    """Whether the inputs differ in their numbers of rows, as those of `predict_on_batch` may."""
    return tree.is_nested(data[0]) and len({x.shape[0] for _, x in named_leaves(data[0], "")}) > 1


def unpack_x_y_sample_weight(data: Any) -> Triple:
    """`(x, y, sample_weight)` from `x` or a tuple of one to three items, with None for the rest.

    Args:
        data: One batch.

    >>> unpack_x_y_sample_weight(("images", "labels"))
    ('images', 'labels', None)
    """
    if not isinstance(data, tuple | list):
        return data, None, None
    if not 1 <= len(data) <= 3:
        raise ValueError(
            "A batch is `x`, `(x,)`, `(x, y)` or `(x, y, sample_weight)`; "
            f"received a {type(data).__name__} of {len(data)} items."
        )
    x, y, sample_weight = (*data, None, None)[:3]
    return x, y, sample_weight


def pack_x_y_sample_weight(x: Any, y: Any = None, sample_weight: Any = None) -> Any:
    """The shortest value from which `unpack_x_y_sample_weight` gets these back.

    Args:
        x: The inputs.
        y: The targets, if there are any.
        sample_weight: The weights of the samples, if there are any.

    >>> pack_x_y_sample_weight("images", "labels")
    ('images', 'labels')
    """
    if sample_weight is not None:
        return x, y, sample_weight
    if y is not None:
        return x, y
    return (x,) if isinstance(x, tuple | list) else x
