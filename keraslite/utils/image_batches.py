"""Reading a batch of image files, while other threads read other batches.

Pillow decodes, and NumPy resizes, without holding the interpreter's lock. But each such call hands
the lock to another thread, which costs as much as the work on a small image. So a file is read in
one call, and images of one size are resized together.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from keraslite.utils import decoding

# For larger stacks, the temporary arrays of resizing would each take fresh pages from the system.
_STACK_BYTES = 1 << 17


def read_batch(
    paths: Sequence[str],
    mode: str,
    fit: Callable[[NDArray[Any]], NDArray[Any]],
    shape: tuple[int, ...],
) -> NDArray[np.float32]:
    """The images, to which `fit` gives `shape`. It takes a stack of images that have one size."""
    batch = np.empty((len(paths), *shape), np.float32)
    stacks: dict[object, dict[int, NDArray[Any]]] = {}
    held = 0
    for row, path in enumerate(paths):
        pixels = decoding.read_pixels(path, mode)
        stacks.setdefault((pixels.shape, pixels.dtype), {})[row] = pixels
        held += pixels.nbytes
        if held >= _STACK_BYTES or row == len(paths) - 1:
            for stack in stacks.values():
                first, *rest = stack.values()
                batch[list(stack)] = fit(np.array([first, *rest]) if rest else first[None])
            stacks, held = {}, 0
    return batch
