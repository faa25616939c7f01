"""A GPU's ways of multiplying packed weights: dots, float16, staged tiles and matrix units."""

import json
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from gguf import GGMLQuantizationType as Type

from gpuacc.backends.opencl.compiler.plan import Plan
from gpuacc.backends.opencl.compiler.target import Target
from gpuacc.backends.opencl.selftest import checks
from gpuacc.backends.opencl.tuning.results import named
from gpuacc.devices.builtin import BUILT_IN
from gpuacc.frontends.decoders.gguf_types import TYPES
from gpuacc.layers import BlockFullyConnected, LayerNormalization, Reverse
from tests.support.cases import Cases, assert_close, relative_l2
from tests.support.gguf_files import random_blocks
from tests.support.machine import exhaustive, require, require_work_groups
from tests.support.schedules import EVERY_FEATURE, HalvedCases, results_with, run_with, taking

LOCAL_MEMORY = {"dedicated_local_memory": True, "extensions": ()}
WAYS = {
    # The fast path, then the rows, whether the input may be quantized, the cases and the claims.
    "quantizing_gemv": (1, True, Cases, EVERY_FEATURE),
    "dot_arm": (11, True, Cases, EVERY_FEATURE),
    "staged_blocks": (11, True, Cases, EVERY_FEATURE),
    "staged_blocks of floats": (11, False, Cases, LOCAL_MEMORY),
    "block_matrix_dots": (19, True, Cases, EVERY_FEATURE),
    "block_matrix_units": (19, False, HalvedCases, EVERY_FEATURE),
    "half_arithmetic in a GEMV": (1, False, HalvedCases, {}),
    "half_arithmetic": (11, False, HalvedCases, {}),
    "staged_blocks of float16": (11, False, HalvedCases, LOCAL_MEMORY),
}
EVERY_TYPE = [Type(code) for code, kind in TYPES.items() if kind.format]


def product(t, kind, rows, may_round, units=37):
    """Whole numbers, of which one in 16 is 127, lose nothing when they are quantized."""
    if kind in TYPES:
        shape = (units, max(TYPES[kind].block, 160))
        weights = TYPES[kind].read(random_blocks(kind, shape, t.random).ravel(), shape)
        form, depth, parts = weights.format, shape[1], [*map(t.net.constant, weights.parts)]
    else:
        form, depth = BlockFullyConnected().format, 192
        zeros = t.net.constant(t.random.integers(0, 16, (units, 3), "u1"))
        parts = [t.constant((units, 3, 32), "uint8"), t.constant((units, 3)), zeros]
    x = t.random.integers(-127, 128, (rows, depth)).astype(np.float32)
    x[:, 7::16] = 127
    x = t.add(Reverse((0, 1)), t.fed(x / 128))
    t.case(BlockFullyConnected(format=form, may_round_input=may_round), x, *parts)
    return t


@pytest.mark.parametrize("kinds", [[Type.Q4_K], exhaustive([*EVERY_TYPE, "zero points"])])
@pytest.mark.parametrize("way", WAYS)
def test_each_way_is_right_and_is_used(way, kinds):
    (rows, may_round, cases, claims), path = WAYS[way], way.split()[0]
    require_work_groups(64)
    if "half" in way or "float16" in way:
        require("float16")
    t = cases()
    if path == "block_matrix_units":  # It takes no blocks of 16.
        kinds = [kind for kind in kinds if kind not in (Type.Q2_K, Type.Q3_K, Type.Q6_K)]
    if path == "half_arithmetic":  # Levels that are looked up are multiplied in float32.
        kinds = [kind for kind in kinds if kind not in (Type.IQ4_NL, Type.IQ4_XS)]
    for kind in kinds:
        product(t, kind, rows, may_round)
    kernels = run_with(t, "GpuAcc", taking(path), **claims)
    assert sum(path in kernel.fast_paths for kernel in kernels) == len(kinds)


def test_a_gemv_normalizes_and_quantizes_its_input_in_one_kernel_as_two_others_would():
    t = Cases()
    x = t.add(LayerNormalization(), t.input((1, 96)), t.constant((96,)), t.constant((96,)))
    layer = BlockFullyConnected(may_round_input=True)
    t.case(layer, x, t.constant((70, 3, 16), "uint8"), t.constant((70, 3)))

    def apart(problem, candidates):
        return next(s for s in candidates if not getattr(s, "stages", False))

    (one, (together,)), (three, (result,)) = (
        results_with(t, "GpuAcc", chooser, **EVERY_FEATURE) for chooser in (None, apart)
    )
    assert (len(one), len(three)) == (1, 3)
    assert_close(together, result)
    assert 1e-4 < relative_l2(result, *t.expected().values()) < 0.015


def test_float16_products_of_large_inputs_and_small_scales_do_not_overflow():
    require("float16")
    t = HalvedCases()
    x = t.add(Reverse((1,)), t.fed(np.full((1, 64), 8000, np.float32)))
    codes, scales = np.full((4, 2, 32), 255, np.uint8), np.full((4, 2), 1e-5, np.float32)
    t.case(BlockFullyConnected(bits=8), x, t.net.constant(codes), t.net.constant(scales))
    assert any("half_arithmetic" in kernel.fast_paths for kernel in run_with(t, "GpuAcc"))


@pytest.mark.parametrize("rows", [1, 5])
def test_infinity_passes_through_a_float_input(rows):
    t = Cases()
    x = t.random.standard_normal((rows, 64)).astype(np.float32)
    x[0, 35] = np.inf
    t.case(BlockFullyConnected(), t.fed(x), t.constant((20, 2, 16), "uint8"), t.constant((20, 2)))
    with np.errstate(invalid="ignore"):
        run_with(t, "GpuAcc")


def test_a_schedule_that_was_stored_for_a_gemv_of_floats_is_still_found():
    stored = {"work_group": [32, 1], "splits": 8, "stages": True, "local_bytes": 3072}
    chooser = partial(named, json.dumps({"kind": "blocks", **stored}))
    kernel = planned("apple-m1", 1, True, lambda problem, candidates: chooser(candidates))
    assert (kernel.schedule.work_group, kernel.schedule.splits) == ((32, 1), 8)


def planned(gpu, rows, may_round, chooser=None):
    t = HalvedCases()
    x = t.add(Reverse((1,)), t.input((rows, 576)))
    weights = t.net.constant(np.zeros((1536, 18, 16), np.uint8)), t.constant((1536, 18))
    t.case(BlockFullyConnected(may_round_input=may_round), x, *weights)
    target = Target(BUILT_IN[gpu], for_cpu=False, half_storage=True)
    kernels = Plan.of(t.net, replace(target, chooser=chooser or target.chooser)).kernels
    return next(kernel for kernel in kernels if kernel.schedule.kind == "blocks")


@pytest.mark.parametrize(
    ("gpu", "rows", "may_round", "paths"),
    [
        ("mali-g610", 1, True, {"quantizing_gemv", "dot_arm", "local_memory"}),
        ("mali-g610", 128, True, {"dot_arm"}),
        ("mali-g610", 1, False, {"half_arithmetic", "local_memory"}),
        ("adreno-730", 128, True, {"staged_blocks", "dot_qualcomm", "local_memory"}),
        ("apple-m1", 1, True, {"local_memory"}),
        ("rtx-3050-laptop", 128, True, {"block_matrix_dots", "local_memory"}),
        ("rtx-3050-laptop", 128, False, {"block_matrix_units", "local_memory"}),
    ],
)
def test_the_default_of_a_gpu(gpu, rows, may_round, paths):
    assert planned(gpu, rows, may_round).fast_paths == paths


@pytest.mark.parametrize("gpu", ["adreno-730", "rtx-3050-laptop"])
def test_every_way_has_a_self_test_and_none_changes_the_arithmetic(gpu):
    offered = []

    def chooser(problem, candidates):
        offered.append([s for s in candidates if s.kind == "blocks"])
        return candidates[0]

    for rows in (1, 128):
        for may_round in (False, True):
            planned(gpu, rows, may_round, chooser)
    paths = {path for schedules in offered for s in schedules for path in s.fast_paths}
    assert paths <= checks.offered("GpuAcc", BUILT_IN[gpu]).keys()
    assert all(len({(bool(s.dot), s.halves) for s in schedules}) <= 1 for schedules in offered)
