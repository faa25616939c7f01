"""The device's clock is replaced, so that the tests know which schedule is to win."""

import json
from dataclasses import replace

import pytest

import gpuacc
from gpuacc.backends.opencl.compiler.codegen.writer import KernelWriter
from gpuacc.backends.opencl.compiler.families.fused.offers import Kernels
from gpuacc.backends.opencl.compiler.target import Times
from gpuacc.backends.opencl.runtime.executor import Executor
from gpuacc.layers import Activation, Convolution2d, DepthwiseConvolution2d
from tests.support.cases import Cases, assert_close
from tests.support.faults import idle, plant_where
from tests.support.machine import load, python, require_work_groups
from tests.support.onnx_models import OnnxModel

NANOSECONDS = {64: 900, 128: 500, 256: 100, 32: 700}
"""By work-group size, in the order of the candidates."""


@pytest.fixture
def case(tmp_path, monkeypatch):
    require_work_groups(256)  # Drivers also settle on their own cache folders before ours moves.
    monkeypatch.setenv("GPUACC_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(
        Executor, "run_timed", lambda self, _: ([], [(0, NANOSECONDS.get(group_of(self), 999))])
    )
    t = Cases()
    t.case(Activation("relu"), t.input((5000,)))
    return t


def group_of(executor):
    ((size,),) = (dispatch.code.work_group for dispatch in executor.command.dispatches)
    return size


def spoil(monkeypatch, old, new, groups=(256,)):
    """Edits the source of the kernels with these work-groups: by default, the one to win."""
    render = KernelWriter.kernel

    def spoiled(*arguments):
        kernel = render(*arguments)
        if kernel.schedule.work_group[0] not in groups:
            return kernel
        name = f"{kernel.name}_spoiled{len(new)}"
        return replace(
            kernel, name=name, source=kernel.source.replace(old, new).replace(kernel.name, name)
        )

    monkeypatch.setattr(KernelWriter, "kernel", spoiled)


def test_the_fastest_schedule_is_used_now_and_by_later_loads(case):
    model = load(case.net, "GpuAcc")
    assert group_of(*model.executables) == 64
    found = model.tune("rapid")
    assert (found.tried, found.improved, found.tuned_milliseconds) == (2, 1, 1e-4)
    for tuned in (model, load(case.net, "GpuAcc")):
        assert group_of(*tuned.executables) == 256
        assert_close(*tuned.run(case.feeds).values(), *case.expected().values())


def test_a_candidate_that_was_fast_only_once_is_not_kept(case, monkeypatch):
    lucky = []

    def run_timed(executor, _):
        if group_of(executor) == 256 and not lucky:
            lucky.append(executor)
        return [], [(0, 100 if executor in lucky else 900 if group_of(executor) == 64 else 999)]

    monkeypatch.setattr(Executor, "run_timed", run_timed)
    assert load(case.net, "GpuAcc").tune("rapid").improved == 0
    assert lucky
    assert group_of(*load(case.net, "GpuAcc").executables) == 64


@pytest.mark.parametrize("fault", ["if (item != 777) {", "does not build {"])
def test_a_wrong_or_broken_candidate_is_passed_over(case, monkeypatch, fault):
    spoil(monkeypatch, "if (row < ROWS) {", fault.replace("777", "777 && row < ROWS"))
    model = load(case.net, "GpuAcc")
    assert model.tune("rapid").rejected == 1
    assert group_of(*model.executables) == 128


def test_a_wrong_default_loses_to_a_slower_candidate_that_is_right(case, monkeypatch):
    monkeypatch.setitem(NANOSECONDS, 64, 1)
    spoil(monkeypatch, "if (row < ROWS) {", "if (item != 777 && row < ROWS) {", (64, 256))
    model = load(case.net, "GpuAcc")
    assert model.tune("rapid").rejected == 1
    assert group_of(*model.executables) == 128


def test_a_default_that_does_not_build_is_tuned_away(case, monkeypatch):
    spoil(monkeypatch, "if (row < ROWS) {", "does not build {", (64,))
    with pytest.warns(gpuacc.GpuAccWarning, match="simpler kernels"):
        model = load(case.net, "GpuAcc")
    model.tune("rapid")
    assert group_of(*load(case.net, "GpuAcc").executables) == 256


def separable():
    t = Cases()
    x = t.add(Convolution2d(), t.input((1, 5, 7, 8)), t.constant((12, 1, 1, 8)))
    t.case(DepthwiseConvolution2d(), x, t.constant((1, 3, 3, 12)))
    return t


def clock_with(monkeypatch, merged, gap):
    """A merged kernel takes `merged` nanoseconds, any other 100, and each is followed by `gap`."""

    def run_timed(executor, _):
        spans, now = [], 0
        for dispatch in executor.command.dispatches:
            spans.append(
                (now, now + (merged if "gemm_depthwise" in dispatch.code.fast_paths else 100))
            )
            now = spans[-1][1] + gap
        return [], spans

    monkeypatch.setattr(Executor, "run_timed", run_timed)


@pytest.mark.parametrize(("merged", "gap", "launches"), [(150, 0, 2), (250, 0, 3), (250, 90, 2)])
def test_kernels_are_merged_where_that_saves_time(case, monkeypatch, merged, gap, launches):
    t = separable()
    t.case(Activation("relu"), t.input((5,)))
    clock_with(monkeypatch, merged, gap)
    model = load(t.net, "GpuAcc")
    assert model.launches == 2
    model.tune("rapid")
    assert (model.launches, t.check("GpuAcc").launches) == (launches, launches)


def test_a_fusion_that_is_not_the_default_may_win(case, monkeypatch):
    monkeypatch.setattr(Kernels, "times", lambda *_: Times(apart=10, fused=11))
    clock_with(monkeypatch, 150, 0)
    model = load(separable().net, "GpuAcc")
    assert model.launches == 2
    found = model.tune("rapid")
    assert found.default_milliseconds - found.tuned_milliseconds == pytest.approx(50e-6)
    assert separable().check("GpuAcc").launches == 1


def test_kernels_that_were_faster_apart_only_once_stay_merged(case, monkeypatch):
    apart = {}

    def run_timed(executor, _):
        if executor.launches == 1:
            return [], [(0, 150)]
        each = apart.setdefault(executor, 100 if apart else 10)
        return [], [(0, each), (each, 2 * each)]

    monkeypatch.setattr(Executor, "run_timed", run_timed)
    load(separable().net, "GpuAcc").tune("rapid")
    assert apart
    assert separable().check("GpuAcc").launches == 1


def test_a_wrong_merged_kernel_loses_however_fast(case, monkeypatch):
    plant_where(monkeypatch, lambda kernel: "gemm_depthwise" in kernel.fast_paths, idle)
    clock_with(monkeypatch, 1, 0)
    load(separable().net, "GpuAcc").tune("rapid")
    assert separable().check("GpuAcc").launches == 2


CRASHING = """
import os, gpuacc
from tests.support.cases import Cases
from tests.support.machine import load
build = gpuacc.Device.build
gpuacc.Device.build = lambda d, text, *a: os._exit(9) if "size(256" in text else build(d, text, *a)
t = Cases()
t.case(gpuacc.layers.Activation("relu"), t.input((5000,)))
print(load(t.net, "GpuAcc").tune("rapid").rejected)
"""


def test_a_candidate_that_crashes_the_compiler_is_not_built_again(tmp_path):
    require_work_groups(256)
    settings = {"GPUACC_CACHE_DIR": str(tmp_path), "GPUACC_TRUST_DEVICE": ""}
    runs = [python("-c", CRASHING, **settings) for _ in range(2)]
    assert [(run.returncode, run.stdout) for run in runs] == [(9, ""), (0, "1\n")]


def test_an_interruption_keeps_what_was_found(case):
    def interrupt(done, total):
        if done == 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        load(case.net, "GpuAcc").tune(progress=interrupt)
    assert group_of(*load(case.net, "GpuAcc").executables) == 128


def test_the_time_budget(case):
    assert load(case.net, "GpuAcc").tune("exhaustive", seconds=0).tried == 0


def test_damaged_and_newer_files(case, tmp_path):
    load(case.net, "GpuAcc").tune("rapid")
    (path,) = (tmp_path / "tuning").iterdir()
    newer = json.dumps(json.loads(path.read_text()) | {"format_version": 3})
    for content in (path.read_text()[:50], "[]", newer):
        path.write_text(content)
        assert group_of(*load(case.net, "GpuAcc").executables) == 64
    with pytest.raises(gpuacc.InputError, match="newer gpuacc"):
        load(case.net, "GpuAcc").tune("rapid")
    assert path.read_text() == newer


def test_the_command(tmp_path):
    m = OnnxModel()
    m.case("MatMul", m.input(9, 20), m.weights(20, 24))
    (tmp_path / "m.onnx").write_bytes(m.content())
    arguments = ("tune", tmp_path / "m.onnx", "--level", "rapid", "--json")
    report = json.loads(python("-m", "gpuacc", *arguments, GPUACC_CACHE_DIR=str(tmp_path)).stdout)
    assert (report["tried"], report["rejected"]) == (2, 0)
    assert 0 < report["tuned_milliseconds"] <= report["default_milliseconds"]
