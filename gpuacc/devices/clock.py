"""Times launches, by a device's own clock where it has one."""

from __future__ import annotations

import time
from collections.abc import Iterator
from typing import Any

from gpuacc.devices.discovery import Device
from gpuacc.devices.profile import DeviceProfile
from gpuacc.devices.vendors import quirks_of


class Stopwatch:
    """A driver with no clock, such as Mesa 22.3's, makes its events' times up.

    There the host waits for each launch, whose time then includes that wait.
    """

    def __init__(self, device: Device) -> None:
        self._has_clock = device.handle.profiling_timer_resolution > 0
        self._profile = device.profile
        self._events: list[Any] = []
        self._host_spans: list[tuple[int, int]] = []

    def timing(self, launches: Iterator[Any], queue: Any) -> Iterator[Any]:
        """Enqueues the launches on a profiling queue, and returns their events."""
        if self._has_clock:
            self._events.extend(launches)
            return iter(self._events)
        queue.finish()
        start = time.perf_counter_ns()
        for event in launches:
            queue.finish()
            self._events.append(event)
            self._host_spans.append((start, start := time.perf_counter_ns()))
        return iter(self._events)

    def spans(self) -> list[tuple[int, int]]:
        """Returns the start and the end of each launch in nanoseconds, once all have finished."""
        if not self._has_clock:
            return self._host_spans
        return [span_of(event, self._profile) for event in self._events]


def span_of(event: Any, profile: DeviceProfile) -> tuple[int, int]:
    """Returns the start and the end of a command from a profiling queue, in nanoseconds."""
    nanoseconds, ticks = quirks_of(profile).clock_ratio
    return event.profile.start * nanoseconds // ticks, event.profile.end * nanoseconds // ticks
