"""What the `*_dataset_from_*` functions share."""

import numpy as np

from keraslite.backend import seeds
from keraslite.data import Dataset
from keraslite.data.ordering import Shuffle
from keraslite.data.origins import Rows
from keraslite.data.stage import Gather, Indices, Stage


def in_batches(
    chosen: Indices,
    load: Gather,
    batch_size: int | None,
    shuffle: bool,
    seed: int | None,
    reads_files: bool,
) -> Dataset:
    """Batches of the `chosen` examples, which `load` gives by their numbers.

    They come in the chosen order first and, with `shuffle`, in a new one in each later pass.
    """
    # Later orders start from the sorted numbers, so that they do not depend on the first.
    numbers = np.sort(chosen) if shuffle else chosen
    stage: Stage = Rows(len(numbers), lambda positions: load(numbers[positions]), reads_files)
    if shuffle:
        stage = Shuffle(stage, len(numbers), seed, first=np.searchsorted(numbers, chosen))
    return Dataset(stage) if batch_size is None else Dataset(stage).batch(batch_size)


def first_order(count: int, shuffle: bool, seed: int | None) -> Indices:
    """Keras's order for this seed, so that a split holds the same examples here as there."""
    if not shuffle:
        return np.arange(count)
    seed = seeds.fresh_seed() if seed is None else seed
    return np.random.RandomState(seed % 2**32).permutation(count)
