"""CIFAR-10: small colour photographs, by Alex Krizhevsky, Vinod Nair and Geoffrey Hinton."""

from keraslite.datasets.cifar import Cifar
from keraslite.datasets.sources import Location, Splits

SOURCE = Cifar(
    archive="cifar-10-python.tar.gz",
    checksum="6d958be074577803d12ecdefd02955f39262c83c16fe9348329d7fe0b5c001ce",
    cached_as="cifar-10-batches-py-target_archive",
    train=tuple(f"data_batch_{number}" for number in range(1, 6)),
    test="test_batch",
)


def load_data(folder: Location | None = None) -> Splits:
    """50,000 training and 10,000 test images, uint8 (N, 32, 32, 3), with labels (N, 1) to 9.

    With `folder` nothing is downloaded: it holds cifar-10-python.tar.gz, packed or unpacked.
    """
    (x_train, y_train), (x_test, y_test) = SOURCE.load("labels", folder)
    return (x_train, y_train.astype("uint8")), (x_test, y_test.astype("uint8"))
