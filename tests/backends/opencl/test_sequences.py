"""The kernel that takes all the steps of a float recurrent layer."""

import numpy as np
import pytest

import gpuacc
from gpuacc.backends.opencl.compiler.families.sequences import loops_in_kernel
from gpuacc.backends.opencl.compiler.plan import Plan
from gpuacc.layers import Gru, Lstm, Rnn
from tests.support.cases import Cases
from tests.support.kernel_cases import recurrent_case, sequences
from tests.support.machine import gpu_profile
from tests.support.onnx_models import OnnxModel, assert_agrees
from tests.support.schedules import run_every_candidate, run_with


def test_each_kind_of_cell_is_one_kernel(backend):
    t = sequences()
    kernels = run_with(t, backend, also_uneven=True)
    assert sum(kernel.schedule.kind == "steps" for kernel in kernels) == 4


@pytest.mark.exhaustive
def test_each_candidate(backend):
    t = sequences()
    recurrent_case(t, Lstm(masked=True), steps=6, batch=7, units=70)
    recurrent_case(t, Gru(), steps=3, batch=2, units=1, dtype="float16")
    assert sum(s.kind == "steps" for s in run_every_candidate(t, backend)) >= 3


def test_launches_stay_few_as_the_length_changes(backend):
    m, units = OnnxModel(), 8
    weights = m.weights(2, 3 * units, 4), m.weights(2, 3 * units, units)
    x = m.fed(np.zeros((1, 2, 4), np.float32), ["steps", 2, 4])
    m.case("GRU", x, *weights, hidden_size=units, direction="bidirectional")
    runs = [{x: m.random.standard_normal((n, 2, 4), np.float32)} for n in (9, 12, 17, 30)]
    assert assert_agrees(m.content(), backend, *runs).launches < 8


def planned(layer, backend, **sizes):
    recurrent_case(t := Cases(), layer, **sizes)
    return Plan.of(t.net, gpuacc.layer_support(backend, gpu_profile()).target)


def test_the_plan_does_not_grow_with_the_length():
    short, long = (planned(Lstm(), "CpuAcc", steps=n, batch=1, units=256) for n in (100, 20_000))
    assert len(short.kernels) == len(long.kernels) <= 5
    assert len(short.lowered.network.nodes) == len(long.lowered.network.nodes)


@pytest.mark.parametrize(
    ("layer", "steps", "batch", "units", "is_used"),
    [
        (Lstm(), 400, 1, 256, True),
        (Lstm(), 5000, 8, 64, False),
        (Lstm(), 3000, 8, 64, True),
        (Lstm(), 600, 1, 256, False),
        (Lstm(), 400, 64, 256, False),
        (Lstm(), 2, 1, 512, False),
        (Rnn(), 10**6, 1, 2, False),
        (Lstm(layer_norm=True), 5, 1, 8, False),
    ],
)
def test_a_gpu_takes_only_short_work(layer, steps, batch, units, is_used):
    shapes = [(steps, batch, 3), *[(batch, units)] * len(layer.states)]
    infos = [*map(gpuacc.TensorInfo, [*shapes, *layer.shapes(3, units, units).values()])]
    target = gpuacc.layer_support("GpuAcc", gpu_profile()).target
    assert loops_in_kernel(layer, infos, target) == is_used
