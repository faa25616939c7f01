"""All that is known about drivers beyond what they report. Nothing else looks at a name."""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import lru_cache

from gpuacc.devices.profile import DeviceProfile


@dataclass(frozen=True)
class Quirks:
    flush_every: int = 0
    """Kernels between flushes, for drivers that submit nothing until then. 0 is never."""
    declare_work_group: bool = True
    """Whether `reqd_work_group_size` helps the compiler."""
    build_options: tuple[str, ...] = ()
    most_loop_steps: int = 0
    """After this many in one work-item, the driver silently ends every loop. 0 is never."""
    prefers_images: bool = False
    """Whether reads through images are faster than from buffers."""
    kernels_per_program: int = 16
    """Each program costs a start some time, but a build shows no progress and ignores Ctrl-C."""
    copies_kernels: bool = False
    """Whether each kernel is compiled three times over, but a function that it calls only once."""
    inline_ptx: bool = False
    """Whether kernels may hold NVIDIA's assembly, the only way to its dot and matrix units."""
    clock_ratio: tuple[int, int] = (1, 1)
    """So many nanoseconds pass in so many ticks of the events' clock."""
    host_memory_unit: int = 1
    """An array is used in place only if this divides its address and size. 0 is never."""


_KNOWN = {
    r"Mali": Quirks(flush_every=24, host_memory_unit=0),
    r"Adreno\D*[3-5]\d\d": Quirks(flush_every=16, declare_work_group=False, prefers_images=True),
    r"Adreno": Quirks(declare_work_group=False, prefers_images=True),
    r"(?m)^NVIDIA( CUDA)?$": Quirks(inline_ptx=True),
    r"(?m)^Apple M\d.*\nApple$": Quirks(clock_ratio=(125, 3)),
    r"Intel.*(Graphics|Iris|UHD)": Quirks(host_memory_unit=64),
    # Even a cached program costs it 40 ms, and it leaves most work to each kernel's first launch.
    r"Portable Computing Language": Quirks(kernels_per_program=40, copies_kernels=True),
    r"llvmpipe": Quirks(most_loop_steps=65535),
    # Its optimizer makes intrinsics, such as llvm.usub.sat, that its interpreter lacks.
    r"Oclgrind": Quirks(build_options=("-cl-opt-disable",)),
}


@lru_cache(32)
def quirks_of(profile: DeviceProfile) -> Quirks:
    # Adreno's model number is in the version string, not in the name.
    identity = f"{profile.opencl_version}\n{profile.name}\n{profile.platform}"
    return next((q for pattern, q in _KNOWN.items() if re.search(pattern, identity)), Quirks())


def crashing_paths(profile: DeviceProfile) -> frozenset[str]:
    """The fast paths that this driver's compiler is known to crash on, so that none is tried."""
    adreno = re.search(r"Compiler E031\.(\d+)\.(\d+)", profile.driver_version)
    is_old = adreno and (int(adreno[1]), int(adreno[2])) < (38, 11)
    return frozenset(["sub_group_sums"] if is_old else [])
