"""The four IDX files in which MNIST and its relatives are published."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from keraslite.datasets.sources import Pair, Splits, reading

_UNSIGNED_BYTES = 8


def read_idx_splits(path_of: Callable[[str], Path]) -> Splits:
    """`path_of` gives the file for a name such as `train-images-idx3-ubyte.gz`."""

    def split(prefix: str) -> Pair:
        paths = path_of(f"{prefix}-images-idx3-ubyte.gz"), path_of(f"{prefix}-labels-idx1-ubyte.gz")
        images, labels = _read(paths[0], rank=3), _read(paths[1], rank=1)
        if len(images) != len(labels):
            raise ValueError(
                f"{paths[0]} has {len(images)} images, but {paths[1]} has {len(labels)} labels."
            )
        return images, labels

    return split("train"), split("t10k")


def _read(path: Path, rank: int) -> NDArray[np.uint8]:
    import gzip

    with reading(path) as file:
        content = file.read()
        # Browsers unpack these files and keep the .gz, so the name does not tell.
        if content.startswith(b"\x1f\x8b"):
            content = gzip.decompress(content)
        if content[:4] != bytes([0, 0, _UNSIGNED_BYTES, rank]):
            raise ValueError(f"it does not start as an IDX file of bytes with {rank} axes.")
        shape = np.frombuffer(content, ">u4", count=rank, offset=4)
        return np.frombuffer(content, np.uint8, offset=4 + 4 * rank).reshape(shape).copy()
