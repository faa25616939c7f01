"""A GPU is known under each name that its drivers give it."""

from unittest import mock

import pytest

from gpuacc.backends.opencl import OpenClBackend
from gpuacc.devices import DeviceProfile, DeviceType, discovery
from gpuacc.devices.builtin import BUILT_IN
from gpuacc.devices.vendors import Architecture, architecture_of, quirks_of
from gpuacc.layers import Activation
from tests.support.cases import Cases
from tests.support.machine import device_for, gpu_profile, limited_device


@pytest.mark.parametrize(
    ("like", "name", "vendor", "platform"),
    [
        ("adreno-730", "QUALCOMM", "QUALCOMM", "QUALCOMM Snapdragon(TM)"),
        ("adreno-730", "FD730", "Qualcomm", "rusticl"),
        ("mali-g610", "Mali-G610 MC4 (Panfrost)", "Arm", "rusticl"),
        ("mali-g610", "Mali-G710 r0p0", "ARM", "ARM Platform"),
        ("mali-g720", "Mali-G715 r0p0", "ARM", "ARM Platform"),
        ("mali-g720", "Mali-G720-Immortalis r0p0", "ARM", "ARM Platform"),
        ("adreno-830", "QUALCOMM Adreno(TM) 830", "QUALCOMM", "QUALCOMM Snapdragon(TM)"),
        ("adreno-x1", "Qualcomm(R) Adreno(TM) X1-85 GPU", "QUALCOMM", "QUALCOMM Snapdragon(TM)"),
        ("powervr-dxt", "PowerVR D-Series DXT-48-1536 MC1", "Imagination Technologies", "PowerVR"),
        ("radeon-780m", "gfx1103", "Advanced Micro Devices, Inc.", "AMD Accelerated Parallel"),
        ("radeon-780m", "AMD Radeon 780M Graphics (radeonsi, phoenix, ACO)", "AMD", "rusticl"),
        ("intel-arc-140v", "Intel(R) Arc(TM) 140V GPU (16GB)", "Intel", "Intel(R) OpenCL Graphics"),
        ("intel-iris-xe", "Intel(R) Arc(TM) 140T GPU (16GB)", "Intel", "Intel(R) OpenCL Graphics"),
        ("mali-g52", "Mali-G76", "ARM", "ARM Platform"),
        ("apple-m1", "Apple M1 (G13G A0)", "Apple", "rusticl"),
        ("amd-gfx90c", "Radeon Graphics (radeonsi, renoir, ACO)", "AMD", "rusticl"),
        ("amd-gfx90c", "AMD Radeon Pro 560X Compute Engine", "AMD", "Apple"),
        ("intel-iris-xe", "Mesa Intel(R) Xe Graphics (TGL GT2)", "Intel", "rusticl"),
    ],
)
def test_names(like, name, vendor, platform):
    profile = gpu_profile(name=name, vendor=vendor, platform=platform)
    assert architecture_of(profile) == architecture_of(BUILT_IN[like]) != Architecture()
    assert quirks_of(profile).prefers_images == like.startswith("adreno")


def test_a_nameless_xe2_is_known_by_its_extensions():
    arc = BUILT_IN["intel-arc-140v"]
    profile = gpu_profile(name="Intel(R) Graphics [0x64a0]", extensions=arc.extensions)
    assert architecture_of(profile) == architecture_of(arc)


@pytest.mark.parametrize(
    ("name", "kernels"),
    [("PowerVR Rogue GE8320", 4), ("PowerVR GM9446", 4), ("PowerVR D-Series DXT-48-1536", 16)],
)
def test_powervr_is_flushed(name, kernels):
    assert quirks_of(gpu_profile(name=name)).flush_every == kernels


def test_an_adreno_gets_one_kernel_in_each_program():
    t, device = Cases(), limited_device(name="QUALCOMM Adreno(TM) 740")
    for function in ("abs", "square"):
        t.case(Activation(function), t.input((5,)))
    with mock.patch.object(device, "build", wraps=device.build) as build:
        OpenClBackend("GpuAcc", device.profile, device).prepare(t.net)
    assert [call.args[0].count("__kernel") for call in build.call_args_list] == [1, 1]


def test_a_processor_is_not_taken_for_the_gpu_in_its_name():
    profile = gpu_profile(name="AMD Ryzen 7 5700U with Radeon Graphics", type=DeviceType.CPU)
    assert architecture_of(profile) == Architecture()


def test_a_driver_that_reports_no_compute_units():
    handle = device_for("CpuAcc").handle
    with mock.patch.object(type(handle), "max_compute_units", 0):
        profile = discovery._describe(handle)
    assert profile.compute_units > 0 and profile.assumed == ("compute_units",)
    assert DeviceProfile.from_json(profile.to_json()) == profile
