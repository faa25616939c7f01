"""The buffer in which kernels report invalid data."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from gpuacc.devices.discovery import opencl
from gpuacc.errors import InputError


class Faults:
    """One int: the lowest number of a check that failed, or else the count of checks."""

    def __init__(self, messages: Sequence[str], context: Any) -> None:
        self._messages = messages
        self._clear = np.array([len(messages)], np.int32)
        self._last = np.array([-1], np.int32)
        """What the buffer held after the last run, or -1 if that is unknown."""
        self.buffer = opencl().Buffer(context, opencl().mem_flags.READ_WRITE, self._last.nbytes)

    def reset(self, queue: Any) -> None:
        """Before a run. After a valid one there is nothing to send."""
        if self._last[0] != len(self._messages):
            opencl().enqueue_copy(queue, self.buffer, self._clear)
        self._last[0] = -1

    def fetch(self, queue: Any) -> Any:
        """Starts the transfer, and gives its event."""
        return opencl().enqueue_copy(queue, self._last, self.buffer, is_blocking=False)

    def raise_first(self) -> None:
        """Once the transfer has ended."""
        if 0 <= self._last[0] < len(self._messages):
            raise InputError(self._messages[self._last[0]])
