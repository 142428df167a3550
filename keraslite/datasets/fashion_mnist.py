"""Fashion-MNIST: pictures of clothing, by Zalando Research."""

import functools

from keraslite.datasets import sources
from keraslite.datasets.idx import read_idx_splits

CHECKSUMS = {
    "train-images-idx3-ubyte.gz": "3aede38d61863908ad78613f6a32ed271626dd12800ba2636569512369268a84",  # noqa: E501
    "train-labels-idx1-ubyte.gz": "a04f17134ac03560a47e3764e11b92fc97de4d1bfaf8ba1a3aa29af54cc90845",  # noqa: E501
    "t10k-images-idx3-ubyte.gz": "346e55b948d973a97e58d2351dde16a484bd415d4595297633bb08f03db6a073",
    "t10k-labels-idx1-ubyte.gz": "67da17c76eaffca5446c3361aaab5c3cd6d1c2608764d35dfb1850b086bf8dd5",
}


def load_data(folder: sources.Location | None = None) -> sources.Splits:
    """60,000 training and 10,000 test images, uint8 (N, 28, 28), with labels (N,) from 0 to 9.

    With `folder` nothing is downloaded: it holds the four IDX files, gzipped or not.
    """
    if folder is not None:
        return read_idx_splits(functools.partial(sources.require, folder))
    return read_idx_splits(
        lambda name: sources.download(name, CHECKSUMS[name], name, "fashion-mnist")
    )
