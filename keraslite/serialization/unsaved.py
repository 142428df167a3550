"""Functions without a name that were set on a layer later. A file keeps only their place.

The weights matter more than such a function, which is often a hook or serves only training. So the
model is saved, and a loaded one raises where it would have called the function.
"""

import warnings
from typing import Any, NoReturn


def _explanation(key: str) -> str:
    return (
        f"The function `{key}` has no name, so the model's file does not hold it. Set it again "
        f"after loading, or pass `custom_objects={{{key!r}: function}}`."
    )


def warn(key: str) -> None:
    warnings.warn(_explanation(key), stacklevel=2)


class Function:
    """Takes the place of such a function. `key` is its name in `custom_objects`."""

    def __init__(self, key: str) -> None:
        self.key = key

    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise ValueError(_explanation(self.key))
