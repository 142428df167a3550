"""Refusing a setting that a built-in object lacks, although users expect it to have an effect.

Other new attributes are allowed, since users keep notes on models, such as their classes' names.
"""

from keraslite.backend import user_code
from keraslite.serialization import changes

_SIZES = ("input_shape", "output_shape", "batch_input_shape", "input_dim", "output_dim", "units")
_OF_OTHER_LAYERS = ("dropout", "recurrent_dropout", "rate", "return_sequences", "stateful")

# Settings of other layers, of the optimizer, of Keras 2 or of PyTorch, and what to do instead.
_OF_LAYERS = {
    **dict.fromkeys(("lr", "learning_rate"), "Set `model.optimizer.learning_rate`"),
    **dict.fromkeys((*_OF_OTHER_LAYERS, "mask_zero"), "Set it on a layer that has one"),
    **dict.fromkeys(_SIZES, "Make another layer or model, with an `Input` of the right shape"),
    **dict.fromkeys(("class_weight", "sample_weight"), "Give it to `fit`"),
    "alpha": "Set `negative_slope`, if this is a LeakyReLU",
    "compiled_loss": "Set `model.loss`",
    "compiled_metrics": "Set `metrics` in `compile`",
    "training": "Pass `training` in the call",
    "requires_grad": "Set `trainable`",
}
# Settings that some optimizers, schedules, losses, metrics or regularizers have, and others lack.
_OF_OTHERS = frozenset({
    "lr", "learning_rate", "initial_learning_rate", "decay", "decay_rate", "decay_steps",
    "momentum", "nesterov", "beta_1", "beta_2", "beta1", "beta2", "betas", "rho", "epsilon", "eps",
    "amsgrad", "centered", "from_logits", "label_smoothing", "ignore_class", "class_weight",
    "sample_weight", "threshold", "thresholds", "top_k", "k", "class_id", "l1", "l2",
})  # fmt: skip

NAMES = _OF_OTHERS.union(_OF_LAYERS)


def refuse(obj: object, name: str) -> None:
    """From `__setattr__`, raise if a user sets one of `NAMES` on a built-in object to no effect."""
    if name in vars(obj) or changes.user_who_assigns() is None:
        return
    cls = type(obj)
    if hasattr(getattr(cls, name, None), "__set__"):
        return
    if changes.is_layer(obj):
        remedy = _OF_LAYERS.get(name)
    elif name in _OF_OTHERS:
        remedy = f"It has {', '.join(sorted(user_code.built_in_arguments(cls))) or 'no settings'}"
    else:
        return
    if remedy:
        raise AttributeError(
            f"{cls.__name__} has no `{name}` that can be set, so this would do nothing. {remedy}."
        )
