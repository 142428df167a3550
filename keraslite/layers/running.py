"""One call of a layer on tensors: its arguments, phase, masks and activity penalty.

These are functions and not methods, so that no subclass's name can collide with them.
"""

import warnings
from typing import TYPE_CHECKING, Any, TypeAlias

from keraslite import ops
from keraslite.backend import dtypes, phase, tree
from keraslite.backend.contract import is_float
from keraslite.backend.contract.sizes import known
from keraslite.backend.frames import Mode, current_frame
from keraslite.backend.tensor import Tensor, as_tensor
from keraslite.backend.trials import current_trial
from keraslite.backend.variables import autocast_dtype
from keraslite.layers import calls, later_masks, masked_inputs, precision, rules
from keraslite.layers.declared_outputs import instead_of_call

if TYPE_CHECKING:
    from keraslite.layers.layer import Layer

Args: TypeAlias = tuple[Any, ...]
Kwargs: TypeAlias = dict[str, Any]


def run(layer: "Layer", args: Args, kwargs: Kwargs) -> Any:
    """Build and call `layer`. It sets context variables, so run it in a copy of the context."""
    this_pass = calls.current_pass.get()
    is_outermost = this_pass is None
    if is_outermost:
        precision.begin_call(layer, args, kwargs)
    was_widened = False
    if layer._keras_keeps_integers:
        narrow = precision.narrowed(args)
        was_widened, args = narrow is not args, narrow
    if layer._keras_converts_inputs:
        if layer._keras_release:
            args = rules.before_casting(layer, args)
        widens = is_outermost and not layer._keras_keeps_integers
        args, kwargs = _converted(layer, args, kwargs, widens)
    layer._keras_watch()
    try:
        layer._keras_prepare(args, kwargs)
        args, training = _with_training(layer, args, kwargs, is_outermost)
        given_mask = kwargs.get("mask")
        args, mask = _with_masks(layer, args, kwargs)
        if mask is not None:
            args = masked_inputs.with_finite_padding(layer, args, mask)
        if this_pass is None:
            calls.current_pass.set(this_pass := calls.Pass())
        this_pass.join(layer)
        calls.current_layer.set(layer)
        phase.current_phase.set(training)
        is_mixed = layer.compute_dtype != layer.variable_dtype
        autocast_dtype.set(dtypes.as_dtype(layer.compute_dtype) if is_mixed else None)
        frame = current_frame.get()
        try:
            if frame is not None and mask is None:
                outputs = later_masks.call_unmasked(layer, args, kwargs, frame)
            else:
                outputs = layer.call(*args, **kwargs)
        except Exception as error:
            # While a model is being built, a layer may declare outputs that it cannot compute.
            if (outputs := instead_of_call(layer, args, kwargs, error)) is None:
                raise
        outputs = _masked(layer, outputs, args[0] if args else None, mask)
        if frame is not None and frame.mode is Mode.ABSTRACT:
            later_masks.note_masks(layer, args, kwargs, outputs, frame)
        elif frame is not None and frame.mode is Mode.STAGED and given_mask is None:
            masked_inputs.note_finite_padding(layer, (args, kwargs), outputs, frame)
        if layer.activity_regularizer is not None:
            tensors = [output for output in tree.flatten(outputs) if isinstance(output, Tensor)]
            layer.add_loss([_activity_penalty(layer, output) for output in tensors])
        if was_widened:
            return tree.map_structure(lambda x: precision.widened(x, int32=True), outputs)
        return precision.narrowed(outputs) if is_outermost else outputs
    except Exception as error:
        calls.name_layer_in(error, layer, (args, kwargs))
        raise


def _converted(layer: "Layer", args: Args, kwargs: Kwargs, widens: bool) -> tuple[Args, Kwargs]:
    """The arguments with arrays as tensors, and floats in the layer's dtype."""
    dtype = dtypes.as_dtype(layer.compute_dtype) if layer.autocast else None
    dtype = dtype if dtype is not None and is_float(dtype) else None
    first = tuple(map(calls.as_input, args[:1]))
    leaves, structure = tree.split(((*first, *args[1:]), kwargs))
    if widens:
        inputs = len(tree.flatten(first)) if hasattr(layer, "predict") else 0
        # Booleans are a mask, unless they are all that a model is given.
        is_alone = inputs and len(args) == 1 and not tree.is_nested(args[0])
        # A symbolic call is one within a graph, where int32 may be the dtype that the user chose.
        data = len(leaves) if current_trial.get() is None else inputs
        leaves = [
            precision.widened(leaf, bool(is_alone) and not position, int32=position < data)
            for position, leaf in enumerate(leaves)
        ]
    if dtype is not None and dtype.itemsize < 4:
        leaves = precision.to_half(layer, leaves, dtype)
    else:
        leaves = [calls.convert(leaf, dtype) for leaf in leaves]
    args, kwargs = tree.join(structure, leaves)
    return args, kwargs


def _with_training(
    layer: "Layer", args: Args, kwargs: Kwargs, is_outermost: bool
) -> tuple[Args, Any]:
    """The phase is the argument, else the enclosing call's, else the default of `call`."""
    signature = calls.signature_of(layer.call)
    options = (
        signature.bind(args, kwargs).get("training"),
        phase.current_phase.get(),
        signature.defaults.get("training"),
    )
    training = next((option for option in options if option is not None), None)
    if phase.sampling.get():
        # Monte Carlo prediction overrules the `training=False` of a `predict_step`.
        training = False if layer._keras_inference_when_sampling else is_outermost or training
    kwargs.pop("training", None)
    if "training" in signature.names and training is not None:
        args = signature.replace(args, kwargs, "training", training)
    return args, training


def _with_masks(layer: "Layer", args: Args, kwargs: Kwargs) -> tuple[Args, Any]:
    """Fill `mask` from the first argument, and `query_mask` and its like from their own.

    Returns the arguments, and the mask for `compute_mask`.
    """
    signature = calls.signature_of(layer.call)
    given = signature.bind(args, kwargs)
    first = args[0] if args else next(iter(given.values()), None)
    mask = passed_on = calls.masks_of(first) if given.get("mask") is None else given["mask"]
    if layer._keras_release:
        mask, passed_on = rules.masks(layer, given, first, mask)
    kwargs.pop("mask", None)
    for name in signature.names:
        if name == "mask" and (mask is not None or name not in signature.defaults):
            args = signature.replace(args, kwargs, name, mask)
        elif name.endswith("_mask") and given.get(name) is None:
            carried = calls.masks_of(given.get(name.removesuffix("_mask")))
            args = args if carried is None else signature.replace(args, kwargs, name, carried)
    return args, passed_on


def _masked(layer: "Layer", outputs: Any, inputs: Any, mask: Any) -> Any:
    has_own_rule = layer._keras_computes_mask
    outputs = calls.attach_masks(
        outputs, layer.compute_mask(inputs, mask), keep_own=not has_own_rule
    )
    lost = mask is not None and not layer.supports_masking and calls.masks_of(outputs) is None
    if lost and not layer._keras_sublayers() and "mask" not in calls.signature_of(layer.call).names:
        warnings.warn(
            f"Layer {layer.name!r} ({type(layer).__name__}) does not support masking, so the "
            "layers after it will not see the mask of its input.",
            stacklevel=2,
        )
    return outputs


def _activity_penalty(layer: "Layer", output: Tensor) -> Any:
    # A sum over a whole batch would overflow, or stall, in 16 bits.
    wide = as_tensor(output, dtypes.promote(output.dtype, dtypes.FLOAT32))
    if 0 in map(known, output.shape):
        return ops.zeros((), wide.dtype)
    return ops.divide(layer.activity_regularizer(wide), rules.activity_divisor(layer, output))
