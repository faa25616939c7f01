"""A GPU is known under each name that its drivers give it."""

from unittest import mock

import pytest

from gpuacc.devices import DeviceProfile, DeviceType, discovery
from gpuacc.devices.builtin import BUILT_IN
from gpuacc.devices.vendors import Architecture, architecture_of, quirks_of
from tests.support.machine import device_for, gpu_profile


@pytest.mark.parametrize(
    ("like", "name", "vendor", "platform"),
    [
        ("adreno-730", "QUALCOMM", "QUALCOMM", "QUALCOMM Snapdragon(TM)"),
        ("adreno-730", "FD730", "Qualcomm", "rusticl"),
        ("mali-g610", "Mali-G610 MC4 (Panfrost)", "Arm", "rusticl"),
        ("mali-g610", "Mali-G720-Immortalis r0p0", "ARM", "ARM Platform"),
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
    assert quirks_of(profile).prefers_images == (like == "adreno-730")


def test_a_processor_is_not_taken_for_the_gpu_in_its_name():
    profile = gpu_profile(name="AMD Ryzen 7 5700U with Radeon Graphics", type=DeviceType.CPU)
    assert architecture_of(profile) == Architecture()


def test_a_driver_that_reports_no_compute_units():
    handle = device_for("CpuAcc").handle
    with mock.patch.object(type(handle), "max_compute_units", 0):
        profile = discovery._describe(handle)
    assert profile.compute_units > 0 and profile.assumed == ("compute_units",)
    assert DeviceProfile.from_json(profile.to_json()) == profile
