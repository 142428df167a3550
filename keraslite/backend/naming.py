"""Default names: `dense`, `dense_1`, and so on."""

import gc
import re
from collections import Counter

_issued: Counter[str] = Counter()


def snake_case(name: str) -> str:
    """Keras's spelling, which its files depend on: `Conv2DTranspose` is `conv2d_transpose`."""
    return re.sub(r"(?<=.)(?=[A-Z][a-z])|(?<=[a-z])(?=[A-Z])", "_", re.sub(r"\W", "", name)).lower()


def unique_name(class_name: str) -> str:
    stem = snake_case(class_name)
    count = _issued[stem]
    _issued[stem] += 1
    return f"{stem}_{count}" if count else stem


def clear_session(free_memory: bool = True) -> None:
    """Restart the numbering of default names, and collect the models that nothing refers to.

    Args:
        free_memory: Whether to run Python's garbage collector as well.
    """
    _issued.clear()
    if free_memory:
        gc.collect()
