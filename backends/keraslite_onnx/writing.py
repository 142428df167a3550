"""From a program to a valid file."""

from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from keraslite.backend.contract.program import ExportError, Program
from keraslite_onnx.blocks import translate
from keraslite_onnx.graph import File, Graph, element_type, stored
from keraslite_onnx.guards import Unguarded
from keraslite_onnx.layout import ChannelsFirst
from keraslite_onnx.precision import HalvesInFloat32, Widener
from keraslite_onnx.simplify import Finisher, Simplifier

# 17 is the first with LayerNormalization, and 20 the first with Gelu.
OLDEST_OPSET, DEFAULT_OPSET = 17, 20
# A protocol buffer holds under 2 GiB. The rest of that is left for the nodes.
MOST_INTERNAL_BYTES = 2_000_000_000
# Shape inference reads small constants, so they stay in the graph.
_FEWEST_EXTERNAL_BYTES = 1024
# Runtimes map external tensors into memory if they start on a page, which is this large on Windows.
_ALIGNMENT = 1 << 16
# The second simplification knows which values the first left with a single use.
_PASSES = (Simplifier, Unguarded, Simplifier, ChannelsFirst, Finisher, Widener)


def write(
    program: Program, path: Path, version: int | None, repeatable: bool = False
) -> list[Path]:
    """Write and validate the file, and return it and any file of weights beside it."""
    opset, newest = DEFAULT_OPSET if version is None else version, onnx.defs.onnx_opset_version()
    if not isinstance(opset, int | np.integer) or not OLDEST_OPSET <= opset <= newest:
        raise ValueError(
            f"`opset_version` must be from {OLDEST_OPSET} to {newest}; received {version!r}."
        )
    given = list(program.outputs.values())
    outputs = [
        x if x.dtype == stored(like.dtype) else program.builder.apply("cast", x, dtype=like.dtype)
        for x, like in zip(HalvesInFloat32(program.builder).run(given), given, strict=True)
    ]
    for rewriter in _PASSES:
        outputs = rewriter(program.builder).run(outputs)
    file = File(program, int(opset), repeatable)
    graph = translate(Graph(file), program.inputs, dict(zip(program.outputs, outputs, strict=True)))
    graph.name = program.name
    used = _pruned(graph)
    constants = {name: array for name, array in file.constants.items() if name in used}
    opsets = [helper.make_opsetid(*pair) for pair in file.domains.items()]
    # The oldest version of the format that holds these operators, which the most runtimes read.
    oldest = helper.find_min_ir_version_for(opsets)
    model = helper.make_model(
        graph, opset_imports=opsets, ir_version=oldest, producer_name="keraslite"
    )
    paths = [path]
    if sum(array.nbytes for array in constants.values()) <= MOST_INTERNAL_BYTES:
        for name, array in constants.items():
            model.graph.initializer.append(numpy_helper.from_array(array, name))
    else:
        paths.append(path.with_name(f"{path.name}.data"))
        with paths[1].open("wb") as data:
            for name, array in constants.items():
                model.graph.initializer.append(_external(name, array, data, paths[1].name))
    path.write_bytes(model.SerializeToString())
    try:
        onnx.checker.check_model(path, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        raise ExportError(
            f"The exported file is not valid, so it was not written: {error}"
        ) from None
    return paths


def _subgraphs(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    return (attribute.g for attribute in node.attribute if attribute.HasField("g"))


def _pruned(graph: onnx.GraphProto) -> set[str]:
    """Remove the nodes whose results nothing uses, and return the names that are used."""
    used = {output.name for output in graph.output}
    for position in reversed(range(len(graph.node))):
        node = graph.node[position]
        if used.isdisjoint(node.output):
            del graph.node[position]
            continue
        if node.op_type in ("LSTM", "GRU", "RNN"):
            # A runtime then need not store the outputs of every step.
            node.output[0] = node.output[0] if node.output[0] in used else ""
        used.update(filter(None, node.input), *map(_pruned, _subgraphs(node)))
    return used


def _external(name: str, array: NDArray[Any], data: IO[bytes], location: str) -> onnx.TensorProto:
    """A tensor whose values are appended to `data`, with no copy of them in memory."""
    if array.nbytes < _FEWEST_EXTERNAL_BYTES or array.dtype == object:
        return numpy_helper.from_array(array, name)
    if array.nbytes >= 16 * _ALIGNMENT:
        data.write(bytes(-data.tell() % _ALIGNMENT))
    tensor = onnx.TensorProto(name=name, dims=array.shape, data_type=element_type(array.dtype))
    tensor.data_location = onnx.TensorProto.EXTERNAL
    for key, value in (("location", location), ("offset", data.tell()), ("length", array.nbytes)):
        tensor.external_data.add(key=key, value=str(value))
    data.write(array.astype(array.dtype.newbyteorder("<"), copy=False).data)
    return tensor
