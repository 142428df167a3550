"""How a backend would like `predict` and `evaluate` to be run."""

from typing import NamedTuple


class InferenceLimits(NamedTuple):
    """Upper limits for steps that treat each row alone. They change speed, never results.

    Args:
        threads: How many threads may call one compiled function at once, each on its own batches.
        merged_rows: Neighbouring batches are merged into one of at most this many rows.
        merged_bytes: Merging also stops before the step's largest array exceeds this size.
        divided_bytes: A batch whose largest array exceeds this size runs in parts that do not.
            One of several batches does so from three times this size.
            With None, every batch runs whole.
    """

    threads: int = 1
    merged_rows: int = 512
    merged_bytes: int = 4 << 20
    divided_bytes: int | None = None
