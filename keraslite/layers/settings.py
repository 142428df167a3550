"""Setting a constructor's argument on a layer that exists: it takes effect, or it is refused."""

from typing import TYPE_CHECKING, Any

from keraslite import activations, constraints, initializers, regularizers
from keraslite.backend import tree, user_code
from keraslite.backend.passes import current_layer
from keraslite.backend.probes import same
from keraslite.backend.seeds import SeedGenerator
from keraslite.backend.variables import Variable

if TYPE_CHECKING:
    from keraslite.layers.layer import Layer

# What turns a name or a config into the object, by the last word of the argument's name.
_LOOKUPS = {
    "activation": activations.get,
    "initializer": initializers.get,
    "regularizer": regularizers.get,
    "constraint": constraints.get,
}
_KINDS_ON_WEIGHTS = ("regularizer", "constraint")

# Arguments that decide which weights `build` makes, and their shapes.
_FIXED_BY_BUILD = frozenset({
    "units", "filters", "kernel_size", "depth_multiplier", "input_dim", "output_dim", "use_bias",
    "center", "num_heads", "key_dim", "value_dim", "attention_axes", "use_gate", "use_scale",
    "head_dim", "num_query_heads", "num_key_value_heads",
    "reset_after", "unit_forget_bias", "shared_axes", "equation", "bias_axes", "score_mode",
    "rms_scaling", "cell",
})  # fmt: skip
# These do so too, but only in a layer that also takes the argument beside them.
_FIXED_BESIDE = {
    "scale": "center",
    "output_shape": "kernel_initializer",
    "groups": "filters",
    "axis": "epsilon",
    "data_format": "kernel_size",
}
# What a wrapper such as Bidirectional copies from the layer that it is given.
_COPIED_BY_WRAPPERS = frozenset({"return_sequences", "return_state", "stateful"})


def checked(layer: "Layer", name: str, value: Any) -> Any:
    """What the attribute `name` must hold for `value`. Raises if setting it could do nothing."""
    if name.startswith("_") or name == "built":
        return value
    arguments, kind = user_code.built_in_arguments(type(layer)), name.rpartition("_")[2]
    if name not in arguments and name not in layer._keras_config_extras:
        if vars(layer).get("built") and current_layer.get() is None:
            _refuse_if_lost(layer, name, value)
        if kind in _LOOKUPS and name not in vars(layer):
            _refuse_if_unread(layer, name, kind)
        is_copy = name in _COPIED_BY_WRAPPERS and "backward_layer" in arguments
        if is_copy and vars(layer).get(name, value) != value:
            raise AttributeError(
                f"Layer {layer.name!r} takes `{name}` from the layer that it wraps. Wrap a layer "
                f"that has {name}={value!r}."
            )
        return value
    if name in ("inputs", "outputs") and getattr(layer, "_keras_graph", None) is not None:
        _refuse_other_ends(layer, name, value)
    if name not in vars(layer):  # The constructor is setting it, or a property will.
        return value
    if kind in _LOOKUPS and _names_an_object(name, arguments):
        return _LOOKUPS[kind](value)
    is_fixed = name in _FIXED_BY_BUILD or _FIXED_BESIDE.get(name) in arguments
    is_fixed |= name == "stateful" and bool(value)  # Only `build` makes the states.
    is_building = current_layer.get() is layer
    if (
        is_fixed
        and vars(layer).get("built")
        and not is_building
        and not same(value, vars(layer)[name])
    ):
        raise AttributeError(
            f"Layer {layer.name!r} has made its weights for {name}={vars(layer)[name]!r}, so it "
            f"cannot take {value!r}. Make another layer, as with "
            f"type(layer).from_config(layer.get_config() | {{{name!r}: {value!r}}})."
        )
    return value


def _refuse_if_lost(layer: "Layer", name: str, value: Any) -> None:
    """On a built-in layer, refuse anything but a weight in the place of one."""
    if not user_code.is_built_in(type(layer)):
        return
    old = vars(layer).get(name)
    if (
        isinstance(old, Variable)
        and old in layer._keras_adopted
        and not isinstance(value, Variable)
    ):
        raise AttributeError(
            f"`{name}` is a weight of layer {layer.name!r}, and a value in its place would be "
            f"neither trained nor saved. Write `layer.{name}.assign(value)`."
        )


def _refuse_other_ends(model: "Layer", name: str, value: Any) -> None:
    if list(map(id, tree.flatten(value))) != list(map(id, tree.flatten(getattr(model, name)))):
        raise AttributeError(
            f"The `{name}` of model {model.name!r} are fixed by its graph. Make another model, "
            "as with `Model(model.inputs, model.layers[-2].output)`."
        )


def _names_an_object(name: str, arguments: frozenset[str]) -> bool:
    """False for a number with such a name, as ConcreteDropout's `weight_regularizer` is."""
    role, _, kind = name.rpartition("_")
    return kind == "activation" or role == "activity" or f"{role}_initializer" in arguments


def _refuse_if_unread(layer: "Layer", name: str, kind: str) -> None:
    """Refuse an activation or a penalty that a built-in layer does not have."""
    cls = type(layer)
    if not user_code.is_built_in(cls) or hasattr(cls, name):
        return
    arguments = user_code.built_in_arguments(cls)
    has_weights = any(x.endswith("_initializer") for x in arguments) or layer._keras_sublayers()
    if kind == "activation" or has_weights:
        others = sorted(x for x in arguments if x.endswith(kind))
        remedy = "Set it on the layers within." if layer._keras_sublayers() else f"It has {others}."
        raise AttributeError(
            f"Layer {layer.name!r} ({cls.__name__}) has no `{name}`, so setting one would do "
            f"nothing. {remedy}"
        )


def pass_on(layer: "Layer", name: str, old: Any) -> None:
    """Give the new value of an attribute, which held `old`, to what was made from the old one."""
    if name != "seed" and not name.endswith(_KINDS_ON_WEIGHTS):
        return
    role, _, kind = name.rpartition("_")
    value, is_built_in = vars(layer)[name], name in user_code.built_in_arguments(type(layer))
    if name == "seed" and is_built_in and isinstance(value, int | None) and not same(value, old):
        if "seed_generator" in vars(layer):
            vars(layer)["seed_generator"].state.assign(SeedGenerator(value).state)
    elif kind not in _KINDS_ON_WEIGHTS or role == "activity":
        return
    elif is_built_in or not _is_read_by_call(layer, name):
        for weight in _weights_for(layer, role, kind, old, is_built_in):
            setattr(weight, kind, _LOOKUPS[kind](value))
    # A layer such as MultiHeadAttention has handed its arguments to the layers within it.
    for sublayer in layer._keras_sublayers() if is_built_in and not layer._keras_adopted else ():
        if name in user_code.built_in_arguments(type(sublayer)):
            setattr(sublayer, name, value)


def _is_read_by_call(layer: "Layer", name: str) -> bool:
    code = getattr(layer.call, "__code__", None)
    return code is not None and name in dict(user_code.names_in(code).attributes)


def _weights_for(
    layer: "Layer", role: str, kind: str, old: Any, is_built_in: bool
) -> list[Variable]:
    """The weights that got their regularizer or constraint from the attribute `<role>_<kind>`."""
    own = layer._keras_own_weights()
    if is_built_in:
        return [weight for weight in own if vars(weight).get("_keras_role") == role]
    named = [weight for weight in own if weight.name == role or weight is vars(layer).get(role)]
    if named:
        return [weight for weight in named if (getattr(weight, kind) is None) == (old is None)]
    return [weight for weight in own if old is not None and getattr(weight, kind) is old]
