"""Splitting data in two."""

import numbers
import random
from typing import Any

import numpy as np

from keraslite import arguments
from keraslite.backend import seeds
from keraslite.backend.tracebacks import filtered
from keraslite.data import Dataset, elements
from keraslite.data.batching import Batch
from keraslite.data.ordering import Shuffle
from keraslite.data.origins import Listed
from keraslite.data.passes import Pass
from keraslite.data.stage import Stage


@filtered
def split_dataset(
    dataset: Any,
    left_size: float | None = None,
    right_size: float | None = None,
    shuffle: bool = False,
    seed: int | None = None,
    preferred_backend: str | None = None,
) -> tuple[Dataset, Dataset]:
    """Two datasets with no example in common: the first examples, and the last.

    Args:
        dataset: An array, or a list, tuple or dict of arrays; or a dataset of keraslite, TensorFlow
            or PyTorch. If `Dataset.batch` was its last step, its examples are split and batched.
        left_size, right_size: A number of examples, or a fraction of them as a float. One may be
            left out, and is then the rest.
        shuffle: Whether to shuffle once before splitting.
        seed: Decides that order, which is the one that it gives in Keras.
        preferred_backend: Changes nothing: the parts are `data.Dataset`s.

    >>> left, right = split_dataset(np.arange(5), left_size=0.6)
    >>> [int(x) for x in left], [int(x) for x in right]
    ([0, 1, 2], [3, 4])
    """
    whole = _stage_of(dataset)
    examples = _indexed(whole.source if isinstance(whole, Batch) else whole)
    count = examples.length
    left, right = _sizes(left_size, right_size, count)
    if shuffle:
        order, seed = list(range(count)), seeds.fresh_seed() if seed is None else seed
        random.Random(arguments.integer("seed", seed, 0)).shuffle(order)
        examples = Shuffle(examples, count, seed, reshuffles=False, first=np.array(order))

    def finished(part: Dataset) -> Dataset:
        if isinstance(whole, Batch):
            part = Dataset(Batch(part._keras_stage, whole.size, whole.drops, whole.padding))
        part.class_names = getattr(dataset, "class_names", None)
        return part

    return finished(Dataset(examples).take(left)), finished(Dataset(examples).skip(count - right))


def _stage_of(data: Any) -> Stage:
    if isinstance(data, list) and data and np.ndim(data[0]):
        data = tuple(data)  # As in Keras, a list holds arrays such as `[x, y]`.
    if isinstance(data, list | tuple | dict) or hasattr(data, "shape"):
        data = Dataset.from_tensor_slices(data)
    if isinstance(data, Dataset):
        return data._keras_stage
    if hasattr(data, "__len__") and hasattr(data, "__getitem__") and not isinstance(data, str):
        return Dataset.range(len(data)).map(lambda index: data[int(index)])._keras_stage
    if hasattr(data, "element_spec"):
        if data.cardinality() == -1:
            raise ValueError("A dataset with no end cannot be split.")
        return Listed(list(map(elements.owned, data.as_numpy_iterator())))
    raise TypeError(f"`dataset` must be a dataset or hold arrays; received {data!r:.80}.")


def _indexed(stage: Stage) -> Stage:
    """The stage itself if any element can be read at once, and otherwise its first pass."""
    if stage.is_endless:
        raise ValueError("A dataset with no end cannot be split.")
    return stage if stage.is_indexed else Listed(list(stage.stream(Pass.imposed(0))))


def _sizes(left: float | None, right: float | None, total: int) -> tuple[int, int]:
    def counted(name: str, size: float | None) -> int | None:
        if size is None or isinstance(size, numbers.Integral):
            return size and arguments.integer(name, size)
        return round(arguments.number(name, size, 0, 1) * total)

    first, last = counted("left_size", left), counted("right_size", right)
    if first is None and last is None:
        raise ValueError("Give `left_size`, `right_size` or both.")
    if isinstance(left, float) and isinstance(right, float) and left + right == 1:
        last = None  # Both might be rounded up.
    first = total - (last or 0) if first is None else first
    last = total - first if last is None else last
    if min(first, last) < 1 or first + last > total:
        raise ValueError(
            f"`left_size` {left} and `right_size` {right} ask for {first} and {last} of {total} "
            "examples. Each part needs at least one, and they cannot share any."
        )
    return first, last
