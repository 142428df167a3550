"""The base of the layers that come in 1D, 2D and 3D."""

import inspect
import types
from typing import Any

from keraslite.backend.settings import standardize_data_format
from keraslite.layers.input_spec import InputSpec
from keraslite.layers.layer import Layer


class Spatial(Layer):
    """Takes (batch, *space, channels) or, with `channels_first`, (batch, channels, *space).

    A family writes its constructor once. Each member gives its number of spatial axes, and the
    defaults in which it differs: `class Conv2D(Conv, rank=2, strides=(1, 1))`.
    """

    rank: int

    def __init_subclass__(cls, rank: int | None = None, **defaults: Any) -> None:
        super().__init_subclass__()
        if rank is not None:
            cls.rank = rank
        if defaults:
            cls.__init__ = _with_defaults(cls.__init__, defaults)  # type: ignore[method-assign]

    def __init__(self, data_format: str | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.data_format = standardize_data_format(data_format)
        self.input_spec = InputSpec(ndim=self.rank + 2)

    @property
    def _keras_channel_axis(self) -> int:
        return 1 if self.data_format == "channels_first" else -1

    @property
    def _keras_spatial_axes(self) -> tuple[int, ...]:
        first = 2 if self.data_format == "channels_first" else 1
        return tuple(range(first, first + self.rank))


def _with_defaults(function: Any, defaults: dict[str, Any]) -> Any:
    """A copy of `function` with other defaults, which `help` and `inspect` then show."""
    parameters = inspect.signature(function).parameters.values()
    merged = [defaults.get(parameter.name, parameter.default) for parameter in parameters]
    values = tuple(value for value in merged if value is not inspect.Parameter.empty)
    copy = types.FunctionType(
        function.__code__, function.__globals__, None, values, function.__closure__
    )
    copy.__annotations__ = function.__annotations__
    return copy
