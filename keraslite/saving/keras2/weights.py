"""Keras 2's layout of weights: a list of layers, each with a list of arrays."""

import itertools
import re
from collections import Counter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from keraslite.backend.variables import Variable
from keraslite.saving import guards, paths
from keraslite.saving.hdf5 import Store, Stored
from keraslite.saving.keras2.layers import safe_name
from keraslite.saving.plans import Plan

_FLIPPED_BY_THEANO = ("Conv1D", "Conv2D", "Conv3D", "Conv2DTranspose")
_GATES = {"LSTMCell": 4, "GRUCell": 3}


def _root(store: Store) -> str:
    return "model_weights" if "model_weights" in store else ""


def _names(store: Store, group: str, attribute: str) -> list[str]:
    """A list of names, which may be split over numbered attributes."""
    numbered = (store.attribute(group, f"{attribute}{n}") for n in itertools.count())
    parts = itertools.takewhile(lambda part: part is not None, numbered)
    return store.attribute(group, attribute) or [name for part in parts for name in part]


def layer_names(store: Store) -> list[str]:
    """The layers of the saved model, in order, whether they have weights or not."""
    return _names(store, _root(store), "layer_names")


def holds_weights(store: Store) -> bool:
    """Whether the file has this layout."""
    return bool(layer_names(store))


def flips_kernels(store: Store) -> bool:
    """Theano convolved, where all the others correlate."""
    return "theano" in (store.attribute(path, "backend") for path in ("", _root(store)))


def listed(store: Store, group: str) -> dict[str, Stored]:
    """The arrays of a group by name, in their saved order."""
    names = _names(store, group, "weight_names")
    if absent := [name for name in names if paths.join(group, name) not in store.shapes]:
        raise guards.damaged(f"it lacks the weights {absent!s:.200} that it lists")
    return {name: store.array(paths.join(group, name)) for name in names}


def match_layers(plan: Plan, model: Any, by_name: bool = False, complete: bool = False) -> None:
    """Pair the layers that have weights by order, or by name: all of them, if `complete`."""
    store, root = plan.store, _root(plan.store)
    groups = (
        (safe_name(name), listed(store, paths.join(root, name))) for name in layer_names(store)
    )
    saved = {name: arrays for name, arrays in groups if arrays}
    layers = {layer.name: layer for layer in model.layers if layer.weights}
    if by_name:
        pairs = [(layer, saved[name]) for name, layer in layers.items() if name in saved]
    else:
        pairs = list(zip(layers.values(), saved.values(), strict=False))
    all_paired = len(pairs) == len(saved) == len(layers)
    if not (all_paired or (by_name and pairs and not complete)):
        problem = (
            f"The model has {len(layers)} layers with weights, {list(layers)!s:.300}; the file "
            f"has {len(saved)}, {list(saved)!s:.300}."
        )
        # Without names, one missing layer would shift all that follow.
        if not by_name:
            raise guards.ModelFileError(f"{problem} Use `by_name=True` to load some of them.")
        plan.mismatches.append(problem)
    for layer, arrays in pairs:
        _match_layer(plan, layer, arrays)
    own = listed(store, paths.join(root, "top_level_model_weights"))
    plan.add_layer(model, model._keras_own_weights(), list(own.values()))


def _match_layer(plan: Plan, layer: Any, arrays: dict[str, Stored]) -> None:
    """The order of the arrays depends on what was frozen at the time, so names are tried first."""
    inner = [part for part in _parts(layer) if part.weights]
    shares = [{n: a for n, a in arrays.items() if p.name in n.split("/")[:-1]} for p in inner]
    sizes_agree = [len(part.weights) for part in inner] == list(map(len, shares))
    if (
        len(inner) > 1
        and sizes_agree
        and Counter(itertools.chain(*shares)) == Counter(list(arrays))
    ):
        for part, share in zip(inner, shares, strict=True):
            _match_layer(plan, part, share)
        return
    variables = layer.trainable_weights + layer.non_trainable_weights
    # `dense/kernel_1:0` is a `kernel`.
    roles = {name: re.sub(r".*/|(_\d+)?(:\d+)?$", "", name) for name in arrays}
    names = list(arrays)
    if Counter(roles.values()) == Counter(variable.name for variable in variables):
        variables.sort(key=lambda variable: variable.name)
        names.sort(key=roles.__getitem__)
    saved = [arrays[name] for name in names]
    if len(saved) == len(variables):
        saved = _converted(layer, dict(zip(variables, saved, strict=True)), plan.store)
    plan.add_layer(layer, variables, saved)


def _parts(layer: Any) -> list[Any]:
    if not paths.is_graph(layer):
        return [layer]
    return [part for inner in layer.layers for part in _parts(inner)]


def _converted(layer: Any, saved: dict[Variable, Stored], store: Store) -> list[Stored]:
    """Undo the layouts of Theano and cuDNN."""
    for part in layer._flatten_layers():
        kind = type(part).__name__
        if kind in _FLIPPED_BY_THEANO and flips_kernels(store):
            saved[part.kernel] = saved[part.kernel].then(_flipped)
        elif kind in _GATES and part.use_bias:
            gates, bias = _GATES[kind], part.bias
            # cuDNN has two biases, end to end.
            if saved[bias].shape == (2 * gates * part.units,):
                for kernel in (part.kernel, part.recurrent_kernel):
                    saved[kernel] = saved[kernel].then(_from_cudnn, gates)
                if kind == "LSTMCell" or part.reset_after:
                    saved[bias] = saved[bias].then(_folded, bias.shape)._replace(shape=bias.shape)
    return list(saved.values())


def _flipped(kernel: NDArray[Any]) -> NDArray[Any]:
    return np.flip(kernel, tuple(range(kernel.ndim - 2)))


def _from_cudnn(kernel: NDArray[Any], gates: int) -> NDArray[Any]:
    """Each gate's block holds its transpose, row by row."""
    return np.hstack([block.reshape(block.shape[::-1]).T for block in np.hsplit(kernel, gates)])


def _folded(bias: NDArray[Any], shape: tuple[int, ...]) -> NDArray[Any]:
    folded: NDArray[Any] = bias.reshape(-1, *shape).sum(axis=0)
    return folded
