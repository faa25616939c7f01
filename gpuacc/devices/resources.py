"""The cores and the memory that this process may use. A container has less than its machine."""

from __future__ import annotations

import ctypes
import math
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

ROOT = Path("/")
_MEMORY_FILES = (
    ("memory.max", "memory.current", "inactive_file"),
    ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
)
"""For cgroups v2 and v1: the limit, the use, and the statistic of what is used only as a cache."""


def usable_cores() -> int:
    """Returns the cores in the affinity mask, or the CPU quota rounded up if that is less."""
    return min([_allowed_cores(), *(math.ceil(quota) for quota in _cpu_quotas())])


def free_memory() -> int | None:
    """Returns the bytes that can still be had without swapping, or `None` outside Linux."""
    amounts = []
    with suppress(OSError, ValueError):
        amounts.append(1024 * _statistic(ROOT / "proc/meminfo", "MemAvailable:"))
    for group in _control_groups("memory"):
        for limit, use, cache in _MEMORY_FILES:
            with suppress(OSError, ValueError):  # A limit of "max" is none.
                used = _number(group / use) - _statistic(group / "memory.stat", cache)
                amounts.append(max(_number(group / limit) - used, 0))
    return min(amounts, default=None)


def total_memory() -> int | None:
    """Returns the bytes of the machine, or of its container if less. It is `None` on Windows."""
    amounts = []
    with suppress(AttributeError, OSError, ValueError):
        amounts.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    for group in _control_groups("memory"):
        for limit, _, _ in _MEMORY_FILES:
            with suppress(OSError, ValueError):
                amounts.append(_number(group / limit))
    return min(amounts, default=None)


def return_freed_memory() -> None:
    """Has glibc give back what libraries have freed. It would keep hundreds of megabytes."""
    with suppress(AttributeError, OSError, TypeError):
        ctypes.CDLL(None).malloc_trim(0)


def _allowed_cores() -> int:
    with suppress(AttributeError, OSError):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def _cpu_quotas() -> Iterator[float]:
    """Yields each limit on CPU time, in cores. cgroups v2 writes "max" for none, and v1 -1."""
    for group in _control_groups("cpu"):
        with suppress(OSError, ValueError):
            quota, period = map(int, (group / "cpu.max").read_text().split())
            yield quota / period
        with suppress(OSError, ValueError):
            if (quota := _number(group / "cpu.cfs_quota_us")) > 0:
                yield quota / _number(group / "cpu.cfs_period_us")


def _control_groups(controller: str) -> Iterator[Path]:
    """Yields the folders of this process's cgroup and of those above it, whose limits also hold.

    A container may have its own group mounted as the top one, so that only the last folder exists.
    """
    with suppress(OSError, ValueError):
        for line in (ROOT / "proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                mount = ROOT / "sys/fs/cgroup" / (controller if controllers else "")
                group = PurePosixPath(path.lstrip("/"))
                yield from (mount / each for each in (group, *group.parents))


def _number(path: Path) -> int:
    return int(path.read_text())


def _statistic(path: Path, name: str) -> int:
    if found := re.search(rf"^{name}\s+(\d+)", path.read_text(), re.MULTILINE):
        return int(found[1])
    raise ValueError(f"{path} has no {name}")
