"""What an export's kernels ask of a device, for the C library to check."""

from __future__ import annotations

import math
from itertools import product

import numpy as np

from gpuacc.backends.opencl.compiler.families.gemm.int8 import DOT_EXTENSIONS
from gpuacc.backends.opencl.compiler.families.gemm.matrix_units import MATRIX_UNITS
from gpuacc.backends.opencl.compiler.plan import Plan
from gpuacc.backends.opencl.runtime.programs import language_version
from gpuacc.devices import DeviceProfile, DeviceType

_CL_TYPES = {DeviceType.CPU: 2, DeviceType.GPU: 4}
_CL_ACCELERATOR = 8
_IN_PTX = ("dot_nvidia", "matrix_units", "matrix_dots", "block_matrix_units", "block_matrix_dots")
_EXTENSIONS = {
    "half_arithmetic": ("cl_khr_fp16",),
    "sub_groups": ("cl_intel_subgroups",),
    "sub_group_sums": ("cl_intel_subgroups", "cl_khr_subgroups"),
    "image_views_2d": ("cl_khr_image2d_from_buffer",),
    "block_reads": ("cl_intel_subgroups_short",),
    **{
        f"{unit.path}_{operands}": (unit.extension,)
        for unit, operands in product(MATRIX_UNITS.values(), ("float16", "dots"))
    },
    **dict.fromkeys(_IN_PTX, ("cl_nv_compiler_options",)),
    **{f"dot_{name}": (extension,) for name, extension in DOT_EXTENSIONS.items()},
}
"""The extension that each fast path needs. Of several, it needs the first that the profile has."""
_INSTRUCTIONS = {"vnni": 1, "avx_vnni": 2, "sdot": 4, "smmla": 8}
"""The bits of C's `processor_instructions`. Other instructions are up to the driver's compiler."""


class Needs:
    """Sums up plans, which are not kept, since their graphs hold weights."""

    def __init__(self) -> None:
        self.fast_paths: set[str] = set()
        self._groups = {(1, 1, 1)}
        self._local_bytes = 0
        self._has_float64 = False

    def add(self, plan: Plan) -> None:
        for kernel in plan.kernels:
            width, height, depth, *_ = *map(int, kernel.schedule.work_group), 1, 1
            self.fast_paths |= {*kernel.fast_paths}
            self._groups.add((width, height, depth))
            self._local_bytes = max(self._local_bytes, kernel.schedule.local_bytes)
        nodes = plan.lowered.network.live_nodes()
        tensors = (tensor for node in nodes for tensor in (*node.inputs, *node.outputs))
        self._has_float64 |= any(tensor.info.dtype == np.float64 for tensor in tensors)

    def of_device(self, profile: DeviceProfile) -> tuple[dict[str, int], list[int], list[str]]:
        """Returns the scalar fields of C's `needs`, the largest work-group, and the extensions."""
        paths = self.fast_paths
        extensions = {
            next((name for name in names if name in profile.extensions), names[0])
            for path, names in _EXTENSIONS.items()
            if path in paths
        }
        if self._has_float64:
            extensions.add("cl_khr_fp64")
        bits = (bit for name, bit in _INSTRUCTIONS.items() if paths & {name, f"dot_{name}"})
        fields = {
            "type": _CL_TYPES.get(profile.type, _CL_ACCELERATOR),
            "version": 10 * major if (major := language_version(profile, paths)) else 12,
            "work_items": max(map(math.prod, self._groups)),
            "local_bytes": self._local_bytes,
            "images": int(not paths.isdisjoint({"images", "image_views_1d", "image_views_2d"})),
            "exact_division": int(profile.exact_division),
            "instructions": sum(bits),
        }
        return fields, np.max([*self._groups], 0).tolist(), sorted(extensions)
