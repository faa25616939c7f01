"""A refused build leads to one kernel in a program, a simpler schedule, and the next backend."""

from dataclasses import replace

import pyopencl
import pytest

import gpuacc
from gpuacc import Device, DeviceError, GpuAccWarning
from gpuacc.backends.opencl import OpenClBackend
from gpuacc.backends.opencl.plan import Plan
from gpuacc.layers import Convolution2d, Pooling2d
from tests.support.cases import Cases, assert_close
from tests.support.faults import plant, plant_where, unbuildable
from tests.support.machine import device_for, load


@pytest.fixture
def t():
    t = Cases()
    y = t.case(Convolution2d(), t.input((1, 40, 40, 16)), t.constant((64, 1, 1, 16)))
    t.case(Pooling2d("max", (2, 2)), y)
    return t


def check(model, t):
    results = model.run(t.feeds)
    for name, expected in t.expected().items():
        assert_close(results[name], expected, name)


def driver_error(code):
    return pyopencl.RuntimeError(pyopencl._cl._ErrorRecord("clBuildProgram", code, "refused"))


@pytest.mark.parametrize("code", [-6, -11, -42, -48, -9999])
def test_a_driver_that_takes_only_one_kernel_in_a_program(monkeypatch, t, code):
    build, counts = Device.build, []

    def limited(device, source, *options):
        counts.append(source.count("__kernel"))
        if counts[-1] > 1 and code != -48:
            raise driver_error(code)
        # Apple's driver builds it, and then has no kernel to give.
        return build(device, source if counts[-1] == 1 else "__kernel void other() {}", *options)

    device = replace(device_for("GpuAcc"))
    assert not device.problem
    monkeypatch.setattr(Device, "build", limited)
    check(gpuacc.load(t.net, backends=["GpuAcc"], device=device), t)
    assert counts == [2, 1, 1]


def test_only_the_refused_kernel_gets_a_simpler_schedule(monkeypatch, t):
    device = device_for("GpuAcc")
    backend = OpenClBackend("GpuAcc", device.profile, device)
    product, pooling = (kernel.schedule for kernel in Plan.of(t.net, backend.target).kernels)
    plant_where(monkeypatch, lambda kernel: kernel.schedule == product, unbuildable)
    with pytest.warns(GpuAccWarning, match="simpler kernels.*too complex"):
        plan, executor = backend.bind(t.net)
    assert [kernel.schedule in (product, pooling) for kernel in plan.kernels] == [False, True]
    assert_close(executor.run(list(t.feeds.values()))[0], next(iter(t.expected().values())))


def test_a_layer_whose_kernels_never_build_goes_to_the_next_backend(monkeypatch, t):
    plant(monkeypatch, "Convolution2d", unbuildable)
    with pytest.warns(GpuAccWarning, match="next backend.*too complex"):
        model = gpuacc.load(t.net, backends=["GpuAcc", "CpuRef"], device=device_for("GpuAcc"))
    assert [row.backend for row in model.placement] == ["CpuRef", "GpuAcc"]
    assert "too complex" in model.placement[0].refusals["GpuAcc"][0]
    check(model, t)


def test_with_no_next_backend_the_error_says_what_to_try(monkeypatch, t):
    plant(monkeypatch, "Convolution2d", unbuildable)
    with pytest.raises(DeviceError, match=r"too complex.*Update the driver"):
        load(t.net, "GpuAcc")
