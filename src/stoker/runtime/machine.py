"""The cores and memory that this process may really use."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

_CGROUPS = Path("/sys/fs/cgroup")
_MEMBERSHIP = Path("/proc/self/cgroup")


def usable_cores(root: Path = _CGROUPS, membership: Path = _MEMBERSHIP) -> int:
    """Physical cores, within affinity and quota. Hyperthreads only slow these kernels."""
    allowed = (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    )
    limits = [allowed, psutil.cpu_count(logical=False) or allowed]
    for folder in _cgroups(root, membership, "cpu"):
        with suppress(OSError, ValueError):
            limits.append(_quota(*(folder / "cpu.max").read_text().split()))
        with suppress(OSError, ValueError):
            files = ("cpu.cfs_quota_us", "cpu.cfs_period_us")
            limits.append(_quota(*((folder / name).read_text() for name in files)))
    return min(limits)


def usable_memory(root: Path = _CGROUPS, membership: Path = _MEMBERSHIP) -> int:
    limits: list[int] = [psutil.virtual_memory().total]
    for folder in _cgroups(root, membership, "memory"):
        for name in ("memory.max", "memory.high", "memory.limit_in_bytes"):
            with suppress(OSError, ValueError):
                limits.append(int((folder / name).read_text()))
    return min(limits)


def _quota(quota: str, period: str) -> int:
    if int(quota) <= 0:
        raise ValueError("no quota")
    return max(math.floor(int(quota) / int(period)), 1)


def _cgroups(root: Path, membership: Path, controller: str) -> Iterator[Path]:
    """This process's group and its ancestors, in version 1 or 2. A limit on any of them binds."""
    try:
        lines = membership.read_text().splitlines()
    except OSError:
        return
    for line in lines:
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            group = Path(path.lstrip("/"))
            yield from (root / controllers / each for each in (group, *group.parents))
