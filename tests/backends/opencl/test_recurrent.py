"""What unrolling costs, and the integer arithmetic of gates."""

import numpy as np

import gpuacc
from gpuacc.backends.opencl.plan import Plan
from gpuacc.graph import limits
from gpuacc.layers import Lstm, Rnn
from gpuacc.layers.cell_parts import FixedPoint
from gpuacc.runtime.placement import place
from tests.support.cases import Cases
from tests.support.machine import gpu_profile


def test_steps_share_their_kernels_and_weights():
    t, cells, steps = Cases(), 10, 100
    shapes = [(1, cells)] * 2 + [(4 * cells, cells)] * 2 + [(4 * cells,)]
    t.case(Lstm(), t.input((steps, 1, cells), float), *(t.constant(s, float) for s in shapes))
    kernels = Plan.of(
        t.net, gpuacc.layer_support("GpuAcc", gpu_profile(float64=True)).target
    ).kernels
    matrices = {x for k in kernels for x in k.tensors if x.is_static and x.info.size >= 400}
    assert len(kernels) < 3.3 * steps
    assert len({kernel.name for kernel in kernels}) < 10
    assert len(matrices) == 2


def test_division_by_a_root_at_every_size(backend):
    t = Cases()
    variances = np.int32([0, *(2**bits + step for bits in range(1, 31) for step in (-1, 0))])
    values = t.fed(np.int32([[2**25], [-12345]]))
    t.case(FixedPoint("divide_by_root"), values, t.fed(variances), t.fed(np.int32(4)))
    t.check(backend)
    exact = t.feeds["x0"] / np.sqrt(np.where(variances, variances, 4))
    np.testing.assert_allclose(*t.expected().values(), exact, 1e-4, 1)


def test_a_sequence_too_long_to_unroll_is_refused():
    infos = [gpuacc.TensorInfo(shape) for shape in ((10**6, 1, 2), (1, 2), (2, 2), (2, 2), (2,))]
    (reason,) = gpuacc.layer_support("GpuAcc", gpu_profile()).is_supported(Rnn(), infos).reasons
    assert "1,000,000 steps" in reason


def test_sequences_that_together_unroll_too_far_fall_back(monkeypatch):
    t = Cases()
    x, shapes = t.input((40, 1, 2), float), [(1, 2), (2, 2), (2, 2), (2,)]
    for _ in range(4):
        x = t.case(Rnn(), x, *(t.constant(shape, float) for shape in shapes))[0]
    gpu = gpuacc.layer_support("GpuAcc", gpu_profile(float64=True))
    each = gpu.unrolled_layers(Rnn(), x.producer.infos)
    monkeypatch.setattr(limits, "MOST_STEPS", 5 * each)
    rows = place(t.net, [gpu, gpuacc.layer_support("CpuRef")]).values()
    assert [row.backend for row in rows] == ["GpuAcc", "GpuAcc", "CpuRef", "CpuRef"]
