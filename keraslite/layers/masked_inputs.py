"""Keeping NaN at masked steps out of the layers and the arithmetic that know nothing of masks.

A user's own `call` gets its inputs untouched, since it may want to find the NaNs.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeGuard

from keraslite import ops
from keraslite.backend import arithmetic, tree
from keraslite.backend.contract import is_float
from keraslite.backend.contract.sizes import identical
from keraslite.backend.frames import Frame, current_frame
from keraslite.backend.tensor import Tensor, as_tensor, is_array
from keraslite.backend.variables import Variable
from keraslite.layers import calls, precision
from keraslite.losses.targets import mapped
from keraslite.ops.padding import finite_padding, mask_over
from keraslite.serialization.registry import family_of

if TYPE_CHECKING:
    from keraslite.layers.layer import Layer


def with_finite_padding(layer: "Layer", args: tuple[Any, ...], mask: Any) -> tuple[Any, ...]:
    """`args`, with 0 for NaN at masked steps, and for the infinities that would meet a weight.

    A weight's gradient is a sum over all steps, in which 0 times NaN is NaN. Other layers keep
    infinities, which may be there to lose a maximum.
    """
    if not args or not _ignores_masks(layer) or _has_only_integer_data():
        return args
    x = args[0]
    if layer._keras_own_weights():
        if _may_need_cleaning(x, mask):
            x = finite_padding(x, mask_over(x, as_tensor(mask)))
    elif not _keeps_nan(layer) and len(tree.flatten(x)) == len(tree.flatten(mask)):
        x = tree.map_structure(_without_nan, x, mask)
    return x, *args[1:]


def _keeps_nan(layer: "Layer") -> bool:
    """Whether the layer follows Keras, looks for NaN, or only hands it on as dropout does."""
    hands_on = layer._keras_keeps_integers and layer.supports_masking
    return bool(layer._keras_release or hands_on or getattr(layer, "_keras_finds_nan", False))


def without_masked_nan(operands: Sequence[Any]) -> Sequence[Any]:
    """The operands of an op, with 0 for NaN at masked steps that meet a sequence or a weight.

    Arithmetic with a number or a constant vector keeps NaN, for code that looks for it later.
    """
    layer = calls.current_layer.get()
    if layer is None or layer._keras_release or not runs_users_code(layer):
        return operands
    if _has_only_integer_data():
        return operands

    def meets(x: Tensor, other: object) -> bool:
        if not isinstance(other, Tensor):
            return isinstance(other, Variable) and other.trainable
        axis = x._keras_mask.ndim - 1 - x.ndim
        has_steps = -other.ndim <= axis < 0 and identical(other.shape[axis], x.shape[axis])
        return has_steps and other.raw is not x.raw

    def cleaned(x: Any) -> Any:
        is_masked = isinstance(x, Tensor) and x._keras_mask is not None
        is_met = is_masked and any(meets(x, other) for other in operands)
        return _without_nan(x, x._keras_mask) if is_met else x

    return list(map(cleaned, operands))


arithmetic.prepare_masked = without_masked_nan


def runs_users_code(layer: "Layer") -> bool:
    """Whether the layer is a user's, a model, or a Lambda."""
    return not family_of(layer.call) or hasattr(layer, "predict") or hasattr(layer, "function")


def _without_nan(x: Any, mask: Any) -> Any:
    if not _may_need_cleaning(x, mask) or (kept := mask_over(x, as_tensor(mask))) is None:
        return x
    return mapped(lambda y: ops.where(ops.logical_or(kept, y == y), y, 0), x)


def _may_need_cleaning(x: Any, mask: Any) -> bool:
    if not (is_float_tensor(x) and is_array(mask)):
        return False
    frame = current_frame.get()
    finite = frame.notes.get(note_finite_padding, {}) if frame else {}
    return not isinstance(mask, Tensor) or (id(x.raw), id(mask.raw)) not in finite


def note_finite_padding(layer: "Layer", inputs: Any, outputs: Any, frame: Frame) -> None:
    """Spare a trace the cleaning of what `Masking` made, and built-in layers made of that."""
    masked = [x for x in tree.flatten(outputs) if is_float_tensor(x) and x._keras_mask is not None]
    if not masked or layer._keras_release or not is_all_built_in(layer):
        return
    floats = filter(is_float_tensor, tree.flatten(inputs))
    if getattr(layer, "_keras_finds_nan", False) or not any(
        x._keras_mask is None or _may_need_cleaning(x, x._keras_mask) for x in floats
    ):
        # The tensors are kept, so that no others get their ids.
        noted = {(id(x.raw), id(x._keras_mask.raw)): x for x in masked}
        frame.notes.setdefault(note_finite_padding, {}).update(noted)


def is_all_built_in(layer: "Layer") -> bool:
    """Whether no code of a user's runs in the layer, in its sublayers or as an activation."""
    if runs_users_code(layer):
        return False
    activation = getattr(layer, "activation", None)
    is_built_in = activation is None or family_of(activation) is not None
    return is_built_in and all(map(is_all_built_in, layer._keras_sublayers()))


def is_float_tensor(x: object) -> TypeGuard[Tensor]:
    return isinstance(x, Tensor) and is_float(x.dtype)


def _ignores_masks(layer: "Layer") -> bool:
    """Whether the layer is built in, and takes values: no mask and no indices."""
    if "mask" in calls.signature_of(layer.call).names or getattr(layer, "_keras_looks_up", False):
        return False
    return family_of(layer.call) is not None


def _has_only_integer_data() -> bool:
    """Whether the outermost call was given only integers, such as token ids, which hold no NaN."""
    arrays = list(filter(is_array, tree.flatten(precision.outermost_arguments())))
    return bool(arrays) and all(getattr(x.dtype, "kind", "f") in "biu" for x in arrays)
