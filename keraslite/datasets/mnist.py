"""MNIST: handwritten digits, by Yann LeCun, Corinna Cortes and Christopher Burges."""

import functools
from pathlib import Path

from keraslite import filesystem
from keraslite.datasets import sources
from keraslite.datasets.idx import read_idx_splits

CHECKSUM = "731c5ac602752760c8e48fbffcf8c3b850d9dc2a2aedcf2cc48468fc17b673d1"


def load_data(
    path: sources.Location = "mnist.npz", *, folder: sources.Location | None = None
) -> sources.Splits:
    """60,000 training and 10,000 test images, uint8 (N, 28, 28), with labels (N,) from 0 to 9.

    Args:
        folder: A local folder with the file `path` or the four IDX files, gzipped or not. With it
            nothing is downloaded.
    """
    if folder is None and Path(filesystem.local_path(path)).is_dir():
        path, folder = "mnist.npz", path
    if folder is not None and sources.find(folder, str(path)) is None:
        return read_idx_splits(functools.partial(sources.require, folder))
    return sources.read_splits(sources.locate("mnist.npz", CHECKSUM, path, folder))
