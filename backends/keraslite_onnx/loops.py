"""Scanning with ONNX's `Loop`.

`Scan` is the closer fit, but ONNX Runtime refuses one with no steps, and OpenVINO refuses or
miscomputes many others.
"""

from collections.abc import Callable, Sequence

import numpy as np
import onnx

from keraslite.backend.contract import Shape, Spec
from keraslite.backend.contract import expressions as algebra
from keraslite.backend.contract.program import expression_of
from keraslite.backend.contract.sizes import known
from keraslite_onnx.graph import Graph, Operand, described


def scan(
    graph: Graph,
    step: Callable[[Graph, list[str]], onnx.GraphProto],
    carry: Sequence[Operand],
    xs: Sequence[Operand],
    length: int,
    shapes: Sequence[Shape],
    reverse: bool = False,
) -> list[str]:
    """The last carry, then the outputs of all steps, stacked. One step's have these `shapes`.

    `step(inner, rows)` finishes the graph `inner`, which holds a row of each of the `xs`. Its
    result goes from the carry to the next carry and the step's outputs.
    """
    inner, steps = Graph(graph.file, graph), graph.size(length)
    count, goes_on = graph.file.fresh_name("step"), graph.file.fresh_name("goes_on")
    place = inner.op("Sub", graph.size(length - 1), count) if reverse else count
    still_goes_on = inner.op("Identity", goes_on)
    body = step(inner, [inner.op("Gather", x, place) for x in xs])
    flag = Spec((), np.dtype(bool))
    body.input.insert(0, described(count, Spec((), np.dtype("int64"))))
    body.input.insert(1, described(goes_on, flag))
    body.output.insert(0, described(still_goes_on, flag))
    results = graph.several("Loop", len(carry) + len(shapes), steps, np.True_, *carry, body=body)
    for position, shape in enumerate(shapes, len(carry)):
        if _may_be_zero(length):
            # With no step to show them, the runtime does not know the other sizes.
            sizes = graph.sizes((length, *shape))
            results[position] = graph.op("Reshape", results[position], sizes, allowzero=1)
        if reverse:
            results[position] = graph.flip(results[position], [0])
    return results


def _may_be_zero(size: int) -> bool:
    fixed = known(size)
    return algebra.bounds(expression_of(size))[0] < 1 if fixed is None else not fixed
