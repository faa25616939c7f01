"""What the checker accepts runs and agrees with CpuRef; what it refuses has a reason."""

import numpy as np
import pytest
from ml_dtypes import bfloat16

import gpuacc
from gpuacc import layers
from tests.support import properties
from tests.support.cases import Cases
from tests.support.machine import OPENCL_BACKENDS, device_for, gpu_profile
from tools.conformance.sweep import EVERY_RESIZING
from tools.generators import GENERATORS

PARTS = 4
SMALL_DEVICES = {
    "embedded": gpu_profile(int64=False, max_parameter_size=256),
    "narrow": gpu_profile(max_work_group_size=8, max_work_item_sizes=(8, 2, 1), local_memory=128),
    "cramped": gpu_profile(max_allocation=2048),
}


def test_every_layer_is_drawn():
    assert {kind.__name__ for kind in GENERATORS} == set(layers.__all__) - {
        "PreCompiled",
        "StandIn",
    }


@pytest.mark.parametrize("part", range(PARTS))
def test_what_is_accepted_runs(part):
    backend = OPENCL_BACKENDS[part % 2]
    checker = gpuacc.layer_support(backend, device_for(backend))
    draws = properties.accepted(checker, list(GENERATORS)[part::PARTS], seed=0)
    assert len(draws) > len(GENERATORS) / PARTS * 0.75
    properties.check_kernels(draws, backend)


def check_with_symbolic_sizes(backend, sizes, kinds, seed, resizings):
    checker = gpuacc.layer_support(backend, None if backend == "CpuRef" else device_for(backend))
    draws = properties.accepted(checker, kinds, seed)
    runs = [properties.check_symbolic([drawn], backend, sizes, resizings) for drawn in draws]
    assert len(draws) > len(kinds) * 0.75
    assert sum(map(bool, runs)) > len(draws) / 2


def test_every_layer_with_symbolic_sizes():
    check_with_symbolic_sizes("CpuRef", "computed", list(GENERATORS), 0, ("near", "one", "zero"))


def test_kernels_where_a_symbolic_size_is_one(backend):
    kinds = [layers.Attention, layers.BatchMatMul, layers.Reduce]
    check_with_symbolic_sizes(backend, "computed", kinds, 0, ("one",))


@pytest.mark.exhaustive
@pytest.mark.parametrize("part", range(PARTS))
@pytest.mark.parametrize("sizes", ["open", "computed"])
def test_every_kernel_with_symbolic_sizes(backend, sizes, part):
    kinds = list(GENERATORS)[part::PARTS]
    check_with_symbolic_sizes(backend, sizes, kinds, f"{backend} {sizes}", EVERY_RESIZING)


@pytest.mark.parametrize("name", SMALL_DEVICES)
def test_plans_keep_within_a_small_device(name):
    checkers = [gpuacc.layer_support(backend, SMALL_DEVICES[name]) for backend in OPENCL_BACKENDS]
    reference, planned, refused = gpuacc.layer_support("CpuRef"), 0, 0
    for kind in GENERATORS.keys() - {layers.Switch}:
        for number, checker in enumerate(checkers * 2):
            drawn = properties.draw(kind, f"{name} {kind.__name__} {number}")
            if drawn.is_accepted(checker):
                properties.check_plan(drawn, checker)
                planned += 1
            else:
                refused += drawn.is_accepted(reference)
    assert planned > 50 and refused > 5


@pytest.mark.parametrize(
    ("layer", "rank"), [(layers.TransposeConvolution2d(), 4), (layers.Convolution3d(), 5)]
)
def test_a_convolution_of_no_channels_gives_its_bias(layer, rank):
    t = Cases()
    empty = t.input((1,) * (rank - 1) + (0,))
    t.case(layer, empty, empty, t.fed(np.float32([7])))
    model = gpuacc.load(t.net, backends=["GpuAcc", "CpuRef"], device=device_for("GpuAcc"))
    assert [result.item() for result in model.run(t.feeds).values()] == [7]


def test_anchor_ops_on_constants_and_transposed_bfloat16(backend):
    t = Cases()
    t.case(layers.FullyConnected(), t.constant((2, 3)), t.constant((4, 3)), t.input((4,)))
    t.case(layers.SpaceToDepth(2, layout="NCHW"), t.input((1, 3, 2, 4), bfloat16))
    t.check(backend, tolerance=1e-5)


def test_float16_rows_that_start_between_vectors(backend):
    """An aligned store here took the process down."""
    t = Cases()
    t.case(layers.Pad(((0, 1), (0, 1))), t.input((2, 70), "float16"))
    t.case(layers.Slice((0, 1), (3, 69)), t.input((3, 71), "float16"))
    t.check(backend)


def test_a_float64_resize_keeps_a_flat_image_flat():
    t = Cases()
    t.case(
        layers.Resize("bilinear", (10, 3), coordinates="half_pixel"), t.fed(np.ones((1, 4, 4, 1)))
    )
    np.testing.assert_allclose(*t.expected().values(), 1, 1e-14)
