"""The ways to launch a step's dispatches. Only this package knows which of them is in use."""

from gpuacc.backends.opencl.runtime.launchers.chains import ChainLauncher
from gpuacc.backends.opencl.runtime.launchers.plain import Launcher
from gpuacc.devices import DeviceProfile

FAST_LAUNCHERS: list[type[Launcher]] = [ChainLauncher]
"""In order of preference. The plain `Launcher` serves where none of these does."""


def offered_launchers(backend: str, profile: DeviceProfile) -> dict[str, type[Launcher]]:
    """Returns the fast launchers that this backend may use on a device, by their fast paths."""
    return {kind.fast_path: kind for kind in FAST_LAUNCHERS if kind.is_offered(backend, profile)}


__all__ = ["Launcher", "offered_launchers"]
