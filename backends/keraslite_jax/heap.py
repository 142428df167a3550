"""Giving memory that XLA has freed back to the system.

glibc keeps a heap for each thread, and holds on to what is freed there. XLA compiles and runs on
many threads, so a large network would leave its scraps and old weights behind in several heaps.
"""

import ctypes
import functools
import mmap
import platform
from pathlib import Path

# Less growth than this is not worth touching the pages again.
_SLACK_BYTES = 64 << 20


@functools.cache
def _has_glibc() -> bool:
    return platform.libc_ver()[0] == "glibc"


def trim() -> None:
    if _has_glibc():
        ctypes.CDLL(None).malloc_trim(0)


def _resident_bytes() -> int:
    try:
        return int(Path("/proc/self/statm").read_bytes().split()[1]) * mmap.PAGESIZE
    except OSError:
        return 0


class HighWater:
    """Trims only while the process grows, so that a steady run keeps reusing its free pages."""

    def __init__(self) -> None:
        self._bytes = 0

    def trim_if_passed(self) -> None:
        if (resident := _resident_bytes()) > self._bytes + _SLACK_BYTES:
            self._bytes = resident
            trim()
