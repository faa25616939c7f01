"""Many threads, runs, loads and layers."""

import cProfile
import gc
import itertools
import pstats
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from gpuacc.layers import Activation, FullyConnected
from tests.support.cases import Cases, assert_close
from tests.support.machine import load
from tests.support.onnx_models import OnnxModel

pytestmark = pytest.mark.skipif(not Path("/proc/self/statm").exists(), reason="needs Linux")
MEGABYTE = 2**20


def resident_bytes():
    """On a CPU driver, device memory is in here too."""
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * 4096


def stays_within(limit, work):
    """A leak grows in every spell of work. An allocator that is still settling grows in some."""
    for _ in range(4):
        before = resident_bytes()
        work()
        if resident_bytes() - before < limit:
            return True
    return False


def chain(layers, width=8, seed=0):
    t = Cases(seed)
    x = t.input((1, width))
    for _ in range(layers // 2 - 1):
        rotation = np.linalg.qr(t.random.standard_normal((width, width)))[0].astype(np.float32)
        x = t.add(Activation("abs"), t.add(FullyConnected(), x, t.net.constant(rotation)))
    t.case(Activation("abs"), t.add(FullyConnected(), x, t.constant((width, width))))
    return t


def test_eight_threads_on_several_models(backend):
    cases = [chain(4, seed=seed) for seed in range(3)]
    with ThreadPoolExecutor(8) as pool:
        models = list(pool.map(lambda t: load(t.net, backend), cases))
        jobs = [(models[n % 3], cases[0].feeds["x0"] * n) for n in range(300)]
        results = list(pool.map(lambda job: job[0].run(job[1]), jobs))
    for (model, x), result in zip(jobs, results, strict=True):
        assert np.array_equal(*result.values(), *model.run(x).values())


def test_eight_threads_with_ever_new_shapes():
    m = OnnxModel()
    m.case("Neg", m.fed(np.zeros(1, np.float32), shape=("n",)))
    model, inputs = (
        load(m.content(), "CpuAcc"),
        [np.arange(n % 50, dtype=np.float32) for n in range(200)],
    )
    with ThreadPoolExecutor(8) as pool:
        for x, result in zip(inputs, pool.map(model.run, inputs), strict=True):
            assert np.array_equal(*result.values(), -x)


@pytest.mark.parametrize("runs", [10_000, pytest.param(100_000, marks=pytest.mark.exhaustive)])
def test_runs_leave_memory_flat(runs):
    t = chain(4)
    model = load(t.net, "CpuAcc")

    def work():
        for _ in range(runs):
            model.run(t.feeds)

    assert stays_within(MEGABYTE, work)


@pytest.mark.parametrize("loads", [100, pytest.param(1000, marks=pytest.mark.exhaustive)])
def test_loads_leave_memory_flat(loads):
    t, closed = chain(2, width=512), deque(maxlen=50)

    def work():
        for _ in range(loads):
            with load(t.net, "CpuAcc") as model:
                model.run(t.feeds)
            closed.append(model)

    assert stays_within(8 * MEGABYTE, work)


def test_new_shapes_leave_memory_bounded():
    m = OnnxModel()
    m.case("Neg", m.fed(np.zeros(1, np.float32), shape=("n",)))
    model = load(m.content(), "CpuAcc")
    lengths = itertools.count(MEGABYTE // 4)

    def work():
        for length in itertools.islice(lengths, 50):
            model.run(np.ones(length, np.float32))

    assert stays_within(16 * MEGABYTE, work)


@pytest.mark.parametrize("layers", [1000, pytest.param(5000, marks=pytest.mark.exhaustive)])
def test_the_work_of_a_load_grows_linearly_with_its_layers(layers):
    def calls(t):
        profile = cProfile.Profile()
        model = profile.runcall(load, t.net, "CpuAcc")
        assert_close(*model.run(t.feeds).values(), *t.expected().values(), tolerance=1e-3)
        return pstats.Stats(profile).total_calls

    calls(chain(4))
    assert calls(chain(layers)) < 1.1 * layers / 500 * calls(chain(500))
