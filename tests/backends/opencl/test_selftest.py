"""Drivers that compute nothing, miscompile a fast path, or crash."""

import json
import os
import signal
from dataclasses import replace

import pytest

import gpuacc
from gpuacc import Device, DeviceError, DeviceType, GpuAccWarning
from gpuacc.backends.opencl import OpenClBackend
from gpuacc.backends.opencl.compiler.plan import Plan
from gpuacc.backends.opencl.selftest import SelfTest, checks, is_usable
from gpuacc.backends.opencl.selftest.cases import plain_case
from gpuacc.backends.policy import open_backends
from gpuacc.devices import discovery, selection, verdicts
from gpuacc.devices.builtin import BUILT_IN
from gpuacc.devices.cache import private_folder
from gpuacc.devices.verdicts import PLAIN, failed_paths
from gpuacc.layers import Softmax
from tests.support.cases import Cases, assert_close
from tests.support.faults import idle, plant_where, unbuildable
from tests.support.kernel_cases import expansions, gemms, reductions
from tests.support.machine import device_for, exhaustive, python
from tests.support.untried import untried_device


@pytest.fixture
def device(monkeypatch, tmp_path):
    return untried_device(monkeypatch, tmp_path)


def as_a_new_process(device):
    verdicts._verdicts.cache_clear()
    return replace(device)


def forbid_checks(monkeypatch):
    monkeypatch.setattr(checks, "run", lambda *_: pytest.fail("a check ran"))


def paths_of_a_softmax(device):
    """Checks its answer too."""
    t = Cases()
    t.case(Softmax(), t.input((2, 1031)))
    plan, executor = OpenClBackend("GpuAcc", device.profile, device).bind(t.net)
    assert_close(*executor.run(list(t.feeds.values())), *t.expected().values())
    return {path for kernel in plan.kernels for path in kernel.schedule.fast_paths}


@pytest.mark.parametrize("name", ["CpuAcc", "GpuAcc"])
def test_a_sound_driver_passes_every_check(monkeypatch, tmp_path, name):
    device = untried_device(monkeypatch, tmp_path, name)
    test = SelfTest(device, name, device.profile)
    names = [PLAIN, *checks.offered(name, device.profile)]
    assert len(names) > 1
    assert {check: test.run(check) for check in names} == dict.fromkeys(names)


@pytest.mark.parametrize("name", BUILT_IN)
def test_every_path_that_a_gpu_is_offered_has_a_case(name):
    profile, wanted = BUILT_IN[name], set()

    def chooser(problem, candidates):
        wanted.update(*(schedule.fast_paths for schedule in candidates))
        return candidates[0]

    products = gemms(), gemms("uint8"), gemms("uint8", depth=80), gemms("halved")
    for t in (*products, reductions(), expansions("float32", None)):
        target = OpenClBackend("GpuAcc", profile, precision="fp16").target
        Plan.of(t.net, replace(target, chooser=chooser))
    assert wanted
    assert wanted <= checks.offered("GpuAcc", profile).keys()


def test_each_answer_of_the_plain_case_is_judged():
    case = plain_case()
    answers, others = (example.answers for example in case.examples)
    assert case.fault(answers, answers) is None
    assert case.fault(others, answers)
    for position, name in enumerate(case.network.outputs):
        results = [answer.copy() for answer in answers]
        results[position].flat[-1] += 1
        assert case.fault(results, answers).startswith(f"{name} gave 1 wrong values")


def test_a_device_that_computes_nothing_is_refused_and_remembered(monkeypatch, device):
    plant_where(monkeypatch, lambda _: True, idle)
    for tried in (device, as_a_new_process(device)):
        with pytest.raises(DeviceError, match=r"failed its self-test.*convolution gave \d+ wrong"):
            open_backends(["GpuAcc"], tried)
        forbid_checks(monkeypatch)
        as_a_new_process(device)
    monkeypatch.setenv("GPUACC_TRUST_DEVICE", "1")
    assert open_backends(["GpuAcc"], replace(device))


def test_the_default_falls_to_a_device_that_works(monkeypatch, device):
    gpu, cpu = (
        Device(index, replace(device.profile, name=kind.value, type=kind), device.handle)
        for index, kind in enumerate((DeviceType.GPU, DeviceType.CPU))
    )
    monkeypatch.delenv("GPUACC_DEVICE", raising=False)
    monkeypatch.setattr(selection, "discover", lambda: discovery.Discovery((gpu, cpu), ()))
    monkeypatch.setattr(checks, "run", lambda device, *_: "zeros" if device is gpu else None)
    with pytest.warns(GpuAccWarning, match=r"running on CPU, since GPU failed.*zeros"):
        assert [backend.name for backend in open_backends(None)] == ["CpuAcc", "CpuRef"]


@pytest.mark.parametrize("fault", [idle, unbuildable])
def test_a_miscompiled_path_is_left_out(monkeypatch, device, fault):
    plant_where(monkeypatch, lambda kernel: "local_memory" in kernel.schedule.fast_paths, fault)
    assert paths_of_a_softmax(device) == set()
    forbid_checks(monkeypatch)
    assert paths_of_a_softmax(as_a_new_process(device)) == set()
    assert failed_paths(device.profile) == {"local_memory"}


def test_a_path_that_passes_is_used(device):
    assert "local_memory" in paths_of_a_softmax(device)
    assert verdicts.verdicts_of(device.profile).failures["local_memory"] is None


def test_a_trusted_device_loses_only_the_paths_that_do_not_build(monkeypatch, tmp_path):
    device = untried_device(monkeypatch, tmp_path, driver_version="trusted")
    monkeypatch.setenv("GPUACC_TRUST_DEVICE", "1")
    with monkeypatch.context() as patch:
        forbid_checks(patch)
        assert "local_memory" in paths_of_a_softmax(device)
    plant_where(monkeypatch, lambda k: "local_memory" in k.schedule.fast_paths, unbuildable)
    assert paths_of_a_softmax(device) == set()
    assert not any(tmp_path.rglob("selftest"))


def test_a_failure_to_build_plain_kernels_is_not_held_against_the_next_process(monkeypatch, device):
    with monkeypatch.context() as patch:
        plant_where(patch, lambda _: True, unbuildable)
        assert not is_usable(device)
    assert "too complex" in device.problem
    assert is_usable(as_a_new_process(device))


def test_another_driver_or_version_and_a_damaged_file_are_tested_again(monkeypatch, device):
    ran = []
    monkeypatch.setattr(checks, "run", lambda *given: ran.append(given[-1]))

    def is_tested(device):
        ran.clear()
        return is_usable(as_a_new_process(device)) and len(ran) == 1

    assert [is_tested(device), is_tested(device)] == [True, False]
    (path,) = private_folder("selftest").iterdir()
    for content in ("{", "[]", '{"failures": 1}', json.dumps({"failures": {PLAIN: 0}})):
        path.write_text(content)
        assert is_tested(device)
    assert is_tested(replace(device, profile=replace(device.profile, driver_version="next")))
    monkeypatch.setattr(verdicts, "VERSION", "next")
    assert is_tested(device)


DYING = """
import os, gpuacc
build = gpuacc.Device.build
def dying(device, source, *options):
    if os.environ.get("TRIGGER", "nothing of the kind") in source:
        os.kill(os.getpid(), int(os.environ["SIGNAL"]))
    return build(device, source, *options)
gpuacc.Device.build = dying
"""
SOFTMAX = """
import gpuacc
from tests.support.cases import Cases
t = Cases()
t.case(gpuacc.layers.Softmax(), t.input((2, 1031)))
print([d.code.fast_paths for d in t.check("GpuAcc").executables[0].command.dispatches])
"""


@pytest.fixture
def start(tmp_path):
    """Runs a softmax in a new process. It and its helpers die in a build that holds `TRIGGER`."""
    if os.name != "posix":
        pytest.skip("needs signals")
    (tmp_path / "sitecustomize.py").write_text(DYING)
    settings = {"GPUACC_CACHE_DIR": str(tmp_path), "GPUACC_TRUST_DEVICE": ""}
    settings |= {"GPUACC_DEVICE": str(device_for("GpuAcc").index), "PYTHONPATH": str(tmp_path)}
    return lambda **fault: python("-c", SOFTMAX, **settings, **fault)


@pytest.mark.parametrize(("trigger", "status"), [("barrier(", 0), exhaustive("conv3x3", 1)])
def test_what_crashes_the_compiler_is_left_out_and_the_user_is_told(start, trigger, status):
    first, second = (start(TRIGGER=trigger, SIGNAL=f"{signal.SIGKILL:d}") for _ in range(2))
    assert (first.returncode, second.returncode) == (-signal.SIGKILL, status)
    assert "the driver crashed" in second.stderr
    assert "local_memory" not in second.stdout


def test_a_process_that_is_stopped_in_a_check_costs_no_fast_path(start):
    assert start(TRIGGER="barrier(", SIGNAL=f"{signal.SIGTERM:d}").returncode == -signal.SIGTERM
    second = start()
    assert ("local_memory" in second.stdout, second.stderr) == (True, "")


@pytest.mark.parametrize(("version", "is_tried"), [("38.01.08", False), ("38.11.14", True)])
def test_a_compiler_that_is_known_to_crash_is_not_tried(monkeypatch, tmp_path, version, is_tried):
    driver = f"OpenCL 2.0 QUALCOMM build: commit unknown Compiler E031.{version}"
    device = untried_device(monkeypatch, tmp_path, driver_version=driver)
    monkeypatch.setattr(checks, "run", lambda *_: None)
    assert SelfTest.of(device).passes("sub_group_sums") == is_tried


def test_a_profile_of_nvidia_gives_another_driver_none_of_its_assembly():
    device = device_for("GpuAcc")
    if "NVIDIA" in device.profile.platform:
        pytest.skip("this driver has that assembly")
    t = gemms("uint8")
    results = gpuacc.load(t.net, device=device, profile="rtx-3050-laptop").run(t.feeds)
    for name, expected in t.expected().items():
        assert_close(results[name], expected)
