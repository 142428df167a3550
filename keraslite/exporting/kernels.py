"""Formulas that runtimes have one kernel for, each recorded as one node.

Most substitutes first call the original, which checks the arguments and gives the shape. Its
nodes stay in use wherever the kernel does not apply.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from keraslite import activations, ops
from keraslite.backend import tree
from keraslite.backend.contract import Shape, Spec
from keraslite.backend.contract.sizes import all_known
from keraslite.backend.tensor import Tensor, as_tensor
from keraslite.exporting.recorder import Recorder
from keraslite.layers import calls
from keraslite.layers.recurrent.cells import GRUCell, LSTMCell, SimpleRNNCell
from keraslite.layers.recurrent.gated import GatedCell
from keraslite.ops.axes import listed_axes
from keraslite.ops.windows import Window, from_channels_last, to_channels_last

Original = Callable[..., Tensor]

_CELLS = {LSTMCell: "LSTM", GRUCell: "GRU", SimpleRNNCell: "RNN"}
_GATE_FUNCTIONS = (activations.sigmoid, activations.tanh, activations.relu)


def _has_kernels(recorder: Recorder, x: object, result: Tensor) -> bool:
    """Whether `x` is traced, and of a dtype for which runtimes have all their kernels."""
    is_traced = isinstance(x, Tensor) and not x.is_known and x.dtype == result.dtype
    return (
        is_traced
        and not recorder.open_gradients
        and result.dtype.name in ("float32", "float16", "bfloat16")
    )


def _arguments(function: Original, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
    signature = calls.signature_of(function)
    given = signature.defaults | signature.bind(args, kwargs)
    return [given[name] for name in signature.names]


def activation(recorder: Recorder, original: Original, *args: Any, **kwargs: Any) -> Tensor:
    result = original(*args, **kwargs)
    x, *options = _arguments(original, args, kwargs)
    if not (
        _has_kernels(recorder, x, result) and all(type(x) in (int, float, bool) for x in options)
    ):
        return result
    params = dict(zip(calls.signature_of(original).names[1:], options, strict=True))
    return recorder.record(original.__name__, result.spec, x, **params)


def softmax(recorder: Recorder, original: Original, x: Any, axis: Any = -1) -> Tensor:
    result = original(x, axis)
    if not _has_kernels(recorder, x, result) or len(axes := listed_axes(axis, x.ndim)) != 1:
        return result
    fused = recorder.record(original.__name__, result.spec, x, axis=axes[0])
    fused.logits = result.logits
    return fused


def mean(
    recorder: Recorder, original: Original, x: Any, axis: Any = None, keepdims: bool = False
) -> Tensor:
    result = original(x, axis, keepdims)
    if not _has_kernels(recorder, x, result) or not (
        axes := tuple(sorted(listed_axes(axis, x.ndim)))
    ):
        return result
    shape = tuple(size for index, size in enumerate(x.shape) if index not in axes)
    return ops.reshape(recorder.record("mean", Spec(shape, x.dtype), x, axes=axes), result.shape)


def standardize(
    recorder: Recorder, original: Callable[..., Any], *args: Any, **kwargs: Any
) -> tuple[Tensor, ...]:
    result, *statistics = original(*args, **kwargs)
    x, axes, epsilon, scale, mask, center = _arguments(original, args, kwargs)
    features: Shape = x.shape[x.ndim - len(axes) :]
    is_last = axes and tuple(axes) == tuple(range(x.ndim - len(axes), x.ndim))
    is_plain = scale is None and mask is None and center
    if is_last and is_plain and all_known(features) and _has_kernels(recorder, x, result):
        ones = Tensor(np.ones(features, x.dtype))
        result = recorder.record("layer_norm", result.spec, x, ones, epsilon=epsilon)
    return result, *statistics


def pool(recorder: Recorder, original: Original, *args: Any, **kwargs: Any) -> Tensor:
    result = original(*args, **kwargs)
    inputs, size, strides, padding, data_format = _arguments(original, args, kwargs)
    if not _has_kernels(recorder, inputs, result) or inputs.ndim > 5:
        return result
    x, spec = to_channels_last(inputs, data_format), to_channels_last(result, data_format).spec
    window = Window.over(x, size, size if strides is None else strides, padding)
    margins = tuple(window.margins(x.shape[1:-1]))
    # Where windows leave gaps, runtimes disagree on the padding that they find by themselves.
    if not all_known(margins) and any(map(int.__gt__, window.strides, window.size)):
        return result
    params = {"window": window.size, "strides": window.strides, "padding": margins}
    kind = original.__name__.removesuffix("_pool")
    return from_channels_last(recorder.record("pool", spec, x, kind=kind, **params), data_format)


def repeat(
    recorder: Recorder, original: Original, x: Any, repeats: Any, axis: int | None = None
) -> Tensor:
    result = original(x, repeats, axis)
    is_upsampling = type(repeats) is int and repeats > 1 and axis is not None
    if not (is_upsampling and _has_kernels(recorder, x, result) and 3 <= x.ndim <= 5):
        return result
    (along,) = listed_axes(axis, x.ndim)
    factors = tuple(repeats if index == along else 1 for index in range(x.ndim))
    return recorder.record("repeat", result.spec, x, factors=factors) if along else result


def over_time(
    recorder: Recorder,
    original: Callable[..., Any],
    cell: GatedCell,
    inputs: Tensor,
    states: Any,
    mask: Tensor | None,
    training: Any,
    unroll: bool,
    sequences: bool,
) -> Any:
    is_one_step = unroll and all_known(inputs.shape[0]) and inputs.shape[0] == 1
    # Unrolling changes only the speed, and would fix the length.
    result = original(cell, inputs, states, mask, training, is_one_step, sequences)
    functions = [getattr(cell, "recurrent_activation", cell.activation), cell.activation]
    may_drop = (cell.dropout or cell.recurrent_dropout) and not (
        isinstance(training, int | None) and not training
    )
    is_standard = type(cell) in _CELLS and all(x in _GATE_FUNCTIONS for x in functions)
    has_kernel = _has_kernels(recorder, result[1][0], result[1][0])
    if is_one_step or may_drop or mask is not None or not (is_standard and has_kernel):
        return result
    bias = np.zeros(math.prod(cell.kernel.shape[1:])) if cell.bias is None else cell.bias
    given = (inputs, cell.kernel, cell.recurrent_kernel, bias, *tree.flatten(states))
    last = [state.spec for state in result[1]]
    nodes = recorder.builder.group(
        "recurrent",
        [Spec((inputs.shape[0], *last[0].shape), last[0].dtype), *last],
        *recorder.nodes(*(as_tensor(x, "float32") for x in given)),
        cell=_CELLS[type(cell)],
        functions=tuple(function.__name__ for function in functions),
        reset_after=getattr(cell, "reset_after", False),
    )
    outputs, *advanced = map(recorder.tensor, nodes)
    return outputs if sequences else None, advanced
