"""A model as a table."""

import contextlib
import io
import itertools
import re
import shutil
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from keraslite.backend import dtypes, processes
from keraslite.backend.imports import keeping_random_states
from keraslite.console import can_show, is_interactive_logging_enabled, legible, write
from keraslite.layers import calls
from keraslite.layers.layer import Layer

if TYPE_CHECKING:
    from keraslite.models.graph import Graph

# Importing rich draws from Python's global generator, which the user may have seeded.
with keeping_random_states():
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text


def print_summary(
    model: Any,
    line_length: int | None,
    positions: Sequence[float] | None,
    print_fn: Callable[[str], Any] | None,
    expand_nested: bool,
    show_trainable: bool,
    layer_range: Sequence[str] | None,
) -> None:
    branches = model._keras_is_functional and not _is_chain(model._keras_graph)
    headers = ["Layer (type)", "Output Shape", "Param #"]
    headers += ["Connected to"] * branches + ["Trainable"] * show_trainable
    natural = 88 + 20 * branches + 12 * show_trainable
    room = shutil.get_terminal_size((natural, 24)).columns
    width = line_length or max(min(natural, room), 40)
    edges = list(positions or ([0.3, 0.56, 0.72, 1.0] if branches else [0.45, 0.8, 1.0]))
    if show_trainable and len(edges) < len(headers):
        edges = [*(edge * 0.84 for edge in edges), edges[-1]]
    lines = box.HEAVY_HEAD if can_show("━") else box.ASCII
    table = Table(*_columns(headers, edges, width), width=width, box=lines, show_lines=True)
    for cells in _rows(model, _within(_parts(model), layer_range), expand_nested, 0):
        table.add_row(*(cells[header] for header in headers))
    if print_fn is None and not is_interactive_logging_enabled():
        print_fn = write
    buffer = io.StringIO()
    # Cells are Text, never markup, so that a name such as "[red]" is shown as it is.
    console = (
        Console(file=buffer, force_terminal=False, force_jupyter=False) if print_fn else Console()
    )
    console.width = max(width, 60)
    console.quiet = not print_fn and processes.index() > 0
    console.print(Text(f'Model: "{legible(model.name)}"', "bold"), table, *_totals(model), sep="\n")
    if print_fn:
        print_fn(buffer.getvalue())


def _is_chain(graph: "Graph") -> bool:
    one_per_depth = len(set(graph.depths.values())) == len(graph.nodes) == len(graph.operations)
    return one_per_depth and all(len(node.input_tensors) <= 1 for node in graph.nodes)


def _columns(headers: list[str], edges: list[float], width: int) -> list[Column]:
    if len(edges) != len(headers):
        raise ValueError(f"`positions` needs one entry for each of {headers}; received {edges}.")
    scale = width if edges[-1] <= 1 else 1
    sizes = [int((right - left) * scale) for left, right in itertools.pairwise([0, *edges])]
    if min(sizes) < 4:
        raise ValueError(f"`line_length` {width} with `positions` {edges} leaves a column no room.")
    return [
        Column(
            header, justify="right" if header == "Param #" else "left", ratio=size, overflow="fold"
        )
        for header, size in zip(headers, sizes, strict=True)
    ]


def _parts(model: Any) -> list[Any]:
    parts: list[Any] = model._keras_graph.operations if model._keras_is_functional else model.layers
    return parts


def _within(parts: list[Any], layer_range: Sequence[str] | None) -> list[Any]:
    if layer_range is None:
        return parts
    if len(layer_range) != 2 or not all(isinstance(name, str) for name in layer_range):
        raise ValueError(f"`layer_range` must be a pair of names; received {layer_range!r}.")
    names, found = [part.name for part in parts], []
    for wanted in layer_range:
        exact = [names.index(wanted)] if wanted in names else []
        matches = exact or [i for i, name in enumerate(names) if re.match(wanted, name)]
        if not matches:
            raise ValueError(
                f"No layer matches {wanted!r} of `layer_range`. The model has {names}."
            )
        found += matches
    return parts[min(found) : max(found) + 1]


def _rows(model: Any, parts: list[Any], expand: bool, level: int) -> Iterator[dict[str, Text]]:
    graph = model._keras_graph
    for part in parts:
        nodes = graph.calls.get(part, []) if graph else []
        origins = [graph.origin(tensor) for node in nodes for tensor in node.input_tensors]
        sources = [f"{n.operation.name}[{graph.call_numbers[n]}][{i}]" for n, i in origins]
        is_layer = isinstance(part, Layer)
        kind = type(part).__name__ if is_layer else part.class_name
        indent = "   " * level + ("└ " if can_show("└") else "- ") if level else ""
        count = f"{_count(part.weights):,}" if is_layer else "0"
        yield {
            "Layer (type)": Text.assemble(
                indent, legible(part.name), " (", (legible(kind), "blue"), ")"
            ),
            "Output Shape": Text(_output_shapes(part, nodes)),
            "Param #": Text(count if getattr(part, "built", True) else f"{count} (unbuilt)"),
            "Connected to": Text(legible(", ".join(sources)) or "-"),
            "Trainable": Text("NY"[part.trainable] if is_layer and part.weights else "-", "bold"),
        }
        if expand and hasattr(part, "_keras_is_functional"):
            yield from _rows(part, _parts(part), expand, level + 1)


def _output_shapes(layer: Any, nodes: list[Any]) -> str:
    shapes = [calls.shapes_of(node.outputs) for node in nodes or layer._inbound_nodes[:1]]
    if not shapes and layer.built:
        # A subclassed model has no graph. Not every layer can be run from shapes alone.
        with contextlib.suppress(Exception):
            given = [shape for shape in layer._keras_build_shapes.values() if shape is not None]
            shapes = [layer.compute_output_shape(*given) if given else layer.output_shape]
    return legible(", ".join(dict.fromkeys(map(str, shapes)))) or "?"


def _count(variables: Sequence[Any]) -> int:
    return sum(variable.size for variable in variables)


def _totals(model: Any) -> Iterator[Text]:
    groups = {"Trainable": model.trainable_weights, "Non-trainable": model.non_trainable_weights}
    if getattr(getattr(model, "optimizer", None), "built", False):
        groups["Optimizer"] = model.optimizer.variables
    for label, variables in {"Total": [*itertools.chain(*groups.values())], **groups}.items():
        size = float(sum(v.size * dtypes.as_dtype(v.dtype).itemsize for v in variables))
        power = min(max(int(size).bit_length() - 1, 0) // 10, 4)
        memory = f"{size / 1024**power:.2f} {('B', 'KB', 'MB', 'GB', 'TB')[power]}"
        yield Text.assemble((f" {label} params: ", "bold"), f"{_count(variables):,} ({memory})")
