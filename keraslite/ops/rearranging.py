"""Moving elements between axes: by a pattern, by quarter turns, and between space and channels.

Common arguments:
    block_size: The height and width of a block of pixels, at least 2.
"""

import math
import re
from typing import Any, TypeAlias

from keraslite import arguments
from keraslite.backend.contract import Shape
from keraslite.backend.contract.sizes import as_size, fits, larger
from keraslite.backend.settings import standardize_data_format
from keraslite.backend.tensor import Tensor, as_tensor
from keraslite.ops.axes import listed_axes
from keraslite.ops.fusing import fused
from keraslite.ops.shaping import flip, reshape, swapaxes, transpose
from keraslite.symbolic import operation

# For each axis of a tensor, the names of the factors of its size, the slowest first.
Groups: TypeAlias = list[list[str]]

_NAME = r"\w+|\.\.\."
_AXIS = rf"\((?:\s|{_NAME})*+\)|{_NAME}"


def _groups(side: str, pattern: str) -> Groups:
    if re.sub(_AXIS, "", side).strip():
        raise ValueError(f"Cannot read the pattern {pattern!r}. Write it like 'b (h w) -> h b w'.")
    axes = (re.findall(_NAME, axis) for axis in re.findall(_AXIS, side))
    return [[name for name in names if name != "1"] for names in axes]


def _spelled_out(side: str, count: int) -> str:
    return side.replace("...", " " + " ".join(f"_axis{index}" for index in range(count)) + " ")


def _factor_sizes(
    groups: Groups, shape: Shape, given: dict[str, int], pattern: str
) -> dict[str, int]:
    """The size of each name. In each axis, one that is not `given` takes what is left."""
    sizes = dict(given)
    for names, size in zip(groups, shape, strict=True):
        free = [name for name in names if name not in given]
        if len(free) > 1:
            raise ValueError(f"The pattern {pattern!r} needs the sizes of all but one of {free}.")
        rest = math.prod(given[name] for name in names if name in given)
        sizes |= dict.fromkeys(free, size // larger(rest, 1))
        if not fits(math.prod(sizes[name] for name in names), size):
            raise ValueError(f"Shape {shape} does not fit the pattern {pattern!r} with {given}.")
    return sizes


@operation
@fused
def rearrange(tensor: Any, pattern: str, **axes_lengths: int) -> Tensor:
    """Transpose, join and split axes by their names, in the notation of einops.

    Args:
        tensor: What to rearrange.
        pattern: The axes before and after `->`. Names in parentheses share one axis, with the last
            varying fastest. `1` or `()` is an axis of size 1, and `...` stands for the other axes.
        **axes_lengths: The sizes of names. Where an axis is split, all but one are needed.

    >>> rearrange(np.zeros((2, 6, 5)), "b (h w) c -> b h (w c)", h=3).shape
    (2, 3, 10)
    """
    x, sides = as_tensor(tensor), pattern.split("->")
    if len(sides) != 2:
        raise ValueError(f"A pattern needs one '->'; received {pattern!r}.")
    others = x.ndim + 1 - len(_groups(sides[0], pattern))
    before, after = (_groups(_spelled_out(side, others), pattern) for side in sides)
    if len(before) != x.ndim:
        raise ValueError(f"The pattern {pattern!r} does not fit the axes of shape {x.shape}.")
    old, new = ([name for names in groups for name in names] for groups in (before, after))
    if sorted(old) != sorted(new) or len(set(old)) < len(old) or axes_lengths.keys() - set(old):
        raise ValueError(
            f"Each name must occur once on each side of the pattern {pattern!r}, and so must each "
            f"that is given a size: {list(axes_lengths)}."
        )
    given = {name: as_size(size) for name, size in axes_lengths.items()}
    sizes = _factor_sizes(before, x.shape, given, pattern)
    moved = transpose(reshape(x, [sizes[name] for name in old]), list(map(old.index, new)))
    return reshape(moved, [math.prod(sizes[name] for name in names) for names in after])


@operation
@fused
def rot90(array: Any, k: int = 1, axes: Any = (0, 1)) -> Tensor:
    """`array` after quarter turns, which are anticlockwise for a matrix as it is printed.

    Args:
        array: A tensor with at least two axes.
        k: The number of turns, which may be negative.
        axes: The plane to turn in, from its first axis towards its second.
    """
    x, turns = as_tensor(array), as_size(k) % 4
    if len(plane := listed_axes(axes, x.ndim)) != 2:
        raise ValueError(f"`axes` must be two axes; received {axes!r}.")
    if turns % 2:
        return swapaxes(flip(x, plane[turns == 1]), *plane)
    return flip(x, plane) if turns else reshape(x, x.shape)


def _in_blocks(x: Any, block_size: int, data_format: str | None, to_space: bool) -> Tensor:
    x, size = as_tensor(x), arguments.integer("block_size", block_size, minimum=2)
    is_last = standardize_data_format(data_format) == "channels_last"
    space = "n (h i) (w j) c" if is_last else "n c (h i) (w j)"
    depth = "n h w (i j c)" if is_last else "n (c i j) h w"
    pattern = f"{depth} -> {space}" if to_space else f"{space} -> {depth}"
    try:
        return rearrange(x, pattern, i=size, j=size)
    except ValueError:
        need = f"channels that {size * size} divides" if to_space else f"sides that {size} divides"
        raise ValueError(
            f"block_size={size} needs a batch of images with {need}; received shape {x.shape}."
        ) from None


@operation
def depth_to_space(x: Any, block_size: int, data_format: str | None = "channels_last") -> Tensor:
    """Each pixel's channels spread over a block of pixels, which is also called a pixel shuffle.

    Args:
        x: A batch of images, whose channels are a multiple of `block_size ** 2`.
    """
    return _in_blocks(x, block_size, data_format, to_space=True)


@operation
def space_to_depth(x: Any, block_size: int, data_format: str | None = "channels_last") -> Tensor:
    """Each block of pixels as the channels of one pixel: the inverse of `depth_to_space`.

    Args:
        x: A batch of images, whose height and width are multiples of `block_size`.
    """
    return _in_blocks(x, block_size, data_format, to_space=False)
