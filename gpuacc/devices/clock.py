"""Times on a device's own clock."""

from __future__ import annotations

from typing import Any

from gpuacc.devices.profile import DeviceProfile
from gpuacc.devices.vendors import quirks_of


def span_of(event: Any, profile: DeviceProfile) -> tuple[int, int]:
    """Returns the start and the end of a command from a profiling queue, in nanoseconds."""
    nanoseconds, ticks = quirks_of(profile).clock_ratio
    return event.profile.start * nanoseconds // ticks, event.profile.end * nanoseconds // ticks
