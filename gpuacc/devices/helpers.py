"""Other Python processes, which do what a driver may crash in, or does on one core only."""

from __future__ import annotations

import os
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from gpuacc.devices import pocl_cache
from gpuacc.devices.resources import free_memory, usable_cores

_MOST_HELPERS = 7
_HELPER_BYTES = 200 * 2**20
_LOW_PRIORITY = 15
"""At this niceness, Linux gives a process about a thirtieth of a core that another wants."""


def affordable_helpers() -> int:
    """Returns how many helpers fit on the other cores, and in half of the free memory."""
    free = free_memory()
    by_memory = _MOST_HELPERS if free is None else free // 2 // _HELPER_BYTES
    return min(usable_cores() - 1, by_memory, _MOST_HELPERS)


def can_afford_helper(model_bytes: int) -> bool:
    """Whether a helper that holds so much of a model fits in half of the free memory."""
    free = free_memory()
    return free is None or _HELPER_BYTES + model_bytes <= free // 2


def start_helper(
    function: Callable[[], None], is_urgent: bool = True
) -> subprocess.Popen[bytes] | None:
    """Starts a helper that shares this process's driver cache, with pipes to it and from it."""
    if not (command := helper_command(function)):
        return None
    # Pinned, all the helpers might compile on one core.
    settings = os.environ | pocl_cache.settings() | {"POCL_AFFINITY": "0"}
    flags = 0 if is_urgent else getattr(subprocess, "BELOW_NORMAL_PRIORITY_CLASS", 0)
    pipe, nowhere = subprocess.PIPE, subprocess.DEVNULL
    with suppress(OSError):
        process = subprocess.Popen(
            command, stdin=pipe, stdout=pipe, stderr=nowhere, env=settings, creationflags=flags
        )
        if not is_urgent and sys.platform != "win32":
            with suppress(OSError):
                os.setpriority(os.PRIO_PROCESS, process.pid, _LOW_PRIORITY)
        return process
    return None


def helper_command(function: Callable[[], None]) -> list[str] | None:
    """Returns a command that calls this function of gpuacc's in a new process.

    It is `None` where Python is frozen or embedded, since the executable is then another program.
    """
    if not Path(sys.executable or "").name.lower().startswith("python"):
        return None
    root = str(Path(__file__).parents[2])
    call = f"from {function.__module__} import {function.__name__} as call; call()"
    return [sys.executable, "-P", "-c", f"import sys; sys.path.insert(0, {root!a}); {call}"]
