"""Sliding windows over a series."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from keraslite import arguments
from keraslite.data import Dataset
from keraslite.utils.pipelines import first_order, in_batches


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
) -> Dataset:
    """Batches of sliding windows over a series, paired with their targets.

    The window that starts at `i` is `data[i], data[i + sampling_rate], ...`, and its target is
    `targets[i]`.

    Args:
        data: The series, with time along its first axis.
        targets: The target of the window that starts at each step. None gives only the windows.
        sequence_length: The number of steps in a window.
        sequence_stride: The distance between the starts of windows.
        sampling_rate: The distance between the steps of a window.
        batch_size: The windows in a batch. None gives single windows.
        shuffle: Whether each pass has a new order.
        seed: Decides those orders.
        start_index, end_index: Only `data[start_index:end_index]` is used.
        format: "tf" or "grain". Both give a `data.Dataset`.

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
    offsets = np.arange(0, span, rate)

    def load(firsts: NDArray[Any]) -> Any:
        windows = data[firsts[:, None] + offsets]
        return windows if targets is None else (windows, targets[firsts])

    chosen = starts[first_order(len(starts), shuffle, seed)]
    return in_batches(chosen, load, batch_size, shuffle, seed, reads_files=False)
