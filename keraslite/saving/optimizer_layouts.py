"""The orders in which Keras 3's releases saved an optimizer's state."""

from typing import Any

from keraslite.saving.hdf5 import Stored
from keraslite.saving.plans import Plan


def in_todays_order(
    plan: Plan, model: Any, optimizer: Any, path: str, saved: list[Stored], version: str | None
) -> list[Stored]:
    """The arrays at `path` in the order of `optimizer.variables`."""
    return saved
