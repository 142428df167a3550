"""What a layer requires of its inputs."""

from dataclasses import dataclass
from typing import Any

from keraslite.backend import dtypes, tree
from keraslite.backend.contract.sizes import fits, identical


@dataclass
class InputSpec:
    """Set as a layer's `input_spec`, or one for each input in a list.

    Args:
        dtype: The dtype that the input must have. None, here and below, allows any.
        shape: Its sizes, batch axis included, with None for those that may vary.
        ndim: Its exact number of axes.
        max_ndim: The most axes that it may have.
        min_ndim: The fewest axes that it may have.
        axes: A dict from axis to the size that is required there.
        allow_last_axis_squeeze: Whether the input may have a last axis of size 1 more or less than
            is required.
        name: The input's key, where the layer is called on a dict.
        optional: Whether None may be given in place of the input.
    """

    dtype: Any = None
    shape: Any = None
    ndim: int | None = None
    max_ndim: int | None = None
    min_ndim: int | None = None
    axes: dict[int, int | None] | None = None
    # Lets the input have a last axis of size 1 more or less than required.
    allow_last_axis_squeeze: bool = False
    # The input's key, where the layer is called on a dict.
    name: str | None = None
    optional: bool = False

    def unmet(self, x: Any) -> str | None:
        """The first requirement that `x` fails, in words.

        Args:
            x: A tensor, real or symbolic.
        """
        rank = len(x.shape)
        exact = self.ndim if self.shape is None else len(self.shape)
        wanted = tuple(self.shape or ())
        if self.allow_last_axis_squeeze and exact is not None:
            if rank == exact + 1 and identical(x.shape[-1], 1):
                exact = rank
            elif rank == exact - 1 and wanted[-1:] == (1,):
                exact, wanted = rank, wanted[:-1]
        if exact is not None and rank != exact:
            return f"{exact} axes"
        if self.min_ndim is not None and rank < self.min_ndim:
            return f"at least {self.min_ndim} axes"
        if self.max_ndim is not None and rank > self.max_ndim:
            return f"at most {self.max_ndim} axes"
        for axis, size in {**dict(enumerate(wanted)), **(self.axes or {})}.items():
            if None not in (size, x.shape[axis]) and not fits(x.shape[axis], size):
                return f"size {size} on axis {axis}"
        if self.dtype is not None and x.dtype != dtypes.standardize_dtype(self.dtype):
            return f"dtype {self.dtype}"
        return None


def check_inputs(specs: Any, inputs: Any, layer_name: str) -> None:
    expected, given = tree.flatten(specs), tree.flatten(inputs)
    if isinstance(inputs, dict) and all(spec is not None and spec.name for spec in expected):
        given = [inputs.get(spec.name) for spec in expected]
    if len(expected) != len(given):
        raise ValueError(
            f"Layer {layer_name!r} expects {len(expected)} input(s), but received {len(given)}."
        )
    for position, (spec, x) in enumerate(zip(expected, given, strict=True)):
        if spec is not None and not (x is None and spec.optional):
            if not hasattr(x, "shape"):
                raise TypeError(f"Layer {layer_name!r} expects tensors, but received {x!r:.80}.")
            if problem := spec.unmet(x):
                raise ValueError(
                    f"Input {position} of layer {layer_name!r} must have {problem}, "
                    f"but it is {x.dtype} of shape {tuple(x.shape)}."
                )
