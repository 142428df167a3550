"""The sources of one call of `fit`: what it trains on, and what it validates on."""

import math
from collections.abc import Container
from typing import Any

from keraslite import arguments
from keraslite.training.data.adapter import Adapter
from keraslite.training.data.classes import warn_of_missing_classes
from keraslite.training.data.sources import ArraySource, Source, is_stream, open_source
from keraslite.training.data.triples import Triple, length_of, unpack_x_y_sample_weight


def sources_for_fit(
    adapter: Adapter, data: Triple, split: float, given: Any, classifies: bool, **counts: int | None
) -> tuple[Source, Source | None]:
    """`split` is `validation_split`, and `given` is `validation_data`."""
    size, steps, own_size, own_steps = (
        count if count is None else arguments.integer(name, count) for name, count in counts.items()
    )
    inputs, unweighted = adapter.needs.inputs, Adapter(adapter.needs, adapter.columns)
    if split and given is None:
        data, rows, held_out = _split_rows(adapter, data, split, classifies)
        source = ArraySource(adapter, data, rows, size, steps)
        return source, ArraySource(unweighted, data, held_out, own_size or size, own_steps)
    training = open_source(adapter, data, size, steps, carries_on=True)
    if given is None:
        return training, None
    # A list may also stand for the tuple (x, y).
    listed = isinstance(given, list) and len(given) in (2, 3) and type(given[0]) is not tuple
    is_batches = is_stream(given, inputs) and not listed
    data = (given, None, None) if is_batches else unpack_x_y_sample_weight(given)
    return training, open_source(unweighted, data, own_size or size, own_steps)


def validated_epochs(frequency: Any, epochs: int) -> Container[int]:
    """The epochs, counted from 1, that end with validation."""
    if isinstance(frequency, list | tuple | set | range):
        return frequency
    frequency = arguments.integer("validation_freq", frequency)
    return range(frequency, epochs + 1, frequency)


def _split_rows(
    adapter: Adapter, data: Triple, share: float, classifies: bool
) -> tuple[Triple, range, range]:
    """The data as read, the rows to train on, and the last `share` of them, to validate on."""
    if not 0 < arguments.number("validation_split", share, 0, 1) < 1:
        raise ValueError(f"`validation_split` must lie between 0 and 1; received {share}.")
    if not isinstance(data[0], list) and is_stream(data[0], adapter.needs.inputs):
        raise ValueError(
            f"`validation_split` needs arrays, not a {type(data[0]).__name__}. "
            "Pass `validation_data` instead."
        )
    data = adapter.read(*data)
    count = length_of(data)
    split = math.floor(count * (1 - share))
    if not 0 < split < count:
        raise ValueError(
            f"`validation_split={share}` of {count} samples leaves none for training or validation."
        )
    warn_of_missing_classes(data[1], split, classifies)
    return data, range(split), range(split, count)
