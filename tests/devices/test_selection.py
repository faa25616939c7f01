"""Discovery and the selection policy, mostly on made-up machines."""

from dataclasses import replace
from types import SimpleNamespace

import pyopencl
import pytest

import gpuacc
from gpuacc import Device, DeviceError, DeviceProfile, DeviceType, GpuAccWarning, InputError
from gpuacc.backends.policy import open_backends
from gpuacc.devices import discovery, select_device, selection
from gpuacc.devices.clock import span_of
from gpuacc.devices.vendors import quirks_of
from tests.support.machine import device_for, gpu_profile

CPU = {"name": "Processor", "type": DeviceType.CPU, "compute_units": 64, "platform": "PoCL"}
INTEGRATED = {"name": "Iris Xe", "compute_units": 96}
DISCRETE = {"name": "RTX 3050", "compute_units": 16, "shares_host_memory": False}


@pytest.fixture
def machine(monkeypatch):
    monkeypatch.delenv("GPUACC_DEVICE", raising=False)

    def install(*described, broken=()):
        found = tuple(Device(i, gpu_profile(**each), None) for i, each in enumerate(described))
        for device in found:
            device.problem = "cannot build a kernel" if device.index in broken else None
        monkeypatch.setattr(selection, "discover", lambda: discovery.Discovery(found, ()))

    return install


def opened(backends=None, device=None):
    return [(b.name, b.device and b.device.name) for b in open_backends(backends, device)]


@pytest.mark.parametrize(
    ("backends", "expected"),
    [
        ([], "CPU"),
        (["CpuRef", "GpuAcc"], "CPU"),
        (["cpuacc"], "CPU"),
        (["GpuAcc", "CpuAcc"], "GPU"),
        (["NpuAcc"], "ACCELERATOR"),
        (["Ethos"], "ACCELERATOR"),
    ],
)
def test_device_type_from_backends(backends, expected):
    assert gpuacc.device_type_from_backends(backends) is DeviceType[expected]


def test_choosing_a_device(machine):
    machine(CPU, INTEGRATED, DISCRETE)
    choices = {"gpu": 2, "CPU": 0, 1: 1, "1": 1, "iris": 1, "3050": 2, "pocl": 0}
    assert {choice: select_device(choice).index for choice in choices} == choices
    with pytest.raises(DeviceError, match=r"'mali'.*1: Iris Xe"):
        select_device("mali")


def test_the_default_is_the_best_there_is(machine, monkeypatch):
    machine(CPU, INTEGRATED, DISCRETE, broken=[2])
    assert opened() == [("GpuAcc", "Iris Xe"), ("CpuRef", None)]
    assert opened(["GpuAcc"], "cpu") == [("GpuAcc", "Processor")]
    monkeypatch.setenv("GPUACC_DEVICE", "cpu")
    assert opened() == [("CpuAcc", "Processor"), ("CpuRef", None)]


def test_npuacc_takes_an_accelerator(machine):
    machine(CPU, {"name": "DSP", "type": DeviceType.ACCELERATOR})
    assert opened(["NpuAcc", "CpuAcc"]) == [("NpuAcc", "DSP"), ("CpuAcc", "Processor")]


def test_a_backend_with_no_device_is_left_out(machine):
    machine(CPU, DISCRETE, broken=[1])
    with pytest.warns(GpuAccWarning, match="GpuAcc.*RTX 3050.*cannot build") as caught:
        assert opened(["GpuAcc", "CpuAcc"]) == [("CpuAcc", "Processor")]
    assert len(caught) == 1
    with pytest.raises(DeviceError, match=r"(?s)GpuAcc.*NpuAcc"):
        opened(["GpuAcc", "NpuAcc"])


def test_with_no_device_at_all_the_default_warns(machine):
    machine()
    with pytest.warns(GpuAccWarning, match="CpuRef.*Install"):
        assert opened() == [("CpuRef", None)]


def test_a_failing_driver_does_not_hide_the_others(monkeypatch):
    real = device_for("CpuAcc").handle
    failing = SimpleNamespace(
        get_devices=lambda: pyopencl.Buffer(pyopencl.Context([real]), 0, size=0)
    )
    monkeypatch.setattr(pyopencl, "get_platforms", lambda: [failing, real.platform])
    found = discovery.discover.__wrapped__()
    assert real in [device.handle for device in found.devices]
    assert len(found.failures) == 1


def test_a_device_that_cannot_build_says_why(monkeypatch):
    real = device_for("CpuAcc")
    monkeypatch.setattr(discovery, "_TRIVIAL_KERNEL", "not a kernel")
    assert "cannot build a kernel" in Device(0, real.profile, real.handle).problem


def test_a_pocl_that_mistakes_the_processor_is_unusable(monkeypatch):
    real = device_for("CpuAcc")
    monkeypatch.setattr(discovery, "_TRIVIAL_KERNEL", "#undef __AVX512F__\n__kernel void k() {}")

    def problem(version, *features):
        told = {"platform": "Portable Computing Language", "driver_version": version}
        return Device(0, replace(real.profile, cpu_features=features, **told), real.handle).problem

    assert "PoCL 3.1 or later" in problem("3.0-rc2", "AVX512VNNI")
    assert problem("3.0-rc2") is problem("3.1", "AVX512VNNI") is None


def test_clover_is_unusable_and_says_what_to_use():
    profile = gpu_profile(platform="Clover", opencl_version="OpenCL 1.1 Mesa 22.3.6")
    problem = Device(0, profile, None).problem
    assert "has only OpenCL 1.1" in problem
    assert "RUSTICL_ENABLE" in problem


def test_apples_clock_ticks_are_turned_into_nanoseconds():
    event = SimpleNamespace(profile=SimpleNamespace(start=3, end=24_000_003))
    assert span_of(event, gpu_profile(name="Apple M2 Pro", platform="Apple")) == (125, 10**9 + 125)
    assert span_of(event, gpu_profile(name="Apple M1", platform="rusticl")) == (3, 24_000_003)


def test_profiles_are_saved_whole():
    profile = device_for("CpuAcc").profile
    assert DeviceProfile.from_json(profile.to_json()) == profile
    with pytest.raises(InputError, match="version 99"):
        DeviceProfile.from_json('{"format_version": 99}')


def test_quirks():
    assert quirks_of(gpu_profile(name="Mali-G610")).flush_every == 24
    old = quirks_of(
        gpu_profile(name="QUALCOMM Adreno(TM)", opencl_version="OpenCL 2.0 Adreno(TM) 540")
    )
    assert (old.flush_every, old.declare_work_group) == (16, False)
