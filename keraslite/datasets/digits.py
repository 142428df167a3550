"""8x8 handwritten digits, shipped in the package. digits-LICENSE.txt has the credit and terms."""

from pathlib import Path

from keraslite.datasets import sources


def load_data() -> sources.Splits:
    """1,442 training and 355 test images, uint8 (N, 8, 8) from 0 to 16, with labels (N,) to 9.

    Every fifth image of each digit is a test image. Nothing is downloaded.

    >>> (x_train, y_train), (x_test, y_test) = load_data()
    >>> x_train.shape, y_test.shape
    ((1442, 8, 8), (355,))
    """
    return sources.read_splits(Path(__file__).with_name("digits.npz"))
