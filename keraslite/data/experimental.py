"""The older names that many `tf.data` scripts use."""

from collections.abc import Callable

from keraslite.data.background import AUTOTUNE
from keraslite.data.dataset import Dataset
from keraslite.data.stage import INFINITE_CARDINALITY, UNKNOWN_CARDINALITY

__all__ = [
    "AUTOTUNE",
    "INFINITE_CARDINALITY",
    "UNKNOWN_CARDINALITY",
    "cardinality",
    "ignore_errors",
]

cardinality = Dataset.cardinality


def ignore_errors(log_warning: bool = False) -> Callable[[Dataset], Dataset]:
    """`Dataset.ignore_errors`, as a function to give to `Dataset.apply`.

    Args:
        log_warning: Whether to warn of each element that is left out.
    """
    return lambda dataset: dataset.ignore_errors(log_warning)
