"""How many threads this process can keep running at once."""

import functools
import math
import os
from pathlib import Path, PurePosixPath

_MEMBERSHIP, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
# The files that hold a control group's allowance of CPU time and its period, in versions 2 and 1.
_LIMIT_FILES = (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"])


def usable_cores() -> int:
    """The cores that this process may run on, or as many as its container's quota pays for."""
    affinity = getattr(os, "sched_getaffinity", None)
    cores = len(affinity(0)) if affinity else os.cpu_count() or 1
    return math.ceil(min(cores, quota()))


@functools.cache
def quota() -> float:
    """The cores' worth of time that Linux allows this process. Infinite if there is no limit."""
    try:
        groups = [line.split(":", 2) for line in _MEMBERSHIP.read_text().splitlines()]
    except OSError:
        return math.inf
    limits = [math.inf]
    for _, controllers, path in groups:
        if not controllers or "cpu" in controllers.split(","):
            # An ancestor's limit binds too, and a container sees its own group as the root.
            own = PurePosixPath(path.lstrip("/"))
            limits += [_limit(_GROUPS / controllers / group) for group in (own, *own.parents)]
    return min(limits)


def _limit(group: Path) -> float:
    for names in _LIMIT_FILES:
        try:
            allowance, period = " ".join((group / name).read_text() for name in names).split()
        except OSError:
            continue
        if allowance.isdigit():  # No limit is written as "max" or -1.
            return int(allowance) / int(period)
    return math.inf
