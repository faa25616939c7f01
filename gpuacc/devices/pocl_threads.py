"""Has PoCL keep each of its threads on a core of its own.

Linux often wakes two of them on one core and is slow to part them, doubling a short run's time.
"""

from __future__ import annotations

import os
from contextlib import suppress

_SETTINGS = ("POCL_AFFINITY", "POCL_MAX_PTHREAD_COUNT", "POCL_CPU_MAX_CU_COUNT")


def settings() -> dict[str, str]:
    """Returns the environment that pins the threads, unless the user has arranged them."""
    may_pin = _has_every_core() and not any(name in os.environ for name in _SETTINGS)
    return {"POCL_AFFINITY": "1"} if may_pin else {}


def _has_every_core() -> bool:
    """PoCL puts thread n on core n whatever the process was given, and aborts if it may not."""
    with suppress(AttributeError, OSError):
        cores = os.sched_getaffinity(0)
        os.sched_setaffinity(0, cores)
        return cores == set(range(os.cpu_count() or 0))
    return False
