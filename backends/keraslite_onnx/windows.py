"""Convolution, pooling and resizing of (batch, channels, *space)."""

from typing import Any

import numpy as np

from keraslite.backend.contract import Shape
from keraslite.backend.contract.program import Node
from keraslite.backend.contract.sizes import all_known, identical, larger
from keraslite_onnx.graph import Graph, Operand, integers


def _padding(node: Node, window: Shape) -> dict[str, Any] | None:
    """The attribute that makes the operator pad as `node` does, if there is one."""
    margins = node.params.get("padding") or [(0, 0)] * len(window)
    if all_known(margins):
        return {"pads": [int(pair[side]) for side in (0, 1) for pair in margins]}
    if max(node.params.get("dilation", [1])) > 1:
        return None
    axes = zip(node.operands[0].shape[2:], window, node.params["strides"], margins, strict=True)
    for length, size, step, pair in axes:
        total = larger(size - 1 - (length - 1) % step, 0)
        if step > size or not identical(pair, (total // 2, total - total // 2)):
            return None
    return {"auto_pad": "SAME_UPPER"}


def _steps(node: Node) -> dict[str, Any]:
    strides, dilations = (list(node.params[key]) for key in ("strides", "dilation"))
    return {"strides": strides, "dilations": dilations, "group": node.params["groups"]}


def conv(graph: Graph, node: Node, x: Operand, *weights: Operand) -> str:
    window = node.operands[1].shape[2:]
    if (padding := _padding(node, window)) is None:
        before, after = zip((0, 0), (0, 0), *node.params["padding"], strict=True)
        x = graph.op("Pad", x, graph.sizes([*before, *after]))
    stated = {"kernel_shape": list(map(int, window))} if all_known(window) else {}
    return graph.op("Conv", x, *weights, **stated, **_steps(node), **padding or {})


def conv_transpose(graph: Graph, node: Node, x: Operand, kernel: Operand, *bias: Operand) -> str:
    source, weights = node.operands[:2]
    strides, dilation = node.params["strides"], node.params["dilation"]
    space, crop = node.params["space"], node.params.get("crop", [(0, 0)] * len(strides))
    cropping = [pair[side] for side in (0, 1) for pair in crop]
    axes = zip(space, source.shape[2:], weights.shape[2:], strides, dilation, strict=True)
    # The positions that no window reaches, which are fewer than a stride.
    extras = [new - (old - 1) * step - (size - 1) * rate - 1 for new, old, size, step, rate in axes]
    if all_known(extras):
        attributes = _steps(node) | {"output_padding": list(map(int, extras)), "pads": cropping}
        return graph.op("ConvTranspose", x, kernel, *bias, **attributes)
    spread = graph.op("ConvTranspose", x, kernel, **_steps(node))
    after = [extra - pair[1] for extra, pair in zip(extras, crop, strict=True)]
    padded = graph.op("Pad", spread, graph.sizes([0, 0, *(-x for x, _ in crop), 0, 0, *after]))
    for vector in bias:
        column = graph.op("Reshape", vector, integers([-1] + [1] * len(extras)))
        padded = graph.op("Add", padded, column)
    return padded


def pool(graph: Graph, node: Node, x: Operand) -> str:
    window, strides = list(node.params["window"]), list(node.params["strides"])
    kind = "AveragePool" if node.params.get("kind") == "average" else "MaxPool"
    padding = _padding(node, node.params["window"])
    assert padding is not None, "other poolings are recorded as primitives"
    return graph.op(kind, x, kernel_shape=window, strides=strides, **padding)


def resize(graph: Graph, node: Node, x: Operand) -> str:
    return graph.op("Resize", x, "", "", graph.sizes(node.shape), mode="linear")


def repeat(graph: Graph, node: Node, x: Operand) -> str:
    scales = np.array(node.params["factors"], np.float32)
    rounding = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    return graph.op("Resize", x, "", scales, mode="nearest", **rounding)
