"""CIFAR-100: small colour photographs, by Alex Krizhevsky, Vinod Nair and Geoffrey Hinton."""

from keraslite import arguments
from keraslite.datasets.cifar import Cifar
from keraslite.datasets.sources import Location, Splits

SOURCE = Cifar(
    archive="cifar-100-python.tar.gz",
    checksum="85cd44d02ba6437773c5bbd22e183051d648de2e7d6b014e1ef29b855ba677a7",
    cached_as="cifar-100-python-target_archive",
    train=("train",),
    test="test",
)


def load_data(label_mode: str = "fine", *, folder: Location | None = None) -> Splits:
    """50,000 training and 10,000 test images, uint8 (N, 32, 32, 3), with labels (N, 1).

    With `folder` nothing is downloaded: it holds cifar-100-python.tar.gz, packed or unpacked.

    Args:
        label_mode: "fine" for the 100 classes, or "coarse" for the 20 that they are grouped in.
    """
    label_mode = arguments.one_of("label_mode", label_mode, ("fine", "coarse"))
    return SOURCE.load(f"{label_mode}_labels", folder)
