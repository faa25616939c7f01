"""The rates that bound a device's speed, and what is assumed of them until they are measured."""

from __future__ import annotations

from dataclasses import dataclass

from gpuacc.devices.calibration import Calibration
from gpuacc.devices.profile import DeviceProfile, DeviceType
from gpuacc.devices.vendors import architecture_of

_USUAL_CLOCK_MHZ, _SLOWEST_CLOCK_MHZ = 800, 100
"""Some drivers report a clock of 0 or 1."""
_GIGABYTES_FOR_EACH_UNIT = 12
"""A GPU that has memory of its own is given bandwidth in proportion to its size."""
_CPU_GIGABYTES, _CPU_LAUNCH_MICROSECONDS = 20, 2
_CPU_MULTIPLIERS = 2


@dataclass(frozen=True)
class Ceilings:
    gflops: float
    """The float32 rate, counting a multiply-add as two operations."""
    gigabytes_per_second: float
    """The rate of reads plus writes, on buffers of up to 128 MiB."""
    launch_microseconds: float
    """The mean time to launch an empty kernel, among many in a row."""

    @staticmethod
    def of(found: Calibration) -> Ceilings:
        return Ceilings(found.gflops, found.gigabytes_per_second, found.launch_microseconds)

    def __str__(self) -> str:
        return (
            f"{self.gflops:.0f} GFLOP/s, {self.gigabytes_per_second:.1f} GB/s, "
            f"{self.launch_microseconds:.1f} microseconds a launch"
        )

    def limits(self, flops: int, nbytes: int) -> dict[str, float]:
        """Returns the seconds that a kernel needs for its "arithmetic", and for its "memory"."""
        return {
            "arithmetic": flops / self.gflops / 1e9,
            "memory": nbytes / self.gigabytes_per_second / 1e9,
        }


def clock_mhz(profile: DeviceProfile) -> int:
    return profile.clock_mhz if profile.clock_mhz >= _SLOWEST_CLOCK_MHZ else _USUAL_CLOCK_MHZ


def ceilings_of(profile: DeviceProfile) -> Ceilings:
    """Returns the ceilings that the profile's calibration measured, or else the assumed ones."""
    return Ceilings.of(profile.calibration) if profile.calibration else assumed_ceilings(profile)


def assumed_ceilings(profile: DeviceProfile) -> Ceilings:
    """Returns the ceilings that a profile and the table of its family of GPUs suggest."""
    gflops_of_lane = 2 * profile.compute_units * clock_mhz(profile) / 1e3
    if profile.type == DeviceType.CPU:
        lanes = _CPU_MULTIPLIERS * max(profile.vector_width, 1)
        return Ceilings(lanes * gflops_of_lane, _CPU_GIGABYTES, _CPU_LAUNCH_MICROSECONDS)
    gpu = architecture_of(profile)
    own = 0 if profile.shares_host_memory else _GIGABYTES_FOR_EACH_UNIT * profile.compute_units
    bandwidth = max(gpu.gigabytes_per_second, own)
    return Ceilings(gpu.lanes * gflops_of_lane, bandwidth, gpu.launch_microseconds)
