"""A picture of a model's graph, drawn by Graphviz."""

import html
import itertools
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from keraslite import arguments, filesystem
from keraslite.console import printable


def plot_model(
    model: Any,
    to_file: Any = "model.png",
    show_shapes: bool = False,
    show_dtype: bool = False,
    show_layer_names: bool = False,
    rankdir: str = "TB",
    expand_nested: bool = False,
    dpi: int = 200,
    show_layer_activations: bool = False,
    show_trainable: bool = False,
    splines: str = "ortho",
    **kwargs: Any,
) -> Any:
    """Draw the model's layers and their connections, in the format that `to_file`'s suffix names.

    In a notebook, returns the picture. Needs Graphviz's `dot` program.

    Args:
        model: A model that has been built.
        to_file: The local path to write to.
        show_shapes: Whether each layer shows the shapes of its inputs and outputs.
        show_dtype: Whether it shows the dtype of its outputs.
        show_layer_names: Whether it shows its name.
        rankdir: "TB" draws from top to bottom, and "LR" from left to right.
        expand_nested: Whether to draw the layers within nested models.
        dpi: The dots per inch of a raster format.
        show_layer_activations: Whether each layer shows its activation.
        show_trainable: Whether it shows if it is trainable.
        splines: Graphviz's style for the arrows, such as "ortho" or "curved".
        **kwargs: None are supported.
    """
    arguments.refuse("plot_model", **kwargs)
    rankdir = arguments.one_of("rankdir", rankdir, ("tb", "lr", "bt", "rl")).upper()
    target = Path(filesystem.writable_path(to_file))
    if not model.built:
        raise ValueError(f"Model {model.name!r} has not been built. Call it, or build it, first.")
    try:
        import graphviz
    except ImportError as error:
        raise ImportError("plot_model needs Graphviz: pip install 'keraslite[plot]'.") from error
    kind = target.suffix[1:].lower() or "png"
    if kind not in graphviz.FORMATS:
        raise ValueError(f"Graphviz cannot write {kind!r}. End `to_file` in .png, .svg or .pdf.")
    dot = graphviz.Digraph(node_attr={"shape": "plain", "fontname": "Helvetica"})
    dot.attr(rankdir=rankdir, splines=splines, fontname="Helvetica", pad="0.1", nodesep="0.5")
    # In a vector format, a resolution would only crop the picture.
    dot.attr(dpi="72" if kind in ("svg", "pdf") else str(dpi))
    shown = {
        "name": show_layer_names,
        "Activation": show_layer_activations,
        "Input shape": show_shapes,
        "Output shape": show_shapes,
        "Output dtype": show_dtype,
        "Trainable": show_trainable,
    }
    drawing = _Drawing(shown, expand_nested)
    drawing.model(dot, model)
    dot.edges(drawing.edges)
    try:
        picture = dot.pipe(kind, quiet=True)
    except graphviz.ExecutableNotFound as error:
        raise ImportError(
            "plot_model needs the `dot` program: install Graphviz, as with `apt install graphviz`."
        ) from error
    target.write_bytes(picture)
    display = sys.modules.get("IPython.display")
    return display.Image(picture) if display and kind in ("png", "jpg", "jpeg") else None


@dataclass
class _Drawing:
    shown: dict[str, bool]
    expand_nested: bool
    edges: dict[tuple[str, str], None] = field(default_factory=dict)
    # Boxes are numbered, so that users' names appear only in escaped labels.
    numbers: "itertools.count[int]" = field(default_factory=itertools.count)

    def model(self, dot: Any, model: Any) -> tuple[list[str], list[str]]:
        """Draw a model. Returns the box of each of its inputs, and of each of its outputs."""
        if (graph := model._keras_graph) is None:
            # Without a graph, it is not known how the layers connect.
            boxes = [self.box(dot, layer, None) for layer in model.layers or [model]]
            return boxes[:1], boxes[-1:]
        ends: dict[Any, tuple[list[str], list[str]]] = {}
        for operation, nodes in graph.calls.items():
            if self.expand_nested and getattr(operation, "_keras_graph", None) is not None:
                with dot.subgraph(name=f"cluster_{next(self.numbers)}") as frame:
                    frame.attr(label=f"<{_text(operation.name)}>", style="dashed", labeljust="l")
                    ends[operation] = self.model(frame, operation)
            else:
                box = self.box(dot, operation, nodes[0])
                ends[operation] = [box], [box]

        def box_of(tensor: Any) -> str:
            node, position = graph.origin(tensor)
            exits = ends[node.operation][1]
            return exits[int(position) % len(exits)]

        for node in graph.nodes:
            entries = itertools.cycle(ends[node.operation][0])
            self.edges |= {(box_of(tensor), next(entries)): None for tensor in node.input_tensors}
        return list(map(box_of, graph.inputs)), list(map(box_of, graph.outputs))

    def box(self, dot: Any, operation: Any, node: Any) -> str:
        kind = _text(getattr(operation, "class_name", type(operation).__name__))
        title = (
            f"<b>{_text(operation.name)}</b> ({kind})" if self.shown["name"] else f"<b>{kind}</b>"
        )
        activation = getattr(operation, "activation", None)
        inputs, outputs = (node.input_tensors, node.output_tensors) if node else ((), ())
        facts = {
            "Activation": activation and getattr(activation, "__name__", type(activation).__name__),
            "Input shape": ", ".join(str(x.shape) for x in inputs),
            "Output shape": ", ".join(str(x.shape) for x in outputs),
            "Output dtype": ", ".join(x.dtype for x in outputs),
            "Trainable": getattr(operation, "weights", None) and str(operation.trainable),
        }
        rows = [f'<td bgcolor="#263238"><font color="white">{title}</font></td>']
        rows += [
            f'<td><font point-size="11">{name}: <b>{_text(fact)}</b></font></td>'
            for name, fact in facts.items()
            if fact and self.shown[name]
        ]
        table = "".join(f"<tr>{row}</tr>" for row in rows)
        style = 'border="0" cellborder="1" cellspacing="0" cellpadding="6"'
        dot.node(name := str(next(self.numbers)), f"<<table {style}>{table}</table>>")
        return name


def _text(value: Any) -> str:
    # Graphviz expands sequences such as \N in labels, even in HTML ones.
    return html.escape(printable(value)).replace("\\", "\\\\")
