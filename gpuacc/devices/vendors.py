"""All that is known about drivers and GPUs beyond their reports. Nothing else looks at a name."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Literal, TypeVar

from gpuacc.devices.profile import DeviceProfile, DeviceType

T = TypeVar("T")

_TEXEL_PLACE_SLOTS = 3
"""About what Mesa's compilers for Adreno and Mali add to a read, for its place."""

_NEEDS_AVX512 = """
#ifndef __AVX512F__
#error this PoCL takes the processor for an older one; install PoCL 3.1 or later, or the intel extra
#endif
"""
"""PoCL 3.0 compiles for a Zen 4 as for a Zen 3, but links its AVX-512 library. The two pass wide
vectors differently, and the compiler then loops until memory runs out."""


@dataclass(frozen=True)
class Quirks:
    flush_every: int = 0
    """The kernels between flushes, for a driver that submits nothing until then. 0 is never."""
    declare_work_group: bool = True
    """Whether `reqd_work_group_size` helps the compiler."""
    build_options: tuple[str, ...] = ()
    most_loop_steps: int = 0
    """The driver silently ends every loop after this many iterations in a work-item. 0 is never."""
    prefers_images: bool = False
    """Whether reads through images are faster than from buffers."""
    longest_image: int = 65536
    """The most texels of a 1D image that views a buffer. OpenCL promises this many."""
    kernels_per_program: int = 16
    """Fewer programs start faster, but a large one builds with no progress and ignores Ctrl-C."""
    copies_kernels: bool = False
    """Whether the driver compiles each kernel three times, and a called function only once."""
    inline_ptx: bool = False
    """Whether kernels may hold NVIDIA's assembly, the only way to its dot and matrix units."""
    clock_ratio: tuple[int, int] = (1, 1)
    """The length of one tick of the events' clock, as a fraction of nanoseconds."""
    host_memory_unit: int = 1
    """An array is used in place only if this divides its address and size. 0 is never."""


# Qualcomm's compiler lets a large kernel slow the others in its program, even if it never runs.
_ADRENO = Quirks(declare_work_group=False, prefers_images=True, kernels_per_program=1)
_KNOWN = {
    r"Mali|Immortalis": Quirks(flush_every=24, host_memory_unit=0),
    r"Adreno\D*[3-5]\d\d": replace(_ADRENO, flush_every=16),
    r"Adreno|QUALCOMM": replace(_ADRENO, longest_image=2**27),
    # Mesa's name for an Adreno. Its compiler gains from knowing the work-group.
    r"\bFD\d{3}\b": Quirks(prefers_images=True),
    r"PowerVR.*(Rogue|\bG[EMTX]?\d{4})": Quirks(flush_every=4),
    r"PowerVR": Quirks(flush_every=16),
    r"(?m)^NVIDIA( CUDA)?$": Quirks(inline_ptx=True),
    r"(?m)^Apple M\d.*\nApple$": Quirks(clock_ratio=(125, 3)),
    r"Intel.*(Graphics|Iris|UHD|Arc)": Quirks(host_memory_unit=64),
    # Even a cached program costs it 40 ms, and it leaves most work to each kernel's first launch.
    r"Portable Computing Language": Quirks(kernels_per_program=64, copies_kernels=True),
    r"llvmpipe": Quirks(most_loop_steps=65535),
    # Its optimizer makes intrinsics, such as llvm.usub.sat, that its interpreter lacks.
    r"Oclgrind": Quirks(build_options=("-cl-opt-disable",)),
}


@dataclass(frozen=True)
class Architecture:
    """What a family of GPUs has in each compute unit, as OpenCL counts those.

    Registers are of 32 bits. The defaults are for a GPU that the table lacks.
    """

    simd_width: int = 64
    """The work-items that run in lockstep."""
    lanes: int = 64
    """The float32 multiply-adds of a compute unit in one cycle."""
    resident_items: int = 1024
    """The most work-items that a compute unit holds at once."""
    register_file: int = 65536
    item_registers: int = 96
    """The most registers that one work-item can have. Past that, values spill to memory."""
    local_memory: int | None = None
    """The bytes of dedicated local memory, or `None` to believe the driver. rusticl denies any."""
    load_cost: float = 8
    """A rough estimate of the multiply-adds that a work-item's load of 16 bytes is worth."""
    local_load_cost: float = 3
    dots: Literal["mixed", "signed", "none"] = "mixed"
    """The signs that the 8-bit dot instruction takes. Drivers emulate the others, slowly."""
    steps_pointers: bool = True
    """False where a load is slow unless the compiler can tell which buffer it reads."""
    half_multiply_add: Literal["mad", "fma"] = "mad"
    """The float16 function that is one instruction. Intel's `mad` is two; Adreno lacks `fma`."""
    has_fma: bool = True
    """Whether `fma` is an instruction. If not, a driver emulates it slowly or fails to build it."""

    units_for_group: int = 1
    """The compute units that a work-group is spread over."""
    largest_group: int = 64
    """The largest work-group of a GEMM whose work-items load their own operands."""
    unrolls: tuple[int, ...] = (1,)
    """The factors by which such a GEMM may unroll its loop."""
    gigabytes_per_second: float = 40
    """The usual bandwidth of the memory that such a GPU shares with its host."""
    launch_microseconds: float = 15
    """The usual cost of one more kernel in a queue."""
    doubles_simd: bool = False
    """Whether its compiler may take twice `simd_width` with half the registers, and then spill."""
    matrix_unit: str = ""
    """The row of `gemm/matrix_units.py` that it has, if its driver lists that row's extension."""
    image_load_share: float = 0
    """What a load through an image costs of one from a buffer, or 0 if inputs are not read so."""

    def texel_cost(self, loads: float) -> float:
        """Estimates a read through an image in place of `loads`. Its place takes instructions."""
        return self.image_load_share * self.load_cost * loads + _TEXEL_PLACE_SLOTS

    @property
    def loads_ahead(self) -> bool:
        """Whether the GPU is known to gain from many loads in flight, at the cost of registers."""
        return max(self.unrolls) > 1

    def items_held(self, registers: int) -> int:
        """Returns how many work-items a compute unit holds if each uses this many registers."""
        waves = max(self.register_file // (registers * self.simd_width), 1)
        return min(waves * self.simd_width, self.resident_items)


# fmt: off
# Past 32 registers, half of the work-items fit.
_VALHALL = Architecture(16, 64, 2048, 2048 * 32, 64, local_memory=0, dots="signed",
                        gigabytes_per_second=27, launch_microseconds=20, image_load_share=0.75)
_ADRENO_7 = Architecture(64, 256, 1024, 1024 * 48, 192, local_memory=32768, has_fma=False,
                         gigabytes_per_second=38, launch_microseconds=19, image_load_share=0.5)
# Its compute units are reported in pairs.
_RDNA = Architecture(32, 128, 2048, 131072, 256, local_memory=131072, dots="signed")
_RDNA_3 = replace(_RDNA, dots="mixed", gigabytes_per_second=70)
_POWERVR = Architecture(128, 128, local_memory=32768, image_load_share=0.75)
_ARCHITECTURES = {
    # Up to Bifrost; from the G615 and G715 on, which have twice the lanes; and those between.
    r"Mali-(T\d+|G(31|51|52|71|72|76))\b":
        Architecture(8, 24, 768, 768 * 32, 64, local_memory=0, dots="signed",
                     gigabytes_per_second=12, launch_microseconds=20),
    r"Mali-G([679](15|2\d)|1)\b|Immortalis": replace(_VALHALL, lanes=128, gigabytes_per_second=40),
    r"Mali": _VALHALL,
    # From the 800 series on, the same lanes are counted as twice the compute units.
    r"Adreno\D*8\d\d|\bFD8\d\d\b": replace(_ADRENO_7, lanes=128, gigabytes_per_second=60),
    r"Adreno\W*(TM\W*)?X\d": replace(_ADRENO_7, gigabytes_per_second=90),
    r"Adreno|QUALCOMM|\bFD\d{3}\b": _ADRENO_7,
    r"PowerVR.*[C-E]-Series|PowerVR.*\b[C-E]XT": _POWERVR,
    r"Apple M\d": Architecture(32, 128, 1024, 1024 * 52, 128, local_memory=32768, dots="none",
                               gigabytes_per_second=61),
    # RDNA 3; later RDNA, whose matrix instruction has another layout; earlier RDNA; and GCN.
    r"\bgfx11\d\d|navi3\d|phoenix|strix": replace(_RDNA_3, matrix_unit="wmma"),
    r"\bgfx1[2-9]\d\d|navi4\d": _RDNA_3,
    r"\bgfx10\d\d\b|navi\d|rembrandt|raphael|vangogh": _RDNA,
    r"\bAMD\b|Advanced Micro":
        Architecture(64, 64, 2560, 65536, 256, local_memory=65536, dots="none"),
    # From Xe2 on, an execution unit has 8 threads, each with 128 registers of 16 lanes, and eight
    # units share a port. Such a GPU may have no more of a name than "Graphics", but only these
    # read 2D blocks.
    r"cl_intel_subgroup_2d_block_io|Intel.*\b(1[34]0V|LNL|BMG|PTL)\b":
        Architecture(16, 16, 8 * 16, 8 * 2048, 128, local_memory=16384, load_cost=10,
                     local_load_cost=6, steps_pointers=False, half_multiply_add="fma",
                     units_for_group=8, gigabytes_per_second=90, doubles_simd=True,
                     matrix_unit="dpas16"),
    # A compute unit is one execution unit: 7 threads, each with 128 registers of 8 lanes. Sixteen
    # of them share one port to memory, and their local memory.
    r"Intel": Architecture(16, 8, 7 * 16, 7 * 1024, 128, local_memory=8192, load_cost=16,
                           local_load_cost=12, steps_pointers=False, half_multiply_add="fma",
                           units_for_group=16, matrix_unit="dpas8"),
    r"NVIDIA": Architecture(32, 128, 1536, 65536, 255, local_memory=102400,
                            largest_group=512, unrolls=(1, 2, 3, 4), launch_microseconds=10),
}
# fmt: on


@lru_cache(32)
def architecture_of(profile: DeviceProfile) -> Architecture:
    if profile.type == DeviceType.CPU:  # Its name may be that of the GPU beside it.
        gpu = Architecture()
    else:
        identity = "\n".join([_identity(profile), profile.vendor, *profile.extensions])
        gpu = _matching(_ARCHITECTURES, identity, Architecture())
    load, local_load = profile.factor("load"), profile.factor("local load")
    return replace(
        gpu, load_cost=gpu.load_cost * load, local_load_cost=gpu.local_load_cost * local_load
    )


@lru_cache(32)
def quirks_of(profile: DeviceProfile) -> Quirks:
    return _matching(_KNOWN, _identity(profile), Quirks())


def crashing_paths(profile: DeviceProfile) -> frozenset[str]:
    """Returns the fast paths that this driver's compiler is known to crash on."""
    adreno = re.search(r"Compiler E031\.(\d+)\.(\d+)", profile.driver_version)
    is_old = adreno and (int(adreno[1]), int(adreno[2])) < (38, 11)
    return frozenset(["sub_group_sums"] if is_old else [])


def objections(profile: DeviceProfile) -> str:
    """Returns source that fails to build where this driver is known to be unusable."""
    is_old_pocl = "Portable Computing" in profile.platform and profile.driver_version[:3] == "3.0"
    return _NEEDS_AVX512 if is_old_pocl and "AVX512VNNI" in profile.cpu_features else ""


def _identity(profile: DeviceProfile) -> str:
    # Adreno's model number is in the version string, not in the name.
    return f"{profile.opencl_version}\n{profile.name}\n{profile.platform}"


def _matching(table: Mapping[str, T], identity: str, default: T) -> T:
    return next((row for pattern, row in table.items() if re.search(pattern, identity)), default)
