"""The table of the matrix instructions of Intel's and AMD's GPUs.

Each multiplies a *block* of eight words of some filters by the same block of some pixels. The
filters are the instruction's rows and the pixels its columns, so a lane gives the block of its own
pixel and gets eight filters' sums for it. Those filters' weights are a *fragment*.
"""

from __future__ import annotations

from dataclasses import dataclass

from gpuacc.devices import DeviceProfile
from gpuacc.devices.vendors import architecture_of, quirks_of

BLOCK = 8
"""The words of each sum that a matrix instruction takes at once."""


@dataclass(frozen=True)
class MatrixUnit:
    """In its C, `{w}` is a lane's part of a fragment, and `{x}` its pixel's block as a `uint8`."""

    path: str
    """The start of its fast paths' names."""
    extension: str
    """The extension of the drivers whose compilers have it."""
    lanes: int
    pixels: int
    """The lanes that have different pixels. Any others repeat those, for other filters."""
    fragment_type: str
    load: str
    """Loads `{w}` from the pointer `{at}`."""
    float16: tuple[str, ...]
    """Each gives the `{sums}` plus some of the products of float16 values."""
    bytes: tuple[str, ...]
    """The same for signed weights and an unsigned input."""
    slots: tuple[float, float]
    """What multiplying one word by another takes at the vendor's peak rate: float16, and bytes."""
    reads_blocks: bool = False
    """Whether the lanes load a fragment together, as one sub-group."""

    @property
    def fragment_registers(self) -> int:
        return 4 if self.fragment_type == "short8" else 8


_DPAS = "cl_intel_subgroup_matrix_multiply_accumulate"
_DPAS_FLOAT16 = ("intel_sub_group_f16_f16_matrix_mad_k16({w}, as_int8({x}), {sums})",)
_DPAS_BYTES = ("intel_sub_group_i8_u8_matrix_mad_k32({w}, {x}, {sums})",)
_WMMA = "__builtin_amdgcn_wmma_"

# fmt: off
MATRIX_UNITS = {
    "dpas8": MatrixUnit(
        "dpas", _DPAS, 8, 8, "int8",
        "as_int8(intel_sub_group_block_read8({at}))",
        _DPAS_FLOAT16, _DPAS_BYTES, (0.25, 0.25), reads_blocks=True),
    "dpas16": MatrixUnit(
        "dpas", _DPAS, 16, 16, "short8",
        "as_short8(intel_sub_group_block_read_us8((__global const ushort *)({at})))",
        _DPAS_FLOAT16, _DPAS_BYTES, (0.25, 0.25), reads_blocks=True),
    "wmma": MatrixUnit(
        "wmma", "cl_amd_media_ops", 32, 16, "int8",
        "*(__global const int8 *)({at})",
        (_WMMA + "f32_16x16x16_f16_w32(as_half16({w}), as_half16({x}), {sums})",),
        (_WMMA + "i32_16x16x16_iu8_w32(true, {w}.lo, false, as_int4({x}.lo), {sums}, false)",
         _WMMA + "i32_16x16x16_iu8_w32(true, {w}.hi, false, as_int4({x}.hi), {sums}, false)"),
        (0.5, 1)),
}
# fmt: on


def offered_unit(profile: DeviceProfile) -> str:
    """Returns the name of the row that a GPU and its driver have, or nothing."""
    name = architecture_of(profile).matrix_unit
    return name if name and MATRIX_UNITS[name].extension in profile.extensions else ""


def has_matrix_units(profile: DeviceProfile) -> bool:
    """Whether a GPU has any vendor's. They all make exact products of float16 values."""
    return quirks_of(profile).inline_ptx or bool(offered_unit(profile))
