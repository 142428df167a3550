"""Layers that add or remove the borders of the spatial axes."""

from typing import Any

from keraslite import arguments, ops
from keraslite.backend.contract.sizes import at_most
from keraslite.layers.core.spatial import Spatial
from keraslite.ops.shaping import narrow


def _margins(name: str, value: Any, rank: int) -> Any:
    """(before, after) for each axis, from one number, one an axis, or pairs. In 1D, one pair."""
    if rank == 1:
        return arguments.integers(name, value, 2, minimum=0)
    entries = value if isinstance(value, list | tuple) else [value] * rank
    if len(entries) != rank:
        raise ValueError(
            f"`{name}` must be an integer, or {rank} integers or pairs; received {value!r}."
        )
    return tuple(_margins(name, entry, 1) for entry in entries)


def _by_axis(margins: Any, axes: tuple[int, ...]) -> dict[int, tuple[int, int]]:
    return dict(zip(axes, [margins] if len(axes) == 1 else margins, strict=True))


class ZeroPadding(Spatial):
    """Adds zeros.

    Args:
        padding: How many zeros to add at each end: one number, one for each spatial axis, or a pair
            (before, after) for each.
    """

    _keras_keeps_integers = True

    def __init__(self, padding: Any = 1, data_format: str | None = None, **kwargs: Any) -> None:
        super().__init__(data_format, **kwargs)
        self.padding = _margins("padding", padding, self.rank)

    def call(self, inputs: Any) -> Any:
        margins = _by_axis(self.padding, self._keras_spatial_axes)
        return ops.pad(inputs, [margins.get(axis, (0, 0)) for axis in range(inputs.ndim)])


class ZeroPadding1D(ZeroPadding, rank=1):
    """Adds zeros (before, after) the steps of (batch, steps, channels).

    Args:
        padding: How many steps of zeros to add at each end: one number, or (before, after).

    >>> ZeroPadding1D((0, 1))([[[7.0]]]).tolist()
    [[[7.0], [0.0]]]
    """


class ZeroPadding2D(ZeroPadding, rank=2, padding=(1, 1)):
    """Adds zeros around images: one number, (rows, columns), or ((top, bottom), (left, right)).

    >>> ZeroPadding2D((1, 2))(ops.ones((2, 4, 4, 3))).shape
    (2, 6, 8, 3)
    """


class ZeroPadding3D(ZeroPadding, rank=3, padding=((1, 1), (1, 1), (1, 1))):
    """Adds zeros around (batch, depth, height, width, channels).

    >>> ZeroPadding3D()(ops.ones((2, 4, 4, 4, 3))).shape
    (2, 6, 6, 6, 3)
    """


class Cropping(Spatial):
    """Cuts borders.

    Args:
        cropping: How much to cut off each end: one number, one for each spatial axis, or a pair
            (before, after) for each.
    """

    _keras_keeps_integers = True

    def __init__(self, cropping: Any, data_format: str | None = None, **kwargs: Any) -> None:
        super().__init__(data_format, **kwargs)
        self.cropping = _margins("cropping", cropping, self.rank)

    def call(self, inputs: Any) -> Any:
        outputs = inputs
        for axis, (before, after) in _by_axis(self.cropping, self._keras_spatial_axes).items():
            if not at_most(before + after + 1, inputs.shape[axis]):
                raise ValueError(f"`cropping` {self.cropping} leaves nothing of axis {axis}.")
            outputs = narrow(outputs, axis, before, inputs.shape[axis] - after)
        return outputs


class Cropping1D(Cropping, rank=1):
    """Cuts steps off the (start, end) of (batch, steps, channels).

    Args:
        cropping: How many steps to cut off each end: one number, or (start, end).

    >>> Cropping1D()([[[1.0], [2.0], [3.0]]]).tolist()
    [[[2.0]]]
    """

    def __init__(self, cropping: Any = (1, 1), **kwargs: Any) -> None:
        super().__init__(cropping, "channels_last", **kwargs)


class Cropping2D(Cropping, rank=2, cropping=((0, 0), (0, 0))):
    """Cuts the edges off images: one number, (rows, columns), or ((top, bottom), (left, right)).

    >>> Cropping2D(((1, 0), (2, 2)))(ops.ones((2, 8, 8, 3))).shape
    (2, 7, 4, 3)
    """


class Cropping3D(Cropping, rank=3, cropping=((1, 1), (1, 1), (1, 1))):
    """Cuts the faces off (batch, depth, height, width, channels).

    >>> Cropping3D()(ops.ones((2, 4, 4, 4, 3))).shape
    (2, 2, 2, 2, 3)
    """
