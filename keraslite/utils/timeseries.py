"""Sliding windows over a series."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from keraslite import arguments
from keraslite.utils.pipelines import Pipeline, first_order, in_batches


def timeseries_dataset_from_array(
    data: Any,
    targets: Any,
    sequence_length: int,
    sequence_stride: int = 1,
    sampling_rate: int = 1,
    batch_size: int | None = 128,
    shuffle: bool = False,
    seed: int | None = None,
    start_index: int | None = None,
    end_index: int | None = None,
    format: str = "tf",
) -> Pipeline:
    """Batches of windows of `data[start_index:end_index]`, paired with `targets` unless it is None.

    The window that starts at `i` is `data[i], data[i + sampling_rate], ...`, and its target is
    `targets[i]`. Windows start `sequence_stride` apart. Either `format` gives a `PyDataset`.

    >>> x, y = timeseries_dataset_from_array(np.arange(5), np.arange(3, 5), 3)[0]
    >>> x.tolist(), y.tolist()
    ([[0, 1, 2], [1, 2, 3]], [3, 4])
    """
    arguments.one_of("format", format, ("tf", "grain"))
    data = np.asarray(data)
    targets = None if targets is None else np.asarray(targets)
    length = arguments.integer("sequence_length", sequence_length)
    stride = arguments.integer("sequence_stride", sequence_stride)
    rate = arguments.integer("sampling_rate", sampling_rate)
    start = arguments.integer("start_index", start_index or 0, 0)
    end = len(data) if end_index is None else arguments.integer("end_index", end_index)
    if not start < end <= len(data):
        raise ValueError(
            f"`start_index` {start} and `end_index` {end} must pick part of the {len(data)} steps."
        )
    span = (length - 1) * rate + 1
    stop = min(end - span + 1, end if targets is None else len(targets))
    if stop <= start:
        raise ValueError(
            f"There is no window: `sequence_length` and `sampling_rate` span {span} steps, and "
            f"there are {end - start}"
            + ("." if targets is None else f", with {len(targets[start:])} targets.")
        )
    starts = np.arange(start, stop, stride)
    starts, offsets = starts[first_order(len(starts), shuffle, seed)], np.arange(0, span, rate)

    def load(numbers: NDArray[Any]) -> Any:
        windows = data[starts[numbers, None] + offsets]
        return windows if targets is None else (windows, targets[starts[numbers]])

    return in_batches(len(starts), load, batch_size, shuffle, seed)
