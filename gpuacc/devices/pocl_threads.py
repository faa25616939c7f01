"""Chooses how many threads PoCL starts, and whether each keeps to a core of its own.

PoCL starts a thread for every core of the machine, whatever the process may use. Linux often wakes
two of them on one core and is slow to part them, which doubles a short run's time.
"""

from __future__ import annotations

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from gpuacc.devices.resources import usable_cores

_COUNTS = ("POCL_MAX_PTHREAD_COUNT", "POCL_CPU_MAX_CU_COUNT", "POCL_MAX_COMPUTE_UNITS")
"""The variables that set the number of threads. PoCL 3 to 7 all read the first."""
_PINNING = "POCL_AFFINITY"


class PoclThreads:
    """Made before PoCL starts its threads. It leaves alone what the user has set."""

    def __init__(self) -> None:
        self._earlier_threads = _threads()
        self.settings = _settings()
        """The environment that PoCL must see as it starts."""

    def unpin_openmp(self, platform_versions: Iterable[str]) -> None:
        """Undoes the pinning for an OpenMP build, which is known only once it has started.

        Such a build pins one thread, and all its workers would inherit that thread's one core.
        """
        has_openmp = any("PoCL" in each and "OpenMP" in each for each in platform_versions)
        if has_openmp and _PINNING in self.settings:
            for thread in _threads() - self._earlier_threads:
                with suppress(OSError):
                    os.sched_setaffinity(thread, os.sched_getaffinity(0))


def _settings() -> dict[str, str]:
    if any(name in os.environ for name in _COUNTS):
        return {}
    # Pinned to the first cores, the threads of several containers would crowd each other.
    if (cores := usable_cores()) < (os.cpu_count() or 1):
        return {_COUNTS[0]: str(cores)}
    return {_PINNING: "1"} if _PINNING not in os.environ and _may_pin() else {}


def _may_pin() -> bool:
    """PoCL puts thread n on core n whatever the process was given, and aborts if it may not."""
    with suppress(AttributeError, OSError):
        cores = os.sched_getaffinity(0)
        os.sched_setaffinity(0, cores)
        return cores == set(range(os.cpu_count() or 0))
    return False


def _threads() -> set[int]:
    with suppress(OSError):
        return {int(path.name) for path in Path("/proc/self/task").iterdir()}
    return set()
