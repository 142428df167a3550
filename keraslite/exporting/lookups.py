"""The layers that compute in Python. Lookups become tables, and the others are refused."""

import functools
from collections.abc import Callable
from typing import Any, cast

import numpy as np

from keraslite import ops
from keraslite.backend import tree
from keraslite.backend.contract import Spec
from keraslite.backend.tensor import HasValue, Tensor, as_tensor, primitive
from keraslite.backend.trials import without_symbols
from keraslite.exporting.recorder import Recorder
from keraslite.layers.preprocessing import crossing
from keraslite.layers.preprocessing.encoding import encode
from keraslite.layers.preprocessing.host import HostLayer
from keraslite.layers.preprocessing.index_lookup import IndexLookup

_INT64, _UINT64 = np.dtype("int64"), np.dtype("uint64")


def run_on_host(
    recorder: Recorder, original: Callable[..., Any], layer: HostLayer, inputs: Any, **kwargs: Any
) -> Any:
    if all(x.value.is_known for x in tree.flatten(inputs) if isinstance(x, HasValue)):
        return original(layer, inputs, **kwargs)
    if isinstance(layer, IndexLookup) and type(layer).call is IndexLookup.call:
        return _looked_up(recorder, layer, as_tensor(inputs))
    if type(layer).call is crossing.HashedCrossing.call:
        features = list(map(as_tensor, inputs))
        if all(x.dtype != object for x in features):
            return _crossed(recorder, cast(crossing.HashedCrossing, layer), features)
    way_round = "export the model from that layer's outputs on, and run the layer before the file"
    if type(layer).__module__.startswith("keraslite.pretrained."):
        way_round = "export `model.numeric_part()`, and prepare its inputs before the file"
    recorder.refuse(
        f"Layer {layer.name!r} ({type(layer).__name__}) computes in Python, with no counterpart "
        f"in an exported file. Instead, {way_round}."
    )


def _table(
    recorder: Recorder, x: Tensor, pairs: dict[Any, Any], default: int | str, dtype: np.dtype[Any]
) -> Tensor:
    keys = np.array(list(pairs), x.dtype)
    values = np.array(list(pairs.values()), dtype)
    params = {"keys": keys, "values": values, "default": default}
    return recorder.record("lookup", Spec(x.shape, dtype), x, **params)


def _looked_up(recorder: Recorder, layer: IndexLookup, x: Tensor) -> Tensor:
    vocabulary, is_text = layer._keras_known_vocabulary(), layer.vocabulary_dtype == "string"
    if (x.dtype == object) != (is_text and not layer.invert):
        recorder.refuse(
            f"Layer {layer.name!r} cannot take {'strings' if x.dtype == object else x.dtype}. "
            "Give the inputs' dtypes in `input_signature`."
        )
    x = x if x.dtype == object else as_tensor(x, _INT64)
    if layer.invert:
        dtype = np.dtype(object) if is_text else _INT64
        unknown: Any = layer.oov_token
        return _table(recorder, x, dict(enumerate(vocabulary.tokens)), unknown, dtype)
    pairs, size = dict(vocabulary.index_of), len(vocabulary.tokens)
    if layer.mask_token is not None:
        pairs[layer.mask_token] = layer._keras_padding_index
    unknown = layer._keras_first_oov if layer.num_oov_indices == 1 else size + 1
    indices = _table(recorder, x, pairs, unknown, _INT64)
    if not layer.num_oov_indices:
        # An unknown token is then out of range, so the runtime raises an error as `predict` does.
        indices = primitive("take", Tensor(np.append(np.arange(size), -1)), indices)
    elif layer.num_oov_indices > 1:
        if is_text or layer.oov_method != "floormod":
            recorder.refuse(
                f"Layer {layer.name!r} ({type(layer).__name__}) spreads unknown tokens over "
                f"{layer.num_oov_indices} indices by a hash, with no counterpart in an exported "
                "file. Set `num_oov_indices=1`, or export the model from that layer's outputs on."
            )
        buckets = x % layer.num_oov_indices + layer._keras_first_oov
        indices = ops.where(indices == unknown, buckets, indices)
    vectors = _encoded(indices, layer.output_mode, layer._keras_depth, layer._keras_output_dtype)
    if layer.idf_weights is None:
        return vectors
    padding = layer._keras_depth - len(layer.idf_weights)
    return ops.multiply(vectors, np.pad(layer.idf_weights, (0, padding)))


class _Words:
    """A uint64 tensor, with the operators that the hash of a cross uses."""

    def __init__(self, recorder: Recorder, tensor: Tensor) -> None:
        self.recorder, self.tensor = recorder, tensor

    def apply(self, op: str, other: "_Words | np.uint64") -> "_Words":
        operand = other.tensor if isinstance(other, _Words) else Tensor(np.array(other))
        shape = self.tensor.shape or operand.shape
        result = self.recorder.record(op, Spec(shape, _UINT64), self.tensor, operand)
        return _Words(self.recorder, result)

    __mul__ = functools.partialmethod(apply, "multiply")
    __xor__ = functools.partialmethod(apply, "xor")
    __rshift__ = functools.partialmethod(apply, "shift_right")


def _crossed(recorder: Recorder, layer: crossing.HashedCrossing, features: list[Tensor]) -> Tensor:
    layer.compute_output_shape([without_symbols(x.shape) for x in features])
    hashes: Any = _Words(recorder, Tensor(np.array(crossing.CROSS_KEY, _UINT64)))
    for x in features:
        words: Any = _Words(recorder, as_tensor(as_tensor(x, _INT64), _UINT64))
        hashes = crossing._folded(hashes, words)
    bins = as_tensor(hashes.apply("remainder", np.uint64(layer.num_bins)).tensor, _INT64)
    return _encoded(bins, layer.output_mode, layer.num_bins, layer._keras_output_dtype)


def _encoded(indices: Tensor, mode: str, depth: int, dtype: str) -> Tensor:
    """What `encode_on_host` gives: negative indices set no element."""
    if mode == "int":
        return as_tensor(indices, dtype)
    if mode == "one_hot":
        return encode(indices, mode, depth, dtype)
    return encode(ops.maximum(indices, 0), mode, depth, dtype, indices >= 0)
