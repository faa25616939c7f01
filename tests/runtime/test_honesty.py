"""What the checker accepts runs and agrees with CpuRef; what it refuses has a reason."""

import pytest

import gpuacc
from gpuacc import layers
from tests.support import honesty
from tests.support.machine import OPENCL_BACKENDS, device_for, gpu_profile
from tools.draws import DRAWERS

PARTS = 4
SMALL_DEVICES = {
    "embedded": gpu_profile(int64=False, max_parameter_size=256),
    "narrow": gpu_profile(max_work_group_size=8, max_work_item_sizes=(8, 2, 1), local_memory=128),
    "cramped": gpu_profile(max_allocation=2048),
}


def test_every_layer_is_drawn():
    assert {kind.__name__ for kind in DRAWERS} == set(layers.__all__) - {"PreCompiled", "StandIn"}


@pytest.mark.parametrize("part", range(PARTS))
def test_what_is_accepted_runs(part):
    backend = OPENCL_BACKENDS[part % 2]
    checker = gpuacc.layer_support(backend, device_for(backend))
    draws = honesty.accepted(checker, list(DRAWERS)[part::PARTS], seed=0)
    assert len(draws) > len(DRAWERS) / PARTS * 0.75
    honesty.check_kernels(draws, backend)


@pytest.mark.parametrize("name", SMALL_DEVICES)
def test_plans_keep_within_a_small_device(name):
    checkers = [gpuacc.layer_support(backend, SMALL_DEVICES[name]) for backend in OPENCL_BACKENDS]
    reference, planned, refused = gpuacc.layer_support("CpuRef"), 0, 0
    for kind in DRAWERS.keys() - {layers.Switch}:
        for number, checker in enumerate(checkers * 2):
            drawn = honesty.draw(kind, f"{name} {kind.__name__} {number}")
            if drawn.is_accepted(checker):
                honesty.check_plan(drawn, checker)
                planned += 1
            else:
                refused += drawn.is_accepted(reference)
    assert planned > 50 and refused > 5
