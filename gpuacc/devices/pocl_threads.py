"""Has PoCL keep each of its threads on a core of its own.

Linux often wakes two of them on one core and is slow to part them, doubling a short run's time.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

_SETTINGS = ("POCL_AFFINITY", "POCL_MAX_PTHREAD_COUNT", "POCL_CPU_MAX_CU_COUNT")


@contextmanager
def pinned() -> Iterator[None]:
    """Surrounds the first listing of devices, which starts the threads."""
    with ExitStack() as stack:
        if _has_every_core() and not any(name in os.environ for name in _SETTINGS):
            os.environ["POCL_AFFINITY"] = "1"
            stack.callback(os.environ.pop, "POCL_AFFINITY")  # A child may have fewer cores.
        yield


def _has_every_core() -> bool:
    """PoCL puts thread n on core n whatever the process was given, and aborts if it may not."""
    with suppress(AttributeError, OSError):
        cores = os.sched_getaffinity(0)
        os.sched_setaffinity(0, cores)
        return cores == set(range(os.cpu_count() or 0))
    return False
