"""Runs layers under chosen schedules, on a device that may claim more than it has."""

from dataclasses import replace
from unittest import mock

import pytest

import gpuacc
from gpuacc.backends.opencl import OpenClBackend
from gpuacc.backends.opencl.compiler.choices import keeping_apart
from gpuacc.backends.opencl.compiler.families import weighted
from gpuacc.backends.opencl.runtime import programs
from gpuacc.devices import DeviceType
from gpuacc.layers import Reverse, Transpose
from tests.support.cases import Cases, assert_close
from tests.support.machine import device_for
from tests.support.stand_ins import source_with_stand_ins
from tests.support.uneven import check_uneven

EVERY_FEATURE = {
    "platform": "NVIDIA CUDA",
    "dedicated_local_memory": True,
    "extensions": (
        *("cl_intel_subgroups", "cl_khr_integer_dot_product"),
        *("cl_arm_integer_dot_product_int8", "cl_qcom_dot_product8"),
    ),
}
_INTEL = ("cl_intel_subgroups", "cl_intel_subgroups_short", "cl_khr_integer_dot_product")
_DPAS = (*_INTEL, "cl_intel_subgroup_matrix_multiply_accumulate")
MATRIX_GPUS = {
    "dpas8": {"name": "Intel Arc A370M", "type": DeviceType.GPU, "extensions": _DPAS},
    "dpas16": {"name": "Intel Arc 140V", "type": DeviceType.GPU, "extensions": _DPAS},
    "wmma": {"name": "gfx1103", "type": DeviceType.GPU, "extensions": ("cl_amd_media_ops",)},
}
ADRENO = {"name": "Adreno 730"}


def image_claims(dimensions):
    """Returns the claims under which inputs are read through such images, or skips the test."""
    profile, flat = device_for("GpuAcc").profile, "cl_khr_image2d_from_buffer"
    if not profile.images or (dimensions == 2 and flat not in profile.extensions):
        pytest.skip("the device lacks these images; `make portability` has one that does not")
    extensions = tuple(name for name in profile.extensions if dimensions == 2 or name != flat)
    return {"name": "Mali-G610", "type": DeviceType.GPU, "extensions": extensions}


class HalvedCases(Cases):
    """Puts kernels before and after each layer, since fp16 leaves what faces the host alone."""

    precision = "fp16"

    def input(self, shape, dtype="float32", quantization=None):
        turned = super().input(shape[::-1], dtype, quantization)
        return self.add(Transpose(tuple(range(len(shape)))[::-1]), turned)

    def case(self, layer, *inputs):
        return super().case(Reverse((-1,)), self.add(layer, *inputs))


def _bound(t, name, chooser, claims):
    device, precision = device_for(name), getattr(t, "precision", "fp32")
    backend = OpenClBackend(name, replace(device.profile, **claims), device, precision)
    backend.target = replace(backend.target, chooser=chooser or backend.target.chooser)
    backend.target = replace(backend.target, offers_every_fusion=chooser is not None)
    source = source_with_stand_ins(device.profile) if "extensions" in claims else None
    # A driver that lacks Khronos's later extensions may also refuse the options for them.
    versions = programs.language_version
    if source and not (device.profile.sub_groups or device.profile.integer_dot_product):
        versions = lambda *_: 0  # noqa: E731
    with (
        mock.patch.object(programs, "language_version", versions),
        mock.patch.object(programs, "program_source", source or programs.program_source),
        mock.patch.object(weighted, "FEWEST_HALVED_WEIGHTS", 0),
    ):
        return backend.bind(t.net)


def results_with(t, name, /, chooser=None, **claims):
    """Gives the plan's kernels and their results."""
    plan, executor = _bound(t, name, chooser, claims)
    return plan.kernels, executor.run(list(t.feeds.values()))


def run_with(t, name, /, chooser=None, also_uneven=False, **claims):
    """Checks the cases against CpuRef, and gives the plan's kernels."""
    plan, executor = _bound(t, name, chooser, claims)
    precision = getattr(t, "precision", "fp32")
    results = executor.run(list(t.feeds.values()))
    schedules = [kernel.schedule for kernel in plan.kernels]
    for (label, expected), result in zip(t.expected().items(), results, strict=True):
        assert_close(result, expected, f"{label} in {schedules}", (precision == "fp16") * 5e-3)
    if also_uneven and precision == "fp32":
        check_uneven(t, lambda feeds: executor.run(list(feeds.values())))
    return plan.kernels


def run_every_candidate(t, name, /, also_uneven=True, **claims):
    """Gives the schedules that ran."""
    rank, most, schedules = 0, [1], set()

    @keeping_apart
    def chooser(problem, candidates):
        most.append(len(candidates))
        return candidates[min(rank, len(candidates) - 1)]

    while rank < max(most):
        kernels = run_with(t, name, chooser, also_uneven, **claims)
        schedules.update(kernel.schedule for kernel in kernels)
        rank += 1
    return schedules


def preferring(wanted):
    """A chooser of the first candidate for which `wanted` holds, if there is one."""
    return lambda problem, candidates: next(filter(wanted, candidates), candidates[0])


def taking(path):
    """A chooser of the first candidate with this fast path, if there is one."""
    return preferring(lambda s: path in s.fast_paths)


def has_cpu_kernels():
    """Where a driver cuts long loops short, CpuAcc has the GPU's."""
    return gpuacc.layer_support("CpuAcc", device_for("CpuAcc")).target.for_cpu
