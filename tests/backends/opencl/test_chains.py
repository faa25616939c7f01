"""On PoCL, many kernels run in one launch."""

import sys

import numpy as np
import pytest

import gpuacc
from gpuacc.backends.opencl.runtime import programs
from gpuacc.backends.opencl.runtime.launchers import build_pool, chains
from gpuacc.backends.opencl.selftest import SelfTest
from gpuacc.devices import helpers
from gpuacc.devices.discovery import opencl
from gpuacc.devices.vendors import quirks_of
from gpuacc.devices.verdicts import PLAIN, failed_paths
from gpuacc.layers import Activation, ElementwiseBinary, FullyConnected, Reduce, Softmax
from gpuacc.module.kernels import Dispatch, KernelCode
from tests.support.cases import Cases, assert_close
from tests.support.machine import device_for, load, python
from tests.support.onnx_models import assert_agrees, parsed
from tests.support.untried import untried_device


@pytest.fixture(autouse=True)
def _needs_pocl():
    if not quirks_of(device_for("CpuAcc").profile).copies_kernels:
        pytest.skip("this driver's kernels are not chained")


@pytest.fixture
def launches(monkeypatch):
    names, enqueue = [], opencl().enqueue_nd_range_kernel

    def spy(queue, kernel, *sizes):
        names.append(kernel.function_name)
        return enqueue(queue, kernel, *sizes)

    monkeypatch.setattr(opencl(), "enqueue_nd_range_kernel", spy)
    return names


def is_chained(model):
    return isinstance(model.executables[0].launcher, chains.ChainLauncher)


def layers_in_a_row(count, rows=200):
    """Each step reads what all the workers wrote in the one before."""
    t = Cases()
    x = t.input((rows, 72))
    for _ in range(count):
        x = t.add(FullyConnected(), x, t.constant((72, 72)), t.constant((72,)))
        x = t.add(Softmax(axis=0), x)
    t.case(Reduce("max", (1,)), x)
    return t


def test_kernels_take_as_few_launches_as_their_arguments_allow(launches):
    t = layers_in_a_row(130)
    model = t.check("CpuAcc")
    launches.clear()
    model.run(t.feeds)
    assert (model.launches > 240, len(launches), len(set(launches))) == (True, 2, 1)


def check_many_runs():
    t = layers_in_a_row(4, rows=1000)
    model, (expected,) = load(t.net, "CpuAcc"), t.expected().values()
    for _ in range(100):
        assert_close(*model.run(t.feeds).values(), expected)
    print(model.backends[0].device.profile.compute_units, is_chained(model))


def test_more_workers_than_cores_still_wait_for_each_other():
    threads = {"POCL_MAX_PTHREAD_COUNT": "13", "POCL_CPU_MAX_CU_COUNT": "13"}
    done = python("-c", f"import {__name__} as test; test.check_many_runs()", **threads)
    assert done.stdout.split() == ["13", "True"], done.stderr


def test_numbers_of_every_type_reach_their_steps():
    t = Cases()
    for number in (np.int64(-(2**40) - 3), np.float64(np.pi), np.uint32(2**32 - 2), np.float32(-2)):
        t.case(ElementwiseBinary("add"), t.input((5,), number.dtype), t.net.constant(number))
    assert is_chained(t.check("CpuAcc"))


def test_sizes_and_faults_reach_their_steps():
    content = parsed("""(float[n, 4] table, int64[m] ids) => (float[m, 1] y) {
        rows = Softmax<axis = 1>(table)  picked = Gather(rows, ids)  shares = Softmax(picked)
        axes = Constant<value_ints = [1]>()  y = ReduceMax(shares, axes)
    }""")
    random = np.random.default_rng(0)
    runs = [
        {"table": random.random((n, 4), np.float32), "ids": random.integers(0, n, m)}
        for n, m in ((9, 20), (30, 11), (700, 9000), (12, 40))
    ]
    model = assert_agrees(content, "CpuAcc", *runs)
    assert is_chained(model)
    with pytest.raises(gpuacc.InputError, match="picked"):
        model.run(runs[-1] | {"ids": np.arange(40)})


def test_small_transfers_take_no_command_and_results_stay_the_callers(monkeypatch):
    t = layers_in_a_row(2)
    model, (expected,) = load(t.net, "CpuAcc"), t.expected().values()
    monkeypatch.setattr(opencl(), "enqueue_copy", lambda *_, **__: pytest.fail("a copy"))
    (first,) = model.run(t.feeds).values()
    model.run([-x for x in t.feeds.values()])
    assert_close(first, expected)


def test_repeated_layers_are_not_built_again(monkeypatch):
    def kernels(names):
        codes = (KernelCode(name, name * 100, (), (1,), frozenset()) for name in names)
        parts = chains.split_into_chains([Dispatch(code, (), (1,)) for code in codes])
        return len({frozenset(part) for part in parts})

    monkeypatch.setattr(chains, "_USUAL_SOURCE", 300)
    assert (kernels("abcdefghi"), kernels("abcdefghi" * 5)) == (3, 2)


@pytest.mark.parametrize("fault", ["return;", "#error"])
def test_a_driver_that_fails_on_chains_runs_kernels_one_by_one(monkeypatch, tmp_path, fault):
    device = untried_device(monkeypatch, tmp_path, "CpuAcc")
    monkeypatch.setattr(chains, "_KERNEL", chains._KERNEL.replace("if (!calls) return;", fault))
    assert SelfTest.of(device).passes(PLAIN)
    assert failed_paths(device.profile) == {"chains"}
    t = layers_in_a_row(2)
    model = gpuacc.load(t.net, backends=["CpuAcc"], device=device)
    assert_close(*model.run(t.feeds).values(), *t.expected().values())


@pytest.mark.parametrize("is_broken", [False, True])
def test_helpers_compile_chains_and_nothing_depends_on_them(monkeypatch, is_broken):
    device, taken, start = device_for("CpuAcc"), [], build_pool.BuildPool.share
    if device.profile.compute_units < 2 or not build_pool.affordable_helpers():
        pytest.skip("there is no core or no memory for a helper")

    def start_and_wait(pool, *program):
        start(pool, *program)
        for _, thread in pool._helpers:
            thread.join()
        taken.extend(pool._taken)

    monkeypatch.setattr(build_pool.BuildPool, "share", start_and_wait)
    if is_broken:
        monkeypatch.setattr(helpers, "helper_command", lambda _: [sys.executable, "-c", "1 / 0"])
    monkeypatch.setattr(programs, "_SLOW_SECONDS", 0)
    monkeypatch.setattr(chains, "_USUAL_SOURCE", 1)
    programs.programs_of.cache_clear()
    layers_in_a_row(1, rows=7).check("CpuAcc")
    assert len(taken) == 0 if is_broken else len(taken) > 1


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux lists a thread's cores")
def test_threads_keep_to_a_core_only_if_the_process_has_them_all(monkeypatch):
    monkeypatch.delenv("POCL_AFFINITY")
    code = """import os, sys, gpuacc
from gpuacc.devices.resources import usable_cores
os.sched_setaffinity(0, [*os.sched_getaffinity(0)][int(sys.argv[1]):])
own, before = os.sched_getaffinity(0), dict(os.environ)
gpuacc.devices()
cores = [os.sched_getaffinity(int(thread)) for thread in os.listdir("/proc/self/task")]
print(usable_cores() == os.cpu_count() > 1, any(each != own and len(each) == 1 for each in cores))
print(os.environ == before)"""
    has_all, is_pinned, is_unchanged = python("-c", code, 0).stdout.split()
    assert (is_pinned, is_unchanged) == (has_all, "True")
    if has_all == "True":
        assert python("-c", code, 1).stdout.split() == ["False", "False", "True"]


def test_a_small_state_comes_back_with_a_result_that_the_host_waits_for(monkeypatch):
    t = layers_in_a_row(2, rows=5)
    (name,) = t.net.outputs
    t.net.output("state", t.add(Activation("tanh"), t.net.outputs[name]))
    model = load(t.net, "CpuAcc")
    monkeypatch.setattr(opencl(), "enqueue_marker", lambda *_: pytest.fail("a second wait"))
    results = model.run(t.feeds, on_device=["state"])
    assert isinstance(results["state"], gpuacc.DeviceArray)
    assert_close(np.asarray(results["state"]), np.tanh(results[name]))
