"""GEMMs with weights that stay packed in blocks."""

import itertools
from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest

from gpuacc.backends.opencl.compiler.families.blocks import BlockGemm
from gpuacc.backends.opencl.compiler.plan import Plan
from gpuacc.backends.opencl.compiler.target import Target
from gpuacc.layers import BlockFullyConnected, FullyConnected, Gather, LayerNormalization
from tests.support.cases import Cases, assert_close, relative_l2
from tests.support.kernel_cases import block_case
from tests.support.machine import device_for, exhaustive, load, require_work_groups
from tests.support.schedules import (
    EVERY_FEATURE,
    has_cpu_kernels,
    preferring,
    results_with,
    run_every_candidate,
    run_with,
)


def products(rows=(1, 11)):
    t = Cases()
    for count in rows:
        block_case(t, count, 53, 3)
        block_case(t, count, 18, 2, size=64, bits=8, zeros=True)
    block_case(t, rows[-1], 7, 3, size=16, bits=2, zeros=True)
    return t


def dots_of(kernels):
    return {k.schedule.dot for k in kernels if k.schedule.kind == "blocks"}


def test_the_default_kernels(backend):
    kernels = run_with(products(), backend)
    if backend == "CpuAcc" and has_cpu_kernels():
        assert all(dots_of(kernels)) == bool(device_for(backend).profile.cpu_features)


def test_a_cpu_unpacks_long_sums_in_chunks_for_blocks_of_rows():
    """Both the last chunk and the last block are short."""
    if not has_cpu_kernels():
        pytest.skip("this driver's CpuAcc has a GPU's kernels")
    t = Cases()
    block_case(t, rows=131, units=53, blocks=67)
    t.case(BlockFullyConnected(), t.input((131, 67 * 32)), *t.net.nodes[-1].inputs[1:])
    schedules = [k.schedule for k in run_with(t, "CpuAcc") if k.schedule.kind == "blocks"]
    assert len(schedules) == 2
    assert all(1 < s.unpacked < 67 and s.rows * s.block < 131 for s in schedules)


@pytest.mark.parametrize("dot", ["arm", *map(exhaustive, ("khronos", "qualcomm", "nvidia"))])
def test_a_gpus_dot_instruction(dot):
    chooser = preferring(lambda s: getattr(s, "dot", "") == dot)
    assert dots_of(run_with(products((11,)), "GpuAcc", chooser, **EVERY_FEATURE)) == {dot}


@pytest.mark.parametrize("claims", [EVERY_FEATURE, exhaustive({})])
def test_work_items_that_share_sums_and_load_whole_steps(claims):
    def chooser(problem, candidates):
        shared = [s for s in candidates if s.work_group[2:] == (2,)]
        return replace(shared[0], whole_steps=True) if shared else candidates[0]

    require_work_groups(64)
    kernels = run_with(products((11,)), "GpuAcc", chooser, **claims)
    assert all(k.schedule.local_bytes for k in kernels if k.name.startswith("gemm"))


@pytest.mark.exhaustive
def test_every_schedule(backend):
    assert len(run_every_candidate(products(), backend, also_uneven=False)) >= 8


@pytest.mark.parametrize(("name", "claims"), [("CpuAcc", {}), ("GpuAcc", EVERY_FEATURE)])
def test_no_schedule_changes_how_the_input_is_quantized(name, claims):
    """Each candidate is planned, so that none of the dozens has to be compiled."""
    t, profile = products(), replace(device_for(name).profile, **claims)
    counts, kinds = [1], set()
    for rank in itertools.takewhile(lambda rank: rank < max(counts), itertools.count()):

        def chooser(problem, candidates, rank=rank):
            counts.append(len(candidates))
            return candidates[min(rank, len(candidates) - 1)]

        plan = Plan.of(t.net, replace(Target.of(name, profile), chooser=chooser))
        layers = [node.layer for node in plan.lowered.network.live_nodes()]
        kinds.add(tuple(x.product.roundings for x in layers if isinstance(x, BlockGemm)))
    assert max(counts) > 2 and len(kinds) == 1


def test_a_quantized_input_without_a_dot_instruction_gives_the_same_answer(backend):
    t, claims = (
        Cases(),
        EVERY_FEATURE if backend == "GpuAcc" else {"vector_width": 8, "cpu_features": ()},
    )
    layer = BlockFullyConnected(may_round_input=True)
    t.case(layer, t.input((11, 96)), t.constant((20, 3, 16), "uint8"), t.constant((20, 3)))
    if backend == "CpuAcc" and not has_cpu_kernels():
        pytest.skip("this driver's CpuAcc has a GPU's kernels")
    plain = preferring(lambda s: getattr(s, "dot", "") == "parts")
    (_, (usual,)), (kernels, (other,)) = (
        results_with(t, backend, chooser, **claims) for chooser in (None, plain)
    )
    assert dots_of(kernels) == {"parts"}
    assert_close(other, usual)
    assert 1e-4 < relative_l2(other, *t.expected().values()) < 0.015


def test_a_normalization_before_a_gemv_is_part_of_it(backend):
    t = Cases()
    x = t.add(LayerNormalization(), t.input((1, 96)), t.constant((96,)), t.constant((96,)))
    t.case(BlockFullyConnected(), x, t.constant((20, 3, 16), "uint8"), t.constant((20, 3)))
    assert t.check(backend).launches == 1


def test_rounding_keeps_nan_zeros_and_each_steps_own_scale():
    t = Cases()
    x = t.random.standard_normal((5, 64)).astype("f4")
    x[0, 3], x[1], x[2], x[3, :32] = np.nan, 0, x[2] * 1e-20, x[3, :32] * 1e6
    layer = BlockFullyConnected(may_round_input=True)
    t.case(layer, t.fed(x), t.constant((40, 2, 16), "uint8"), t.constant((40, 2)))
    ((actual,), (expected,)) = load(t.net, "CpuAcc").run(t.feeds).values(), t.expected().values()
    assert np.isnan(actual[0]).all() and not actual[1].any()
    assert max(map(relative_l2, actual[2:], expected[2:].astype("f8"))) < 0.015


@pytest.mark.parametrize("published", ["float32", "float16", ml_dtypes.bfloat16])
def test_weights_are_held_in_16_bits_only_if_they_lose_nothing(backend, published):
    t = Cases()
    weights = t.random.standard_normal((256, 256)).astype(np.float16)
    weights = weights.astype(published).astype("f4")
    weights[-1, -1] += 2**-20 * (published == "float32")
    table = t.net.constant(weights)
    t.case(FullyConnected(), t.add(Gather(0), table, t.fed(np.int32([255]))), table)
    size = t.check(backend).device_bytes
    assert size // 2**17 == (2 if published == "float32" else 1)
