"""Every schedule gives the right answer."""

import math

import pyopencl
import pytest

from gpuacc.backends.opencl.compiler.plan import Plan
from gpuacc.backends.opencl.compiler.target import Target
from gpuacc.layers import Convolution2d, DepthwiseConvolution2d, Softmax
from tests.support.cases import Cases
from tests.support.machine import gpu_profile
from tests.support.schedules import run_every_candidate, run_with

SAME = ((1, 1), (1, 1))


def awkward_layers():
    t = Cases()
    x = t.input((1, 24, 24, 20))
    t.weighted(Convolution2d, x, (24, 3, 3, 20), padding=SAME)
    t.weighted(DepthwiseConvolution2d, x, (1, 3, 3, 20), padding=SAME)
    t.case(Softmax(), t.input((3, 70)))
    return t


@pytest.mark.large
def test_every_candidate_schedule(backend):
    assert len(run_every_candidate(awkward_layers(), backend)) >= 12


@pytest.mark.parametrize("vector_width", [4, 8])
def test_processors_with_narrower_vectors(vector_width):
    run_with(awkward_layers(), "CpuAcc", vector_width=vector_width)


@pytest.mark.parametrize("limit", [1, 24])
def test_small_work_group_limits_are_kept(limit):
    t = awkward_layers()
    profile = gpu_profile(max_work_group_size=limit, local_memory=1024)
    for kernel in Plan.of(t.net, Target(profile, for_cpu=False)).kernels:
        assert profile.fits(kernel.schedule.work_group, kernel.schedule.local_bytes)
    run_with(t, "GpuAcc", max_work_group_size=limit, local_memory=1024)


def test_a_built_kernel_with_a_lower_limit_gets_a_smaller_schedule(monkeypatch):
    sizes, enqueue = [], pyopencl.enqueue_nd_range_kernel

    def spy(queue, kernel, items, group):
        sizes.append(math.prod(group))
        return enqueue(queue, kernel, items, group)

    monkeypatch.setattr(pyopencl.Kernel, "get_work_group_info", lambda *_: 24)
    monkeypatch.setattr(pyopencl, "enqueue_nd_range_kernel", spy)
    awkward_layers().check("GpuAcc")
    assert 1 < max(sizes) <= 24
