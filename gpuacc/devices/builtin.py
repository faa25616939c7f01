"""Profiles of laptop and phone GPUs, for asking about a device that is not there."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any, TypeAlias

from gpuacc.devices.profile import DeviceProfile, DeviceType
from gpuacc.errors import InputError

ProfileChoice: TypeAlias = DeviceProfile | str | os.PathLike[str]
"""A profile, the name of a built-in one, or a file that `gpuacc devices --save` wrote."""

_KIB, _MIB, _GIB = 2**10, 2**20, 2**30


def _listed(name: str, vendor: str, version: str, group: int | None, **seen: Any) -> DeviceProfile:
    """Makes a profile from a listing. Missing fields get modest values, marked as assumed."""
    guessed = seen.pop("guessed", {})
    seen |= {"max_work_group_size": group} if group else {}
    group = group or guessed["max_work_group_size"]
    allocation = seen.get("max_allocation", 512 * _MIB)
    usual: dict[str, Any] = {
        "compute_units": 4,
        "clock_mhz": 800,
        "vector_width": 1,
        "max_work_group_size": group,
        "max_work_item_sizes": (group, group, group),
        "max_parameter_size": 1024,
        "local_memory": 32 * _KIB,
        "dedicated_local_memory": True,
        "global_memory": max(allocation, 2 * _GIB),
        "max_allocation": allocation,
        "shares_host_memory": True,
        "float16": False,
        "float64": False,
        "int64": True,
        "exact_division": False,
        "images": True,
        "extensions": (),
    }
    return DeviceProfile(
        name=name,
        vendor=vendor,
        platform=vendor,
        driver_version="",
        opencl_version=f"OpenCL {version}",
        type=DeviceType.GPU,
        source="public listings and vendors' documents",
        assumed=tuple(field for field in usual if field not in seen),
        **usual | guessed | seen,
    )


_MALI: dict[str, Any] = {"float16": True, "float64": False, "dedicated_local_memory": False}
_ADRENO: dict[str, Any] = {"float16": True, "float64": False}

# fmt: off
_VALHALL_EXTENSIONS = ("cl_khr_fp16", "cl_arm_integer_dot_product_int8",
                       "cl_khr_image2d_from_buffer")
_ADRENO_EXTENSIONS = ("cl_khr_fp16", "cl_qcom_dot_product8", "cl_khr_image2d_from_buffer")
_XE2_EXTENSIONS = ("cl_khr_fp16", "cl_khr_integer_dot_product", "cl_intel_subgroups",
                   "cl_intel_subgroups_short", "cl_intel_subgroup_2d_block_io",
                   "cl_intel_subgroup_matrix_multiply_accumulate")
BUILT_IN = {
    "mali-g52": _listed("Mali-G52", "Arm", "2.0", 384, **_MALI,
                        guessed={"max_work_item_sizes": (256, 256, 256)}),
    "mali-g610": _listed("Mali-G610", "Arm", "3.0", 1024, **_MALI, local_memory=32 * _KIB,
                         max_allocation=int(3.6 * _GIB), shares_host_memory=True,
                         extensions=_VALHALL_EXTENSIONS),
    "mali-g720": _listed("Mali-G720-Immortalis", "Arm", "3.0", None, **_MALI, compute_units=10,
                         guessed={"max_work_group_size": 1024, "extensions": _VALHALL_EXTENSIONS}),
    "adreno-650": _listed("Adreno 650", "Qualcomm", "2.0", 1024, **_ADRENO, local_memory=32 * _KIB,
                          max_allocation=952 * _MIB, extensions=_ADRENO_EXTENSIONS),
    "adreno-730": _listed("Adreno 730", "Qualcomm", "3.0", 1024, **_ADRENO, local_memory=32 * _KIB,
                          max_allocation=_GIB, extensions=_ADRENO_EXTENSIONS),
    "adreno-830": _listed("Adreno 830", "Qualcomm", "3.0", None, **_ADRENO,
                          guessed={"max_work_group_size": 1024, "compute_units": 12,
                                   "clock_mhz": 1100, "extensions": _ADRENO_EXTENSIONS}),
    "adreno-x1": _listed("Adreno X1-85", "Qualcomm", "3.0", 1024, **_ADRENO,
                         max_allocation=2 * _GIB,
                         guessed={"compute_units": 6, "clock_mhz": 1250,
                                  "extensions": _ADRENO_EXTENSIONS}),
    "powervr-dxt": _listed("PowerVR D-Series DXT-48-1536", "Imagination", "3.0", None,
                           guessed={"max_work_group_size": 512, "compute_units": 6,
                                    "clock_mhz": 1100, "float16": True,
                                    "extensions": ("cl_khr_fp16", "cl_khr_image2d_from_buffer")}),
    "intel-uhd": _listed("Intel UHD", "Intel", "3.0", 256, local_memory=64 * _KIB, float16=True,
                         extensions=("cl_khr_fp16", "cl_intel_subgroups"),
                         guessed={"compute_units": 24}),
    "intel-iris-xe": _listed("Intel Iris Xe", "Intel", "3.0", 512, local_memory=64 * _KIB,
                             guessed={"compute_units": 80, "float16": True,
                                      "extensions": ("cl_khr_fp16", "cl_intel_subgroups",
                                                     "cl_intel_subgroups_short",
                                                     "cl_khr_integer_dot_product")}),
    "intel-arc-140v": _listed("Intel Arc 140V", "Intel", "3.0", None, float16=True, float64=True,
                              extensions=_XE2_EXTENSIONS,
                              guessed={"max_work_group_size": 1024, "compute_units": 64,
                                       "clock_mhz": 1950, "local_memory": 128 * _KIB}),
    "amd-gfx90c": _listed("AMD gfx90c", "AMD", "2.0", 256, local_memory=32 * _KIB, float16=True,
                          max_allocation=int(9.9 * _GIB), guessed={"compute_units": 7}),
    "radeon-780m": _listed("AMD gfx1103", "AMD", "2.0", None, compute_units=6, clock_mhz=2700,
                           local_memory=64 * _KIB, float16=True,
                           guessed={"max_work_group_size": 256,
                                    "extensions": ("cl_khr_fp16", "cl_amd_media_ops")}),
    "apple-m1": _listed("Apple M1", "Apple", "1.2", 256, local_memory=32 * _KIB, float16=False,
                        guessed={"compute_units": 8}),
    "rtx-3050-laptop": _listed("RTX 3050 Laptop", "NVIDIA", "3.0", 1024, local_memory=48 * _KIB,
                               max_allocation=_GIB, float16=False,
                               max_work_item_sizes=(1024, 1024, 64),
                               guessed={"compute_units": 16, "global_memory": 4 * _GIB,
                                        "shares_host_memory": False}),
}
# fmt: on


def device_profile(choice: ProfileChoice) -> DeviceProfile:
    """Finds a built-in profile by a part of its name, or reads a saved one from its path."""
    if isinstance(choice, DeviceProfile):
        return choice
    path = Path(choice)
    wanted = _letters(str(choice))
    named = [name for name in BUILT_IN if wanted and wanted in _letters(name)]
    if len(named) == 1 and not path.is_file():
        return BUILT_IN[named[0]]
    try:
        return DeviceProfile.from_json(path.read_bytes())
    except OSError as error:
        raise InputError(
            f"cannot read the profile {path}: {error.strerror}. "
            f"The built-in profiles are {', '.join(BUILT_IN)}"
        ) from None
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _letters(name: str) -> str:
    return "".join(c for c in name.lower() if c not in " -_")
