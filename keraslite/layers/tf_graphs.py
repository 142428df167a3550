"""Calling a layer within the `map` of a real `tf.data.Dataset`, which traces its function.

The call becomes one node of TensorFlow's graph, which runs the layer on NumPy arrays. TensorFlow is
never imported here: it is used only once the program has loaded it.
"""

import sys
import threading
import weakref
from contextvars import copy_context
from typing import TYPE_CHECKING, Any

import numpy as np

from keraslite.backend import dtypes, tree
from keraslite.symbolic import KerasTensor

if TYPE_CHECKING:
    from keraslite.layers.layer import Layer

# TensorFlow's threads take turns with a layer, so that no two make the same random draw.
_locks: "weakref.WeakKeyDictionary[Layer, threading.Lock]" = weakref.WeakKeyDictionary()


def is_traced(args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """Whether TensorFlow is tracing a function, and the arguments hold some of its tensors."""
    tf = sys.modules["tensorflow"]
    if not hasattr(tf, "is_symbolic_tensor") or tf.executing_eagerly():
        return False
    return any(map(tf.is_symbolic_tensor, tree.flatten((args, kwargs))))


def call(layer: "Layer", args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    # Run from C, this is out of reach of AutoGraph, which rewrites the Python that a trace calls.
    return copy_context().run(_as_node, layer, args, kwargs)


def _as_node(layer: "Layer", args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    tf = sys.modules["tensorflow"]
    if layer._keras_runs_on_host and args and isinstance(args[0], list) and len(args[0]) == 1:
        args = (tf.stack(args[0]), *args[1:])  # `vectorizer([text])` is a batch of one text.
    leaves, structure = tree.split((args, kwargs))
    traced = {place: x for place, x in enumerate(leaves) if tf.is_symbolic_tensor(x)}
    # The node outlives the trace, and so must not hold on to its tensors.
    others = [None if place in traced else x for place, x in enumerate(leaves)]
    places, lock = list(traced), _locks.setdefault(layer, threading.Lock())

    def arguments_with(values: Any) -> Any:
        given = dict(zip(places, values, strict=True))
        return tree.join(structure, [given.get(place, x) for place, x in enumerate(others)])

    symbolic = arguments_with(_symbol_for(x, layer) for x in traced.values())
    layer._keras_prepare(*symbolic)
    outputs, nesting = tree.split(layer._keras_symbolic_outputs(*symbolic))
    symbols = [output for output in outputs if isinstance(output, KerasTensor)]

    def run(*arrays: Any) -> list[Any]:
        args, kwargs = arguments_with(
            np.asarray(x, object if isinstance(x, bytes) else None) for x in arrays
        )
        with lock:
            results = tree.flatten(layer(*args, **kwargs))
        return [
            np.asarray(result, object if x.dtype == "string" else dtypes.as_dtype(x.dtype))
            for result, x in zip(results, outputs, strict=True)
            if isinstance(x, KerasTensor)
        ]

    tensors = tf.numpy_function(run, list(traced.values()), [x.dtype for x in symbols])
    for tensor, symbol in zip(tensors, symbols, strict=True):
        tensor.set_shape(symbol.shape)
    supply = iter(tensors)
    return tree.join(nesting, [next(supply) if isinstance(x, KerasTensor) else x for x in outputs])


def _symbol_for(tensor: Any, layer: "Layer") -> KerasTensor:
    if tensor.shape.rank is None:
        raise ValueError(
            f"Layer {layer.name!r} needs to know how many axes its input has, and TensorFlow does "
            "not. Say so first, as with tf.ensure_shape(image, (None, None, 3))."
        )
    return KerasTensor(tensor.shape.as_list(), tensor.dtype.name)
