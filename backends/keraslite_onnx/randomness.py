"""Random draws while predicting: the contract's hash, of a key that the runtime draws."""

import math

import numpy as np

from keraslite.backend.contract import Shape, bits
from keraslite.backend.contract.program import Node
from keraslite_onnx.graph import Graph, Operand, element_type


class Word:
    """A uint64 tensor in a graph, with the operators that the functions of `bits` use."""

    def __init__(self, graph: Graph, name: Operand) -> None:
        graph.require_opset(18, "Random draws and hashes")
        self.graph, self.name = graph, name

    def _apply(self, kind: str, other: "Word | int", **attributes: str) -> "Word":
        operand = other.name if isinstance(other, Word) else np.uint64(other)
        return Word(self.graph, self.graph.op(kind, self.name, operand, **attributes))

    def _wrapping(self, kind: str, other: "Word | int") -> "Word":
        """Signed arithmetic gives the same bits, and more runtimes have it."""
        graph, operand = self.graph, other.name if isinstance(other, Word) else np.uint64(other)
        result = graph.op(kind, graph.cast(self.name, "int64"), graph.cast(operand, "int64"))
        return Word(graph, graph.cast(result, "uint64"))

    def __add__(self, other: "Word | int") -> "Word":
        return self._wrapping("Add", other)

    def __mul__(self, other: "Word | int") -> "Word":
        return self._wrapping("Mul", other)

    def __xor__(self, other: "Word | int") -> "Word":
        return self._apply("BitwiseXor", other)

    def __and__(self, other: "Word | int") -> "Word":
        return self._apply("BitwiseAnd", other)

    def __rshift__(self, other: "Word | int") -> "Word":
        return self._apply("BitShift", other, direction="RIGHT")


class _HalfWord(Word):
    """A uint32 tensor, in the low half of a uint64 one."""

    def _apply(self, kind: str, other: Word | int, **attributes: str) -> Word:
        return _HalfWord(self.graph, super()._apply(kind, other, **attributes).name)

    def _wrapping(self, kind: str, other: Word | int) -> Word:
        return _HalfWord(self.graph, super()._wrapping(kind, other).name) & bits.MASK_32


def seed(graph: Graph, node: Node) -> Operand:
    key: Operand = node.params["value"]
    if graph.file.repeatable:
        return key
    double = element_type(np.dtype("float64"))
    draw = graph.op("RandomUniform", shape=[1], dtype=double, high=2.0**53)
    fresh = graph.cast(graph.op("Squeeze", draw), "uint64")
    # The model's own keys keep its generators apart, should the runtime seed all its draws alike.
    return (Word(graph, fresh) + Word(graph, key)).name


def _bits(graph: Graph, key: Operand, shape: Shape) -> str:
    scrambled = bits.scramble(Word(graph, key))
    count = graph.op("Range", np.int64(0), graph.size(math.prod(shape)), np.int64(1))
    index = _HalfWord(graph, graph.cast(count, "uint64"))
    words = bits.hash_indices(index, scrambled & bits.MASK_32, scrambled >> 32)
    return graph.op("Reshape", words.name, graph.sizes(shape), allowzero=1)


def random_bits(graph: Graph, node: Node, key: Operand) -> str:
    return graph.cast(_bits(graph, key, node.shape), node.dtype)


def dropout(
    graph: Graph, node: Node, x: Operand, key: Operand, threshold: Operand, scale: Operand
) -> str:
    words = graph.cast(_bits(graph, key, node.params["noise_shape"]), "int64")
    is_kept = graph.op("Less", words, graph.cast(threshold, "int64"))
    return graph.op("Where", is_kept, graph.op("Mul", x, scale), np.zeros((), node.dtype))
