"""Keeping NaN out of the gradient of a layer that runs before the mask which drops that NaN.

Such a layer computes on zeros in place of NaN, and then puts NaN back in each output that it would
have reached. No value changes, so the loss is still NaN unless something leaves those outputs out.

An eager call sees whether there is NaN. A trace does not, so it goes by the layers that eager calls
have marked: `fit` runs a failed step eagerly and then traces it again, and clean data cost nothing.
Other compiled functions get no second try, so their abstract run marks the layers ahead of a mask.
"""

import itertools
import math
import weakref
from typing import TYPE_CHECKING, Any

import numpy as np

from keraslite import ops
from keraslite.backend import arithmetic, tree
from keraslite.backend.contract import Shape
from keraslite.backend.contract.sizes import identical
from keraslite.backend.frames import Frame, Mode
from keraslite.backend.interruptions import isolated
from keraslite.backend.tensor import Tensor, is_array
from keraslite.layers import calls
from keraslite.layers.masked_inputs import is_all_built_in, is_float_tensor, runs_users_code
from keraslite.losses.targets import mapped

if TYPE_CHECKING:
    from keraslite.layers.layer import Layer

_STEP_MASKS = ("mask", "query_mask", "value_mask", "key_mask")

_marked: "weakref.WeakSet[Layer]" = weakref.WeakSet()


def call_unmasked(
    layer: "Layer", args: tuple[Any, ...], kwargs: dict[str, Any], frame: Frame
) -> Any:
    """`layer.call` within a transform, on inputs that have no mask."""
    if (frame.mode is Mode.EAGER or layer in _marked) and not runs_users_code(layer):
        x = args[0] if args else None
        if is_float_tensor(x) and x.ndim > 2 and _is_differentiated(layer, frame):
            has_nan = frame.mode is not Mode.EAGER or np.isnan(x.host()).any()
            if has_nan and _only_spreads_nan(layer, args, kwargs):
                _marked.add(layer)
                return _call_around_nan(layer, args, kwargs)
    return layer.call(*args, **kwargs)


def note_masks(
    layer: "Layer", args: tuple[Any, ...], kwargs: dict[str, Any], outputs: Any, frame: Frame
) -> None:
    """After an abstract call, mark the earlier layers that a mask given or made here concerns."""
    if arithmetic.in_step.get():
        return
    inputs = [x for x in tree.flatten(args[:1]) if is_float_tensor(x) and x._keras_mask is None]
    if not inputs:
        return
    while frame.parent is not None and frame.parent.mode is Mode.ABSTRACT:
        frame = frame.parent
    earlier: list[tuple[Layer, Shape]] = frame.notes.setdefault(note_masks, [])
    given = calls.signature_of(layer.call).bind(args, kwargs)
    masks = tree.flatten([*map(given.get, _STEP_MASKS), calls.masks_of(outputs)])
    for steps in [mask.shape for mask in masks if isinstance(mask, Tensor)]:
        _marked.update(other for other, shape in earlier if identical(shape[: len(steps)], steps))
    earlier.append((layer, inputs[0].shape))


def _is_differentiated(layer: "Layer", frame: Frame) -> bool:
    """Whether a frame within a transform has replaced a weight, as `value_and_grad` does."""
    while frame.parent is not None:
        if frame.values and not frame.values.keys().isdisjoint(layer.trainable_weights):
            return True
        frame = frame.parent
    return False


def _only_spreads_nan(layer: "Layer", args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """Whether each output is either NaN, or the same for any value in place of the NaN."""
    if any(map(is_array, tree.flatten((args[1:], kwargs)))):  # They may be masks of its own.
        return False
    flags = itertools.product(layer._flatten_layers(), ("stateful", "_keras_looks_up"))
    return is_all_built_in(layer) and not any(getattr(x, flag, False) for x, flag in flags)


def _call_around_nan(layer: "Layer", args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    x, *rest = args
    is_nan = ops.isnan(x)
    if getattr(layer, "_keras_mixes_features", False):
        spoiled = ops.any(is_nan, -1, keepdims=True)
    else:
        spoiled = _nan_outputs(layer, (ops.stop_gradient(x), *rest), kwargs)

    def restored(output: Tensor, is_spoiled: Tensor) -> Tensor:
        return mapped(lambda y: ops.where(is_spoiled, math.nan, y), output)

    outputs = layer.call(ops.where(is_nan, 0, x), *rest, **kwargs)
    return tree.map_structure(restored, outputs, spoiled)


@isolated
def _nan_outputs(layer: "Layer", args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Where the outputs are NaN. What this call assigns, and the losses that it adds, are lost."""
    with Frame():
        calls.current_pass.set(calls.Pass())
        return tree.map_structure(ops.isnan, layer.call(*args, **kwargs))
