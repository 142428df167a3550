"""Computing in the dtypes for which ONNX Runtime has kernels."""

import numpy as np

from keraslite.backend.contract import DType, Spec, is_float
from keraslite.backend.contract.program import Node, Nodes, Rewriter
from keraslite.backend.contract.shapes import ELEMENTWISE

_FLOAT32 = np.dtype("float32")
_ORDERING = {"less", "less_equal", "maximum", "minimum", "max", "min", "argmax", "argsort"}
_ARITHMETIC = (ELEMENTWISE - {"cast"}) | _ORDERING | {"sum", "prod", "cumsum", "matmul", "pad"}
_ARITHMETIC |= {"scatter_add", "scatter_reduce", "cumprod"}
# On booleans these are operators of their own.
_LOGIC = {"maximum", "minimum", "equal", "not_equal"}
# Integers wrap, so the low bits of a wider result are the narrow one.
_WIDER = dict.fromkeys(("bool", "int8", "int16", "uint8", "uint16"), "int32")
_WIDER |= dict.fromkeys(("uint32", "uint64"), "int64")
_FLOAT32_ONLY = {"erf", "arccos", "arctan2", "det", "conv_first", "conv_transpose_first"}


def _working_dtype(op: str, dtype: DType) -> DType:
    if op in _FLOAT32_ONLY and dtype == np.float64:
        return _FLOAT32
    if op == "max_pool_first" and dtype.kind in "biu":
        return np.dtype("float64")
    is_native = (dtype.kind == "b" and op in _LOGIC) or (op == "floor_divide" and dtype == "uint64")
    return dtype if op not in _ARITHMETIC or is_native else np.dtype(_WIDER.get(dtype.name, dtype))


class HalvesInFloat32(Rewriter):
    """Computes 16-bit floats in float32. CPU runtimes have few kernels for them, or none."""

    def spec_of(self, node: Node) -> Spec:
        is_half = is_float(node.dtype) and node.dtype.itemsize == 2
        return Spec(node.shape, _FLOAT32) if is_half else node.spec

    def rewrite(self, node: Node, operands: Nodes) -> Node:
        dtype = self.spec_of(node).dtype
        if dtype != node.dtype and node.op in ("cast", "input", "constant", "variable"):
            return self.builder.apply("cast", *operands or [node], dtype=dtype)
        return super().rewrite(node, operands)


class Widener(Rewriter):
    """Casts the operands of each operation that needs it, and its result back."""

    def rewrite(self, node: Node, operands: Nodes) -> Node:
        # The condition of `where` and the indices of a scatter keep their dtypes.
        places = {"where": (1, 2), "scatter_add": (0,), "scatter_reduce": (0,)}.get(
            node.op, range(len(operands))
        )
        dtype = operands[places[0]].dtype if operands else node.dtype
        if (wide := _working_dtype(node.op, dtype)) == dtype:
            return super().rewrite(node, operands)
        apply, constant = self.builder.apply, self.builder.constant
        if node.op == "sign" and dtype.kind == "u":
            return apply("cast", apply("cast", *operands, dtype=np.dtype(bool)), dtype=dtype)
        # Taking away 2 ** 63 gives int64 values in the order of the uint64 ones.
        is_shifted = dtype == "uint64" and node.op in _ORDERING
        for place in places:
            x = apply("cast", operands[place], dtype=wide)
            operands[place] = apply("add", x, constant(-(2**63), wide)) if is_shifted else x
        if node.op in ("equal", "not_equal", "less", "less_equal", "argmax", "argsort"):
            return super().rewrite(node, operands)
        result = self.builder.node(node.op, Spec(node.shape, wide), *operands, **node.params)
        result = apply("add", result, constant(-(2**63), wide)) if is_shifted else result
        return apply("cast", result, dtype=dtype)
