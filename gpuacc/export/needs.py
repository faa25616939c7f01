"""What an export's kernels ask of a device, for the C library to check."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from gpuacc.backends.opencl.compiler.families.gemm.int8 import DOT_EXTENSIONS
from gpuacc.backends.opencl.compiler.plan import Plan
from gpuacc.backends.opencl.runtime.programs import language_version
from gpuacc.devices import DeviceProfile, DeviceType

_CL_TYPES = {DeviceType.CPU: 2, DeviceType.GPU: 4}
_CL_ACCELERATOR = 8
_EXTENSIONS = {
    "half_arithmetic": ("cl_khr_fp16",),
    "sub_groups": ("cl_intel_subgroups",),
    "sub_group_sums": ("cl_intel_subgroups", "cl_khr_subgroups"),
    "dot_nvidia": ("cl_nv_compiler_options",),
    "matrix_units": ("cl_nv_compiler_options",),
    "matrix_dots": ("cl_nv_compiler_options",),
    **{f"dot_{name}": (extension,) for name, extension in DOT_EXTENSIONS.items()},
}
"""The extension that each fast path needs. Of several, it needs the first that the profile has."""
_INSTRUCTIONS = {"vnni": 1, "avx_vnni": 2, "sdot": 4, "smmla": 8}
"""The bits of C's `processor_instructions`. Other instructions are up to the driver's compiler."""


def needs_of(
    plans: Sequence[Plan], profile: DeviceProfile
) -> tuple[dict[str, int], list[int], list[str]]:
    """Returns the scalar fields of C's `needs`, the largest work-group, and the extensions."""
    schedules = [kernel.schedule for plan in plans for kernel in plan.kernels]
    paths = {path for plan in plans for kernel in plan.kernels for path in kernel.fast_paths}
    extensions = {
        next((name for name in names if name in profile.extensions), names[0])
        for path, names in _EXTENSIONS.items()
        if path in paths
    }
    tensors = (
        t
        for plan in plans
        for node in plan.lowered.network.live_nodes()
        for t in (*node.inputs, *node.outputs)
    )
    if any(tensor.info.dtype == np.float64 for tensor in tensors):
        extensions.add("cl_khr_fp64")
    groups = [(*map(int, schedule.work_group), 1, 1)[:3] for schedule in schedules] or [(1, 1, 1)]
    fields = {
        "type": _CL_TYPES.get(profile.type, _CL_ACCELERATOR),
        "version": 10 * major if (major := language_version(profile, paths)) else 12,
        "work_items": max(map(math.prod, groups)),
        "local_bytes": max((schedule.local_bytes for schedule in schedules), default=0),
        "images": int("images" in paths),
        "exact_division": int(profile.exact_division),
        "instructions": sum(bit for n, bit in _INSTRUCTIONS.items() if paths & {n, f"dot_{n}"}),
    }
    return fields, np.max(groups, 0).tolist(), sorted(extensions)
