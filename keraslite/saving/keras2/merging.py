"""Keras 2's merging layers, which treated masks otherwise."""

import functools
from typing import Any

from keraslite import layers, ops
from keraslite.layers.core.merging import Merge
from keraslite.saving.paths import is_graph
from keraslite.serialization import register_keras_serializable


class _MergeOfKeras2(Merge):
    """Merges masked values like any others, and masks a step that is masked in any input."""

    def call(self, inputs: Any) -> Any:
        return super().call([x.with_mask(None) for x in inputs]).with_mask(None)

    def compute_mask(self, inputs: Any, mask: Any = None) -> Any:
        present = [one for one in mask or () if one is not None]
        if not present:
            return None
        axis = getattr(self, "axis", -1) % inputs[0].ndim
        if not isinstance(self, layers.Concatenate) or axis >= present[0].ndim:
            return functools.reduce(ops.logical_and, present)
        parts = [
            ops.ones(x.shape[: present[0].ndim], "bool") if one is None else one
            for x, one in zip(inputs, mask, strict=True)
        ]
        return ops.concatenate(parts, axis)


_FORMER = {
    base: register_keras_serializable("keraslite")(
        type(f"Keras2{base.__name__}", (_MergeOfKeras2, base), {"__module__": __name__})
    )
    for base in (
        layers.Add,
        layers.Average,
        layers.Concatenate,
        layers.Maximum,
        layers.Minimum,
        layers.Multiply,
        layers.Subtract,
    )
}


def restore_mask_rules(model: Any) -> None:
    """Only where a mask reaches a merge, since Keras 3 cannot open these classes."""
    within = model._flatten_layers()
    if any(
        tensor.mask_shape is not None
        for layer in within
        if type(layer) in _FORMER or is_graph(layer)
        for node in layer._inbound_nodes
        for tensor in node.input_tensors
    ):
        for layer in within:
            layer.__class__ = _FORMER.get(type(layer), type(layer))
