"""The graph of calls between a functional model's inputs and outputs."""

from collections import Counter
from typing import Any

from keraslite.backend import tree
from keraslite.backend.tensor import as_tensor
from keraslite.layers.calls import convert
from keraslite.layers.layer import Layer
from keraslite.symbolic import KerasTensor, Node


class Graph:
    def __init__(self, inputs: Any, outputs: Any) -> None:
        self.input_structure, self.output_structure = inputs, outputs
        self.inputs, self.outputs = tree.flatten(inputs), tree.flatten(outputs)
        for tensor in (*self.inputs, *self.outputs):
            if not isinstance(tensor, KerasTensor) or tensor.history is None:
                raise ValueError(
                    "A model's inputs and outputs must be symbolic tensors that come from "
                    f"keraslite.Input; received {tensor!r:.80}."
                )
        self.nodes = self._find_nodes()
        sources = [x.history.node for x in self.inputs if not x.history.node.input_tensors]
        self.operations = list({node.operation: None for node in (*sources, *self.nodes)})
        self.layers = [operation for operation in self.operations if isinstance(operation, Layer)]
        for name, count in Counter(layer.name for layer in self.layers).items():
            if count > 1:
                raise ValueError(
                    f"{count} layers of the model are named {name!r}. Names must differ."
                )

    def _find_nodes(self) -> list[Node]:
        """The calls that the outputs need, in the order they were made."""
        given, found, pending = set(self.inputs), set(), list(self.outputs)
        while pending:
            tensor = pending.pop()
            node = tensor.history.node
            if tensor in given or node in found:
                continue
            if not node.input_tensors:
                raise ValueError(
                    f"The outputs depend on {tensor.name!r}, which is not among the model's inputs."
                )
            found.add(node)
            pending.extend(node.input_tensors)
        return sorted(found, key=lambda node: node.serial)

    def run(self, inputs: Any) -> Any:
        given = tree.flatten(inputs)
        if len(given) != len(self.inputs):
            raise ValueError(
                f"The model takes {len(self.inputs)} input(s), but received {len(given)}."
            )
        values = {symbol: _conform(x, symbol) for symbol, x in zip(self.inputs, given, strict=True)}

        def fill(structure: Any) -> Any:
            return tree.map_structure(
                lambda x: values[x] if isinstance(x, KerasTensor) else x, structure
            )

        for node in self.nodes:
            args, kwargs = fill((node.args, node.kwargs))
            results = tree.flatten(node.operation(*args, **kwargs))
            for symbol, result in zip(tree.flatten(node.outputs), results, strict=True):
                if isinstance(symbol, KerasTensor):
                    values.setdefault(symbol, result)
        return fill(self.output_structure)


def _conform(value: Any, symbol: KerasTensor) -> Any:
    """`value` in the dtype and rank that the Input declared, or an error if its shape differs."""
    x = as_tensor(convert(value, None))
    mask = x._keras_mask
    if x.ndim == symbol.ndim + 1 and x.shape[-1] == 1:
        x = x.reshape(x.shape[:-1])
    elif x.ndim == symbol.ndim - 1 and symbol.shape[-1] == 1:
        x = x.reshape((*x.shape, 1))
    pairs = zip(x.shape[1:], symbol.shape[1:], strict=False)
    if x.ndim != symbol.ndim or any(wanted not in (None, size) for size, wanted in pairs):
        raise ValueError(
            f"Input {symbol.name!r} expects shape {symbol.shape}, but received {x.shape}."
        )
    return as_tensor(x, symbol.dtype).with_mask(mask)
