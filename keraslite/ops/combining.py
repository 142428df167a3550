"""Products of vectors, running products, and merging several choices or labels into one."""

from collections.abc import Sequence
from typing import Any

from keraslite.backend.contract import is_float
from keraslite.backend.contract.sizes import fits, identical, known, smaller
from keraslite.backend.tensor import Tensor, as_tensor, promote
from keraslite.ops import reductions
from keraslite.ops.axes import one_axis
from keraslite.ops.creation import cast
from keraslite.ops.elementwise import isfinite, multiply, where, widened
from keraslite.ops.fusing import fused
from keraslite.ops.indexing import one_hot
from keraslite.ops.products import tensordot
from keraslite.ops.routines import components, routine
from keraslite.ops.shaping import flip, moveaxis, narrow, pad, ravel, stack
from keraslite.ops.transforms import cond, grad
from keraslite.symbolic import operation


@operation
@fused
def inner(x1: Any, x2: Any) -> Tensor:
    """The sums of products over the last axis of both. With a scalar, the plain product.

    Args:
        x1, x2: Tensors whose last axes have one size. The result has the other axes of each.
    """
    a, b = promote(x1, x2)
    return tensordot(a, b, (-1, -1)) if a.ndim and b.ndim else multiply(a, b)


def _three_components(x: Tensor, axis: int) -> list[Any]:
    size = x.shape[one_axis(axis, x.ndim)]
    if identical(size, 2):
        return [*components(x, 2, axis), 0]
    if not fits(size, 3):
        raise ValueError(f"cross takes vectors of 2 or 3 elements; received {size} in {x.shape}.")
    return components(x, 3, axis)


@operation
@fused
def cross(
    x1: Any, x2: Any, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None
) -> Tensor:
    """The cross product. A vector of two elements has a third of 0; two such give only the third.

    Args:
        x1, x2: Vectors of 2 or 3 elements, whose other axes broadcast together.
        axisa: The axis of the vectors in `x1`.
        axisb: The axis of the vectors in `x2`.
        axisc: The axis of the vectors in the result.
        axis: If given, it stands for all three of those.
    """
    axisa, axisb, axisc = (axisa, axisb, axisc) if axis is None else (axis,) * 3
    first, second = promote(x1, x2, at_least=1)
    a, b = _three_components(first, axisa), _three_components(second, axisb)
    third: Tensor = a[0] * b[1] - a[1] * b[0]
    if not isinstance(a[2], Tensor) and not isinstance(b[2], Tensor):
        return third
    return stack([a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], third], axisc)


def _by_doubling(x: Tensor) -> Tensor:
    """The running product from basic ops. Each round doubles the factors that an element has."""
    length, size = x.shape[-1], known(x.shape[-1])
    for bit in range(31 if size is None else max(size - 1, 0).bit_length()):
        reach = smaller(2**bit, length)
        earlier = narrow(x, x.ndim - 1, 0, length - reach)
        x *= pad(earlier, [*[(0, 0)] * (x.ndim - 1), (reach, 0)], constant_values=1)
    return x


def _running_product(x: Tensor) -> Tensor:
    """Along the last axis."""

    def rule(gradient: Tensor, x: Tensor) -> Any:
        products = _running_product(x)
        last = products[..., -1:]
        # A factor can be divided out again, unless the product has vanished or overflowed.
        return cond(
            reductions.all((last != 0) & isfinite(last)),
            lambda: flip(reductions.cumsum(flip(gradient * products, -1), -1), -1) / x,
            lambda: grad(lambda x: _by_doubling(x) * gradient)(x),
        )

    return routine("cumprod", rule, x)


@operation
@fused
def cumprod(x: Any, axis: int | None = None, dtype: Any = None) -> Tensor:
    """The running product. Its gradient is exact at zeros too.

    Args:
        axis: The axis to run along. None runs along the flattened tensor.
        dtype: The dtype that `x` is cast to, and that the result has. By default it is that of
            `x`, but at least int32 for integers.
    """
    x = as_tensor(ravel(x) if axis is None else x, dtype)
    total = moveaxis(_running_product(moveaxis(widened(x), axis or 0, -1)), -1, axis or 0)
    return as_tensor(total, x.dtype if is_float(x.dtype) else dtype)


@operation
@fused
def select(condlist: Sequence[Any], choicelist: Sequence[Any], default: Any = 0) -> Tensor:
    """For each element, the choice whose condition is the first that holds.

    Args:
        condlist: A list of conditions.
        choicelist: A value for each condition. All of them broadcast together.
        default: The value where no condition holds.
    """
    are_lists = isinstance(condlist, list | tuple) and isinstance(choicelist, list | tuple)
    if not (are_lists and 0 < len(condlist) == len(choicelist)):
        raise ValueError("`condlist` and `choicelist` must be lists of one length, and not empty.")
    *choices, result = promote(*choicelist, default)
    for condition, choice in zip(condlist[::-1], choices[::-1], strict=True):
        result = where(condition, choice, result)
    return result


@operation
@fused
def multi_hot(
    inputs: Any,
    num_classes: int | None = None,
    axis: int = -1,
    dtype: Any = None,
    sparse: bool = False,
    *,
    num_tokens: int | None = None,
) -> Tensor:
    """1 for each class that is among a sample's labels. A negative label is padding.

    Args:
        inputs: Integer labels of shape (batch, labels), or one sample's (labels,).
        axis: Where `one_hot` puts the classes, before the maximum over the labels is taken.
        num_tokens: Another name for `num_classes`.
    """
    if (count := num_tokens if num_classes is None else num_classes) is None:
        raise ValueError("multi_hot needs `num_classes`.")
    hot = one_hot(inputs, count, axis, "bool", sparse)
    return cast(reductions.any(hot, int(hot.ndim > 2)), dtype)
