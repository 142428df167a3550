"""An ONNX graph that is being written, with its constants and its unknown sizes."""

import functools
import hashlib
import itertools
from collections import ChainMap
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper

from keraslite.backend.contract import DType, Spec
from keraslite.backend.contract import expressions as algebra
from keraslite.backend.contract.expressions import Expression, Factor
from keraslite.backend.contract.program import ExportError, Node, Program, expression_of
from keraslite.backend.contract.sizes import known

# The name of a value in the graph, or an array that is to become a constant.
Operand: TypeAlias = str | NDArray[Any] | np.generic

# To `Slice`, a position past the end of any axis.
LAST = np.iinfo(np.int64).max


def stored(dtype: DType) -> DType:
    """The dtype that stands for this one in the file. NumPy itself has no bfloat16."""
    return np.dtype("float32") if dtype.name == "bfloat16" else dtype


def element_type(dtype: DType) -> int:
    return helper.np_dtype_to_tensor_dtype(stored(dtype))


def integers(values: Iterable[int]) -> NDArray[np.int64]:
    return np.array(list(values), np.int64)


def described(name: str, spec: Spec) -> onnx.ValueInfoProto:
    """A value's type. An input's unknown sizes have names, which its outputs share."""
    shape = [
        algebra.name_of(expression_of(size)) if known(size) is None else known(size)
        for size in spec.shape
    ]
    shape = [None if str(size).startswith(("widest_", "varying")) else size for size in shape]
    return helper.make_tensor_value_info(name, element_type(spec.dtype), shape)


class File:
    """What all the graphs of one file share."""

    def __init__(self, program: Program, opset: int, repeatable: bool) -> None:
        self.program, self.opset, self.repeatable = program, opset, repeatable
        self.constants: dict[str, NDArray[Any]] = {}
        self.domains = {"": opset}
        self._by_content: dict[Hashable, str] = {}
        self._serials = itertools.count()

    def fresh_name(self, stem: str) -> str:
        names = (f"{stem}_{serial}" for serial in self._serials)
        return next(
            x for x in names if x not in self.program.inputs and x not in self.program.outputs
        )

    def constant(self, value: NDArray[Any] | np.generic) -> str:
        array = np.asarray(value, stored(value.dtype), order="C")
        content = repr(array.tolist()).encode() if array.dtype == object else array.data
        key = array.dtype, array.shape, hashlib.sha256(content).digest()
        if key not in self._by_content:
            self._by_content[key] = self.fresh_name("constant")
            self.constants[self._by_content[key]] = array
        return self._by_content[key]


class Graph:
    """The main graph, or that of a branch or a loop, which sees the values of its `outer` one."""

    def __init__(self, file: File, outer: "Graph | None" = None) -> None:
        self.file = file
        self.nodes: list[onnx.NodeProto] = []
        self.names: ChainMap[Node, Operand] = outer.names.new_child() if outer else ChainMap()
        self._sizes: ChainMap[Hashable, str] = outer._sizes.new_child() if outer else ChainMap()
        # What the names of new values start with: the layer that they come from.
        self.prefix = ""

    def several(self, kind: str, count: int, *operands: Operand, **attributes: Any) -> list[str]:
        inputs = [x if isinstance(x, str) else self.file.constant(x) for x in operands]
        outputs = [self.file.fresh_name(self.prefix + kind) for _ in range(count)]
        self.nodes.append(helper.make_node(kind, inputs, outputs, outputs[0], **attributes))
        return outputs

    def op(self, kind: str, *operands: Operand, **attributes: Any) -> str:
        return self.several(kind, 1, *operands, **attributes)[0]

    def require_opset(self, version: int, subject: str) -> None:
        if self.file.opset < version:
            raise ExportError(f"{subject} need an `opset_version` of {version} or more.")

    def cast(self, x: Operand, dtype: DType | str) -> str:
        return self.op("Cast", x, to=element_type(np.dtype(dtype)))

    def reduce(self, kind: str, x: Operand, axes: Sequence[int]) -> str:
        if self.file.opset < 18 and kind != "ReduceSum":
            return self.op(kind, x, axes=list(axes), keepdims=0)
        return self.op(kind, x, integers(axes), keepdims=0)

    def flip(self, x: Operand, axes: Sequence[int]) -> str:
        back = integers([-1] * len(axes))
        return self.op("Slice", x, back, back * LAST, integers(axes), back)

    def sizes(self, sizes: Sequence[int]) -> Operand:
        """An int64 vector of sizes, known or not."""
        parts: list[Operand] = []
        for is_unknown, group in itertools.groupby(sizes, lambda size: known(size) is None):
            run = list(group)
            parts += [self._sum(expression_of(x)) for x in run] if is_unknown else [integers(run)]
        if len(parts) <= 1:
            return parts[0] if parts else integers([])
        key = tuple(x if isinstance(x, str) else x.tobytes() for x in parts)
        return self._once(key, lambda: self.op("Concat", *parts, axis=0))

    def size(self, size: int) -> Operand:
        """An int64 scalar."""
        if known(size) is not None:
            return np.int64(int(size))
        vector = self._sum(expression_of(size))
        return self._once(("scalar", vector), lambda: self.op("Squeeze", vector, integers([0])))

    def floor_divide(self, x: Operand, y: Operand) -> str:
        """`Div` rounds integers towards zero, but `Mod` has the sign of the divisor."""
        return self.op("Div", self.op("Sub", x, self.op("Mod", x, y)), y)

    def _once(self, key: Hashable, make: Callable[[], str]) -> str:
        if key not in self._sizes:
            self._sizes[key] = make()
        return self._sizes[key]

    def _sum(self, expression: Expression) -> str:
        def joined(kind: str, parts: Iterable[str]) -> str:
            return functools.reduce(functools.partial(self.op, kind), parts)

        def term(factors: Sequence[Factor], scale: int) -> str:
            parts = [self._once(x, functools.partial(self._factor, x)) for x in factors]
            if scale != 1 or not parts:
                parts.append(self.file.constant(integers([scale])))
            return joined("Mul", parts)

        terms = itertools.starmap(term, expression or [((), 0)])
        return self._once(("sum", expression), lambda: joined("Add", terms))

    def _factor(self, factor: Factor) -> str:
        program = self.file.program
        if factor.kind == "max":
            return self.op("Max", *map(self._sum, factor.operands))
        if factor.kind == "floordiv":
            is_natural = all(algebra.bounds(x)[0] >= 0 for x in factor.operands)
            divide = functools.partial(self.op, "Div") if is_natural else self.floor_divide
            return divide(*map(self._sum, factor.operands))
        if factor.name in program.builder.maxima:
            return self.op("Max", *map(self._sum, sorted(program.builder.maxima[factor.name])))
        name, axis = next(
            (name, axis)
            for name, node in program.inputs.items()
            for axis, size in enumerate(node.shape)
            if known(size) is None and algebra.name_of(expression_of(size)) == factor.name
        )
        return self.op("Shape", name, start=axis, end=axis + 1)
