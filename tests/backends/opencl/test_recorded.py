"""Launches are recorded once and replayed, and stay right when buffers or sizes change."""

import gc
from dataclasses import replace

import numpy as np
import pytest

import gpuacc
from gpuacc.backends.opencl import OpenClBackend, backend
from gpuacc.backends.opencl.runtime.launchers import Launcher, recorders
from gpuacc.backends.opencl.runtime.launchers.recorded import RecordedLauncher
from gpuacc.backends.opencl.selftest import SelfTest
from gpuacc.devices.discovery import opencl
from gpuacc.layers import Softmax
from tests.support.cases import Cases, assert_close
from tests.support.machine import device_for, limited_device
from tests.support.onnx_models import onnx_runtime_outputs, parsed
from tests.support.recordable_queues import RecordableQueues
from tests.support.untried import untried_device

PATH = RecordedLauncher.fast_path
KHRONOS, QUALCOMM = "cl_khr_command_buffer", "cl_qcom_recordable_queues"


@pytest.fixture
def chosen(monkeypatch):
    monkeypatch.setattr(backend, "default_launchers", lambda *_: frozenset([PATH]))


@pytest.fixture
def khronos():
    if KHRONOS not in (real := device_for("GpuAcc")).profile.extensions:
        pytest.skip(f"the driver lacks {KHRONOS}")
    return real


@pytest.fixture(params=[KHRONOS, QUALCOMM])
def device(request, monkeypatch, chosen):
    if request.param == KHRONOS:
        return request.getfixturevalue("khronos")
    RecordableQueues(monkeypatch, device_for("GpuAcc"), most_launches=3)
    return limited_device(extensions=(QUALCOMM,))


@pytest.fixture
def plain_launches(monkeypatch):
    kernels, enqueue = [], opencl().enqueue_nd_range_kernel

    def spy(queue, kernel, *sizes):
        kernels.append(kernel)
        return enqueue(queue, kernel, *sizes)

    monkeypatch.setattr(opencl(), "enqueue_nd_range_kernel", spy)
    return kernels


def five_kernels():
    t = Cases()
    x = t.input((6, 6))
    for _ in range(4):
        x = t.add(Softmax(beta=3), x)
    t.case(Softmax(beta=3), x)
    return t


def check_runs(t, model, count, **options):
    for _ in range(count):
        t.feeds = {name: t.random.permutation(x) for name, x in t.feeds.items()}
        (result,) = model.run(t.feeds, **options).values()
        assert_close(np.asarray(result), *t.expected().values())


def test_a_steady_model_is_replayed_whole(device, plain_launches):
    model = gpuacc.load((t := five_kernels()).net, backends=["GpuAcc"], device=device)
    check_runs(t, model, 1)
    plain_launches.clear()
    check_runs(t, model, 3)
    assert (model.executables[0].launcher.recorded, plain_launches) == (5, [])
    assert len(model.executables[0].run_timed([*t.feeds.values()])[1]) == 5


def test_a_kernel_whose_buffer_changes_is_left_out(device):
    model = gpuacc.load((t := five_kernels()).net, backends=["GpuAcc"], device=device)
    check_runs(t, model, 2)
    check_runs(t, model, 4, on_device=[*t.net.outputs])
    assert model.executables[0].launcher.recorded == 4
    kept = [model.run(t.feeds, on_device=[*t.net.outputs]) for _ in range(3)]
    for results in kept:  # No run waited for the one before.
        assert_close(np.asarray(*results.values()), *t.expected().values())


def test_sizes_that_change_grow_and_vanish(device):
    content = parsed("""(float[n, 6] x, float[6, 6] z) => (float[n, 6] y, float[6, 6] w) {
        a = Softmax(x)  y = Softmax(a)  b = Softmax(z)  c = Softmax(b)  w = Softmax(c)
    }""")
    model = gpuacc.load(content, backends=["GpuAcc"], device=device, cache=False)
    random, recorded = np.random.default_rng(0), []
    for n in (40, 40, 10, 11, 12, 0, 13, *[3000] * 5):
        feeds = {"x": random.random((n, 6), np.float32), "z": random.random((6, 6), np.float32)}
        answers = onnx_runtime_outputs(content, feeds)
        for result, expected in zip(model.run(feeds).values(), answers, strict=True):
            assert_close(result, expected)
        recorded.append(model.executables[0].launcher.recorded)
    assert (recorded[1], recorded[4], recorded[-1]) == (5, 3, 5)


def test_recordings_keep_to_the_drivers_size_and_are_released(monkeypatch, chosen):
    driver = RecordableQueues(monkeypatch, device_for("GpuAcc"), most_launches=3)
    device, t = limited_device(extensions=(QUALCOMM,)), five_kernels()
    with gpuacc.load(t.net, backends=["GpuAcc"], device=device) as model:
        check_runs(t, model, 3)
        assert ([*map(len, driver.recordings.values())], driver.replays) == ([3, 2], 4)
    gc.collect()
    assert not driver.recordings


def test_only_a_measurement_chooses_it(khronos):
    t, opened = five_kernels(), OpenClBackend("GpuAcc", khronos.profile, khronos)
    assert type(opened.prepare(t.net).launcher) is Launcher
    opened.launchers = frozenset([PATH])
    assert type(opened.prepare(t.net).launcher) is RecordedLauncher


def test_an_unknown_version_gets_plain_launches(khronos, chosen, monkeypatch):
    monkeypatch.setattr(recorders, "extension_version", lambda *_: (2, 0, 0))
    model = gpuacc.load((t := five_kernels()).net, backends=["GpuAcc"], device=khronos)
    check_runs(t, model, 2)
    assert type(model.executables[0].launcher) is Launcher


@pytest.mark.parametrize("is_broken", [False, True])
def test_the_self_test_finds_a_replay_that_does_nothing(device, monkeypatch, tmp_path, is_broken):
    tried = replace(untried_device(monkeypatch, tmp_path), profile=device.profile)
    if is_broken:
        monkeypatch.setattr(
            recorders.Recorder, "replay", lambda self, _: opencl().enqueue_marker(self._queue)
        )
    assert bool(SelfTest(tried, "GpuAcc", tried.profile).run(PATH)) == is_broken
