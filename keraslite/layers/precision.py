"""Keeping whole numbers exact: integer data must not wrap, and indices must not be rounded.

Integer data are widened where they enter a model. Layers that keep an image's dtype, and the
caller, get such data back in the dtype that they came in.

A 16-bit layer casts its float arguments, which would round token ids that came through a float
`Input`. So the first such cast in a model runs the model abstractly, to find the arguments that
end up as integers. Those are left as they are.
"""

import contextlib
from contextvars import ContextVar
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from keraslite.backend import checks, phase, tree
from keraslite.backend.contract import DType, Spec, is_float
from keraslite.backend.frames import Frame, Mode, current_frame, observer
from keraslite.backend.interruptions import isolated
from keraslite.backend.tensor import Tensor, as_tensor, is_array
from keraslite.layers import calls

# A layer, and the position of one tensor among its flattened arguments.
Argument: TypeAlias = tuple[Any, int]

# After these, values are features and no longer the ids that went in.
_MIXING_PRIMITIVES = ("matmul", "conv")
_INT64: DType = np.dtype("int64")
_LARGEST = np.iinfo(_INT64).max


def widened(value: Any, booleans: bool = False, int32: bool = False) -> Any:
    """An array of integers as int64, in which arithmetic on data is exact or raises an error.

    Args:
        value: Anything. What is not such an array is returned as it is.
        booleans: Whether booleans are data too, and not a mask.
        int32: Whether the value is surely data. Otherwise int32 stays, as the dtype of indices,
            and so does uint64, unless it is a host array that int64 holds.
    """
    if not is_array(value) or isinstance(value, np.generic):
        return value
    array = value if isinstance(value, np.ndarray | Tensor) else as_tensor(value)
    kind, size = array.dtype.kind, array.dtype.itemsize
    if kind == "u" and size == 8:
        fits = isinstance(array, np.ndarray) and array.max(initial=0) <= _LARGEST
        is_data = fits or (int32 and array.ndim > 0)  # A scalar is a random key.
        if is_data and not fits:
            _require_signed(as_tensor(array))
    else:
        is_data = kind == "u" or (kind == "i" and (size < 4 or int32)) or (kind == "b" and booleans)
    if not is_data:
        return value
    wide = calls.cast(array, _INT64)
    if array.dtype != _INT64 and (call := _outermost.get(None)):
        call.originals[id(wide.raw)] = wide, array
    return wide


def _require_signed(x: Tensor) -> None:
    checks.require(
        x <= _LARGEST,
        lambda: ValueError(
            f"Integer data are computed in int64, which cannot hold the value {x.host().max()}. "
            "Pass floats or, if these are hashes, the same bits as .view('int64')."
        ),
    )


def narrowed(nested: Any) -> Any:
    """`nested`, with each tensor that `widened` made in this call back in the dtype it came in.

    If there is no such tensor, the result is `nested` itself.
    """
    if not (given := _outermost.get().originals):
        return nested
    leaves, structure = tree.split(nested)
    found = [given.get(id(leaf.raw)) if isinstance(leaf, Tensor) else None for leaf in leaves]
    if not any(found):
        return nested
    pairs = zip(leaves, found, strict=True)
    return tree.join(structure, [_restored(x, entry[1]) if entry else x for x, entry in pairs])


def _restored(wide: Tensor, original: Any) -> Tensor:
    # With the tensor itself, a compiled step that only looks up ids needs neither cast.
    narrow = original if isinstance(original, Tensor) else as_tensor(wide, original.dtype)
    return narrow.with_mask(wide._keras_mask)


class _IndexSearch:
    """Follows the float arguments of 16-bit layers through an abstract run."""

    def __init__(self) -> None:
        # Whether each argument that was met reaches a cast to integers.
        self.is_index: dict[Argument, bool] = {}
        # By the id of a tensor's spec, which is kept alive: the arguments that it comes from.
        self._sources: dict[int, tuple[Spec, set[Argument]]] = {}

    def _sources_of(self, tensor: Tensor) -> set[Argument]:
        return self._sources.get(id(tensor.raw), (None, set()))[1]

    def follow(self, argument: Argument, tensor: Tensor, dtype: DType) -> Tensor:
        """A stand-in for `tensor` in `dtype`, whose uses are traced back to `argument`."""
        spec = Spec(tensor.shape, dtype)
        self._sources[id(spec)] = spec, {argument, *self._sources_of(tensor)}
        self.is_index.setdefault(argument, False)
        return Tensor(spec).with_mask(tensor._keras_mask)

    def observe(self, name: str, operands: Any, _params: Any, result: Spec | None) -> None:
        sources = set().union(*map(self._sources_of, operands))
        if not sources or result is None or name.startswith(_MIXING_PRIMITIVES):
            return
        if is_float(result.dtype):
            self._sources[id(result)] = result, sources
        elif name == "cast" and result.dtype.kind in "iu":
            self.is_index |= dict.fromkeys(sources, True)


class _Findings:
    """What the searches of one outermost layer have found, while it has these sublayers."""

    def __init__(self, sublayers: list[Any]) -> None:
        self.sublayers = sublayers
        self.is_index: dict[Argument, bool] = {}


class _Call:
    """The outermost call under way, as it was made."""

    findings: _Findings | None = None

    def __init__(self, layer: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.layer, self.args, self.kwargs = layer, args, dict(kwargs)
        self.phase = phase.current_phase.get()
        # By the id of a widened tensor's array: the tensor, kept alive, and what it was made from.
        self.originals: dict[int, tuple[Tensor, Tensor | NDArray[Any]]] = {}


_outermost: ContextVar[_Call] = ContextVar("outermost_call")
_search: ContextVar[_IndexSearch | None] = ContextVar("index_search", default=None)


def begin_call(layer: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    """Note an outermost call, in case a layer within it needs a search."""
    _outermost.set(_Call(layer, args, kwargs))


def outermost_arguments() -> tuple[Any, ...]:
    """The positional and the keyword arguments of the outermost call, if there is one."""
    call = _outermost.get(None)
    return () if call is None else (call.args, call.kwargs)


def to_half(layer: Any, leaves: list[Any], dtype: DType) -> list[Any]:
    """The arguments of `layer` as tensors, with floats in the 16-bit `dtype` unless indices."""
    search = _search.get()
    converted = []
    for position, leaf in enumerate(leaves):
        value = calls.convert(leaf, None)
        if isinstance(value, Tensor) and is_float(value.dtype):
            if search is not None:
                value = search.follow((layer, position), value, dtype)
            elif value.dtype != dtype and not _is_index((layer, position)):
                value = calls.convert(leaf, dtype)
        converted.append(value)
    return converted


def _is_index(argument: Argument) -> bool:
    call = _outermost.get()
    findings = call.findings = call.findings or _findings_of(call.layer)
    known = findings.is_index
    if argument not in known:
        found = {argument: False} | _searched(call)
        known |= {key: is_index or known.get(key, False) for key, is_index in found.items()}
        # The search may have built the layer, and so made sublayers.
        findings.sublayers = call.layer._keras_sublayers()
        vars(call.layer)["_keras_indices"] = findings
    return known[argument]


def _findings_of(layer: Any) -> _Findings:
    findings: _Findings | None = vars(layer).get("_keras_indices")
    sublayers = layer._keras_sublayers()
    return findings if findings and findings.sublayers == sublayers else _Findings(sublayers)


@isolated
def _searched(call: _Call) -> dict[Argument, bool]:
    search = _IndexSearch()
    _search.set(search)
    observer.set(search.observe)
    calls.current_pass.set(None)
    phase.current_phase.set(call.phase)
    current_frame.set(None)
    # A layer that needs values ends the search early. The real call reports any true error, and
    # a lookup refuses indices that 16 bits may have rounded.
    with contextlib.suppress(Exception), Frame(Mode.ABSTRACT):
        call.layer._keras_run(*call.args, **call.kwargs)
    return search.is_index
