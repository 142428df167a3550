"""The (x, y, sample_weight) convention for batches."""

from typing import Any, TypeAlias

Triple: TypeAlias = tuple[Any, Any, Any]

PARTS = ("x", "y", "sample_weight")


def unpack_x_y_sample_weight(data: Any) -> Triple:
    """`(x, y, sample_weight)` from `x` or a tuple of one to three items, with None for the rest.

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

    >>> pack_x_y_sample_weight("images", "labels")
    ('images', 'labels')
    """
    if sample_weight is not None:
        return x, y, sample_weight
    if y is not None:
        return x, y
    return (x,) if isinstance(x, tuple | list) else x
