"""Keeping NaN at masked steps away from the weights of layers that know nothing of masks."""

from typing import TYPE_CHECKING, Any

from keraslite.backend import tree
from keraslite.backend.contract import is_float
from keraslite.backend.tensor import Tensor, as_tensor, is_array
from keraslite.layers import calls, precision
from keraslite.ops.padding import finite_padding, mask_over
from keraslite.serialization.registry import family_of

if TYPE_CHECKING:
    from keraslite.layers.layer import Layer


def with_finite_padding(layer: "Layer", args: tuple[Any, ...], mask: Any) -> tuple[Any, ...]:
    """`args`, with 0 for NaN and infinities at the masked steps that would meet a weight.

    A weight's gradient is a sum over all steps, in which 0 times NaN is NaN. A user's own `call`
    gets its inputs untouched, since it may want to find the NaNs.
    """
    x = args[0] if args else None
    if not (isinstance(x, Tensor) and is_float(x.dtype) and is_array(mask)):
        return args
    if "mask" in calls.signature_of(layer.call).names or family_of(layer.call) is None:
        return args
    if not layer._keras_own_weights() or _has_only_integer_data():
        return args
    return finite_padding(x, mask_over(x, as_tensor(mask))), *args[1:]


def _has_only_integer_data() -> bool:
    """Whether the outermost call was given only integers, such as token ids, which hold no NaN."""
    arrays = list(filter(is_array, tree.flatten(precision.outermost_arguments())))
    return bool(arrays) and all(getattr(x.dtype, "kind", "f") in "biu" for x in arrays)
