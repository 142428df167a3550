"""What fine-tuning changes and Keras's layout cannot hold: LoRA's factors, and what is frozen.

Keras's layout has each adapted weight with its update merged in. Its configs say nothing of the
layers that another layer builds, such as the projections of MultiHeadAttention.
"""

import functools
from typing import Any

import numpy as np

from keraslite.backend.variables import assign_together
from keraslite.backend.watching import next_serial
from keraslite.layers.layer import Layer
from keraslite.layers.lora import LoRALayer, adapter_of
from keraslite.saving import paths
from keraslite.saving.plans import Plan


def _adapted(owners: dict[str, Any]) -> dict[str, LoRALayer]:
    return {path: x for path, x in owners.items() if isinstance(x, LoRALayer) and x.lora_enabled}


def collect(owners: dict[str, Any]) -> dict[str, Any]:
    """The entries for keraslite's extra state. A model that trains every weight needs none."""
    layers = {path: owner for path, owner in owners.items() if isinstance(owner, Layer)}
    state: dict[str, Any] = {}
    if adapted := _adapted(owners):
        # The frozen weight is kept too: subtracting the update again would round it differently.
        state["lora"] = {
            path: {
                "rank": layer.lora_rank,
                "alpha": layer.lora_alpha,
                "weights": [variable.read().host() for variable in adapter_of(layer)],
            }
            for path, layer in adapted.items()
        }
    for layer in layers.values():  # The flags should be those that a `build` would leave.
        layer._keras_pass_freezing_on(next_serial())
    if any(map(_has_frozen, layers.values())):
        state["trainable"] = {
            path: [layer._trainable, [weight.trainable for weight in layer._keras_own_weights()]]
            for path, layer in layers.items()
        }
    return state


def _has_frozen(layer: Layer) -> bool:
    weights = layer._keras_own_weights()
    return not layer._trainable or any(w.trainable != layer._keras_adopted[w] for w in weights)


def prepare(model: Layer, state: dict[str, Any]) -> None:
    """Give a model that was just made from its config the factors and flags of the saved one."""
    if "lora" not in state and "trainable" not in state:
        return
    for path, layer in paths.walk(model).items():
        saved = state.get("lora", {}).get(path)
        if saved and isinstance(layer, LoRALayer) and layer.built:
            if not layer.lora_enabled:
                layer.enable_lora(saved["rank"])
            layer.lora_alpha = saved["alpha"]
        if isinstance(layer, Layer) and path in state.get("trainable", {}):
            is_trainable, flags = state["trainable"][path]
            layer._keras_set_trainable(bool(is_trainable), next_serial())
            for weight, flag in zip(layer._keras_own_weights(), flags, strict=False):
                weight.trainable = bool(flag)


def match(plan: Plan, owners: dict[str, Any], state: dict[str, Any]) -> None:
    """Where the file's factors fit, they replace the merged weight, which is loaded in any case."""

    def restore(layer: LoRALayer, arrays: list[Any]) -> None:
        if not plan.mismatches:  # This layer's may be among the weights that are skipped.
            assign_together(adapter_of(layer), arrays)

    for path, layer in _adapted(owners).items():
        saved = state.get("lora", {}).get(path)
        if saved and saved["alpha"] == layer.lora_alpha:
            shapes = [variable.shape for variable in adapter_of(layer)]
            if shapes == list(map(np.shape, saved["weights"])):
                plan.add_hook(layer, functools.partial(restore, layer, saved["weights"]))
