"""Where a layer from one of Keras's files computes as its release did, and not as new layers do."""

import math
from contextvars import ContextVar
from typing import Any, NamedTuple

from keraslite.backend import tree
from keraslite.backend.contract import is_float
from keraslite.backend.tensor import Tensor
from keraslite.layers import calls
from keraslite.serialization.releases import Release


class Rule(NamedTuple):
    """What Keras did from the release `since` up to, but not in, the release `until`."""

    since: Release = (2, 0)
    until: Release = (4, 0)

    def binds(self, layer: Any) -> bool:
        release = layer._keras_release
        return release is not None and self.since <= release < self.until


class Unless:
    """A layer's flag, such as `supports_masking`, that is true unless `rule` binds the layer."""

    def __init__(self, rule: Rule) -> None:
        self.rule = rule

    def __get__(self, layer: Any, owner: type) -> bool:
        return layer is None or not self.rule.binds(layer)


# Any layer.
NO_MASK_BESIDE_OTHER_TENSORS = Rule(since=(3, 0))
NO_MASK_PASSED_ON_FROM_A_LIST = Rule(since=(3, 0), until=(3, 4))
GIVEN_MASK_IS_NOT_PASSED_ON = Rule(since=(3, 0), until=(3, 11))
A_CAST_DROPS_THE_MASK = Rule(since=(3, 5), until=(3, 14))
UNDIVIDED_ACTIVITY_PENALTY = (Rule(until=(2, 4)), Rule(since=(3, 0), until=(3, 14)))

# Recurrent layers and their wrappers.
NO_MASK_AFTER_RECURRENCE = Rule(since=(3, 16))
MASK_IS_NOT_REVERSED = Rule()
ZEROS_BEFORE_THE_FIRST_STEP = Rule(until=(3, 0))
NO_ZEROS_AT_MASKED_STEPS = Rule(until=(2, 4))
TIME_STEPS_COUNT_AS_SAMPLES = Rule(until=(3, 0))
TIME_STEPS_RUN_APART = Rule(since=(3, 0))

# Normalization.
NO_MASK_AFTER_RMS_NORMALIZATION = Rule()

# Merging layers.
MERGES_USE_MASKED_VALUES = Rule(until=(3, 4))
MERGES_MASK_WHAT_ANY_INPUT_MASKS = Rule(until=(3, 0))

# Attention and softmax.
EMPTY_SOFTMAX_IS_EVEN = Rule(until=(3, 10))
EMPTY_ATTENTION_IS_EVEN = Rule(until=(3, 16))
ATTENTION_IGNORES_THE_KEYS_MASK = Rule()
HEADS_IGNORE_CARRIED_MASKS = Rule(until=(2, 10))
HEADS_CONSUME_CARRIED_MASKS = Rule(since=(3, 8))

# Preprocessing.
INFERENCE_CROPS_AT_THE_WINDOWS_CORNER = Rule(since=(3, 6), until=(3, 8))
INFERENCE_DOES_NOT_CROP = Rule(since=(3, 8))
ASCII_CASE_AND_SPACES = Rule()


def before_casting(layer: Any, args: tuple[Any, ...]) -> Any:
    """The arguments of a call, without the masks that a cast to the layer's dtype loses."""

    def kept(x: Any) -> Any:
        is_cast = isinstance(x, Tensor) and is_float(x.dtype) and x.dtype != layer.compute_dtype
        return x.with_mask(None) if is_cast else x

    drops = layer.autocast and A_CAST_DROPS_THE_MASK.binds(layer)
    return tree.map_structure(kept, args) if drops else args


def masks(layer: Any, given: dict[str, Any], first: Any, mask: Any) -> tuple[Any, Any]:
    """The mask that `call` gets, and the one that `compute_mask` gets.

    `given` has the arguments of the call by name, and `first` is the first of them. `mask` is what
    a new layer gives to both.
    """
    received = passed_on = mask
    if NO_MASK_BESIDE_OTHER_TENSORS.binds(layer) and sum(map(_has_tensor, given.values())) > 1:
        received = given.get("mask")
    if GIVEN_MASK_IS_NOT_PASSED_ON.binds(layer):
        passed_on = calls.masks_of(first)
    if NO_MASK_PASSED_ON_FROM_A_LIST.binds(layer) and tree.is_nested(first):
        passed_on = None
    return received, passed_on


def _has_tensor(value: Any) -> bool:
    return any(isinstance(leaf, Tensor) for leaf in tree.flatten(value))


# How many rows of the batch each sample has become, where a wrapper joined batch and time.
rows_per_sample: ContextVar[Any] = ContextVar("rows_per_sample", default=1)
# The layer that a wrapper from Keras is running without its activity penalty.
unpenalized: ContextVar[Any] = ContextVar("unpenalized", default=None)


def activity_divisor(layer: Any, output: Tensor) -> Any:
    """What the activity penalty of `output` is divided by: as a rule, the number of samples."""
    if unpenalized.get() is layer:
        return math.inf
    if not output.ndim or any(rule.binds(layer) for rule in UNDIVIDED_ACTIVITY_PENALTY):
        return 1
    return output.shape[0] // rows_per_sample.get()
