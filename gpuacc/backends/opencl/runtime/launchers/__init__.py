"""The ways to launch a step's dispatches. Only this package knows which of them is in use."""

from gpuacc.backends.opencl.runtime.launchers.chains import ChainLauncher
from gpuacc.backends.opencl.runtime.launchers.plain import Launcher
from gpuacc.backends.opencl.runtime.launchers.recorded import RecordedLauncher
from gpuacc.devices import DeviceProfile

FAST_LAUNCHERS: list[type[Launcher]] = [ChainLauncher, RecordedLauncher]
"""In order of preference. The plain `Launcher` serves where none of these does."""
_CLEAR_WIN = 0.85


def offered_launchers(backend: str, profile: DeviceProfile) -> dict[str, type[Launcher]]:
    """Returns the fast launchers that this backend may use on a device, by their fast paths."""
    return {kind.fast_path: kind for kind in FAST_LAUNCHERS if kind.is_offered(backend, profile)}


def default_launchers(backend: str, profile: DeviceProfile) -> frozenset[str]:
    """Returns the fast paths of the offered launchers that are known or measured to win."""
    return frozenset(
        path
        for path, kind in offered_launchers(backend, profile).items()
        if kind.is_default or profile.factor(launcher_name(path)) < _CLEAR_WIN
    )


def launcher_name(path: str) -> str:
    """Returns the name under which a calibration holds a launcher's share of the plain time."""
    return f"launcher {path}"


__all__ = ["Launcher", "default_launchers", "launcher_name", "offered_launchers"]
