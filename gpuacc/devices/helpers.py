"""Other Python processes, which do what a driver may crash in, or does on one core only."""

from __future__ import annotations

import sys
from collections.abc import Callable
from pathlib import Path

from gpuacc.devices.resources import free_memory, usable_cores

_MOST_HELPERS = 7
_HELPER_BYTES = 200 * 2**20


def affordable_helpers() -> int:
    """Returns how many helpers fit on the other cores, and in half of the free memory."""
    free = free_memory()
    by_memory = _MOST_HELPERS if free is None else free // 2 // _HELPER_BYTES
    return min(usable_cores() - 1, by_memory, _MOST_HELPERS)


def helper_command(function: Callable[[], None]) -> list[str] | None:
    """Returns a command that calls this function of gpuacc's in a new process.

    It is `None` where Python is frozen or embedded, since the executable is then another program.
    """
    if not Path(sys.executable or "").name.lower().startswith("python"):
        return None
    root = str(Path(__file__).parents[2])
    call = f"from {function.__module__} import {function.__name__} as call; call()"
    return [sys.executable, "-P", "-c", f"import sys; sys.path.insert(0, {root!a}); {call}"]
