"""A refused build leads to one kernel in a program, a simpler schedule, and the next backend."""

from dataclasses import replace

import numpy as np
import pyopencl
import pytest

import gpuacc
from gpuacc import Device, DeviceError, GpuAccWarning
from gpuacc.backends.opencl import OpenClBackend
from gpuacc.backends.opencl.compiler.plan import Plan
from gpuacc.backends.opencl.selftest import SelfTest
from gpuacc.layers import Convolution2d, Pooling2d
from tests.support.cases import Cases, assert_close
from tests.support.faults import plant, plant_where, unbuildable
from tests.support.kernel_cases import gemms
from tests.support.machine import device_for, limited_device, load
from tests.support.onnx_models import parsed
from tests.support.schedules import run_with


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


def small_device():
    """No driver's kernels allow less, so nothing is planned twice."""
    return limited_device(max_work_group_size=32)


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

    device = small_device()
    assert not device.problem
    monkeypatch.setattr(Device, "build", limited)
    check(gpuacc.load(t.net, backends=["GpuAcc"], device=device), t)
    assert counts == [2, 1, 1]


def test_only_the_refused_kernel_gets_a_simpler_schedule(monkeypatch, t):
    t.case(Pooling2d("average", (3, 3)), t.input((1, 9, 9, 8)))
    device = small_device()
    backend = OpenClBackend("GpuAcc", device.profile, device)
    usual = Plan.of(t.net, backend.target).kernels
    assert usual[1].schedule == usual[2].schedule
    plant_where(monkeypatch, lambda kernel: kernel.name == usual[1].name, unbuildable)
    with pytest.warns(GpuAccWarning, match="simpler kernels.*too complex"):
        plan, executor = backend.bind(t.net)
    assert [a.name == b.name for a, b in zip(plan.kernels, usual, strict=True)] == [1, 0, 1]
    results = executor.run(list(t.feeds.values()))
    for result, expected in zip(results, t.expected().values(), strict=True):
        assert_close(result, expected)


def test_refused_float16_arithmetic_gives_way_to_float32(monkeypatch):
    t = gemms("halved")
    plant_where(monkeypatch, lambda k: "half_arithmetic" in k.schedule.fast_paths, unbuildable)
    monkeypatch.setattr(SelfTest, "passes", lambda self, check: True)
    monkeypatch.setattr(SelfTest, "finds_fault", lambda self, paths: False)
    with pytest.warns(GpuAccWarning, match="simpler kernels.*too complex"):
        kernels = run_with(t, "GpuAcc", float16=True)
    assert not any("half_arithmetic" in kernel.schedule.fast_paths for kernel in kernels)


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


def test_a_kernel_that_is_refused_at_a_second_shape_goes_to_the_next_backend(monkeypatch):
    content = parsed("(float[n, 8] x) => (float[n, 8] y) { y = Softmax(x) }")
    device = device_for("GpuAcc")
    model = gpuacc.load(content, backends=["GpuAcc", "CpuRef"], device=device, shapes={"x": (9, 8)})
    plant_where(monkeypatch, lambda kernel: not kernel.schedule.fast_paths, unbuildable)
    monkeypatch.setattr(
        model.backends[0], "target", replace(model.backends[0].target, allows=lambda path: False)
    )
    with pytest.warns(GpuAccWarning, match="next backend"):
        assert (model.run(np.ones((10, 8), "f"))["y"] == 0.125).all()
