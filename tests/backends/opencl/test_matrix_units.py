"""Intel's and AMD's instructions as a GEMM's schedules, with stand-ins if a driver lacks them."""

from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest

from gpuacc.backends.opencl.compiler.choices import keeping_apart
from gpuacc.backends.opencl.compiler.families.gemm.gpu import BlockReadingTiles, GpuTiles, WaveTiles
from gpuacc.backends.opencl.compiler.families.gemm.gpu_ranking import (
    every_gpu_schedule,
    gpu_schedules,
)
from gpuacc.backends.opencl.compiler.families.gemm.problem import Gemm
from gpuacc.backends.opencl.compiler.plan import Plan
from gpuacc.backends.opencl.compiler.target import Target
from gpuacc.backends.opencl.selftest import checks
from gpuacc.devices import DeviceType
from gpuacc.devices.builtin import BUILT_IN
from gpuacc.layers import Convolution2d, DepthwiseConvolution2d, FullyConnected
from tests.support.cases import Cases
from tests.support.kernel_cases import SAME, TYPES, gemms
from tests.support.machine import device_for, exhaustive, require_work_groups
from tests.support.schedules import MATRIX_GPUS, HalvedCases, preferring, run_with


def in_waves(rows, vectors):
    def chooser(problem, candidates):
        tiles = (s for s in candidates.others() if type(s) is WaveTiles)
        return next((s for s in tiles if (s.rows, s.vectors) == (rows, vectors)), candidates[0])

    return chooser


def whole_blocks(dtype):
    """The window's taps have whole blocks, and the other sum ends with half of one."""
    t = HalvedCases() if dtype == "halved" else Cases()
    dtype, block = (dtype, 32) if dtype in TYPES else ("float32", 16)
    each = {"per_channel": dtype == "int8"}
    x = t.input((2, 5, 7, 4 * block), dtype, TYPES[dtype])
    filters = (38, 2, 3, 2 * block)
    t.weighted(Convolution2d, x, filters, groups=2, padding=SAME, stride=(1, 2), **each)
    depth = 5 * block // 2
    t.weighted(FullyConnected, t.input((137, depth), dtype, TYPES[dtype]), (70, depth), **each)
    return t


@pytest.mark.exhaustive  # Their stand-ins take PoCL long to compile. Oclgrind runs small cases.
@pytest.mark.parametrize("tile", [(1, 2), (2, 4)])
@pytest.mark.parametrize("dtype", ["halved", "uint8", "int8"])
@pytest.mark.parametrize("unit", MATRIX_GPUS)
def test_tiles_in_waves(unit, dtype, tile):
    require_work_groups(64)
    chooser = keeping_apart(in_waves(*tile))
    kernels = run_with(whole_blocks(dtype), "GpuAcc", chooser, **MATRIX_GPUS[unit])
    assert [k.schedule.unit for k in kernels if type(k.schedule) is WaveTiles] == [unit] * 2


@pytest.mark.parametrize("dtype", [exhaustive("halved"), "uint8"])
def test_a_merged_kernel_repacks_the_blocks(dtype):
    t = HalvedCases() if dtype == "halved" else Cases()
    dtype, depth = (dtype, 48) if dtype in TYPES else ("float32", 24)
    x = t.input((1, 4, 5, depth), dtype, TYPES[dtype])
    y = t.weighted(Convolution2d, x, (20, 1, 1, depth))
    t.net.outputs.popitem()
    y = y.producer.inputs[0] if dtype == "float32" else y
    t.weighted(DepthwiseConvolution2d, y, (1, 3, 3, 20), padding=SAME)
    chosen = []

    def chooser(problem, candidates):
        merged = (s for s in candidates if "gemm_depthwise" in s.fast_paths)
        chosen.append(next(merged, None) or keeping_apart(in_waves(1, 2))(problem, candidates))
        return chosen[-1]

    kernels = run_with(t, "GpuAcc", chooser, **MATRIX_GPUS["wmma"])
    assert WaveTiles in map(type, chosen)
    assert any("gemm_depthwise" in k.fast_paths for k in kernels)


def narrow_weights():
    """A large GEMV's weights stay in 16 bits where nothing is lost."""
    t = Cases()
    for dtype in (np.float16, ml_dtypes.bfloat16):
        weights = t.random.standard_normal((260, 256)).astype(dtype).astype(np.float32)
        t.case(FullyConnected(), t.input((2, 256)), t.net.constant(weights))
    return t


@pytest.mark.parametrize("dtype", [*TYPES, "halved", "narrow"])
def test_weights_in_block_reads(dtype):
    if "cl_intel_subgroups_short" not in device_for("GpuAcc").profile.extensions:
        pytest.skip("the device lacks block reads; `make portability` has one that does not")
    chooser = keeping_apart(preferring(lambda s: type(s) is BlockReadingTiles))
    kernels = run_with(narrow_weights() if dtype == "narrow" else gemms(dtype), "GpuAcc", chooser)
    assert sum("block_reads" in k.fast_paths for k in kernels) == 2


@pytest.mark.parametrize(
    ("name", "function"), [("gfx1103", "sudot4"), ("gfx1035", "sdot4"), exhaustive("gfx90c", None)]
)
def test_each_radeon_takes_the_dot_that_it_has(name, function):
    claims = {"type": DeviceType.GPU, "vendor": "AMD", "extensions": ("cl_amd_media_ops",)}
    chooser = preferring(lambda s: s.kind == "gpu" and not s.local_bytes)
    kernels = run_with(gemms("uint8"), "GpuAcc", chooser, name=name, **claims)
    texts = ["".join(k.code.library) for k in kernels if k.schedule.kind == "gpu"]
    assert [f"amdgcn_{function or ''}" in text for text in texts] == [bool(function)] * 2


@pytest.mark.parametrize(
    ("name", "operands", "path"),
    [
        ("intel-arc-140v", "halves", "dpas_float16"),
        ("intel-arc-140v", "bytes", "dpas_dots"),
        ("radeon-780m", "halves", "wmma_float16"),
        ("radeon-780m", "bytes", "dot_amd"),
    ],
)
def test_a_large_convolution_takes_the_instruction_and_the_self_test_has_it(name, operands, path):
    target = Target(BUILT_IN[name], for_cpu=False)
    assert path in gpu_schedules(Gemm(3136, 256, 128, 9, 1, 4, operands), target)[0].fast_paths
    assert path in checks.offered("GpuAcc", target.profile)


@pytest.mark.parametrize("name", ["intel-arc-140v", "radeon-780m"])
def test_every_schedule_makes_exact_products_where_matrix_units_do(name):
    p, profile = Gemm(64, 64, 64, 1, 1, 4, "halves"), BUILT_IN[name]
    assert not any(s.halves for s in every_gpu_schedule(p, Target(profile, False)))
    other_driver = Target(replace(profile, extensions=("cl_khr_fp16",)), False)
    assert all(s.halves for s in every_gpu_schedule(p, other_driver))


@pytest.mark.parametrize(("name", "is_held"), [("intel-arc-140v", True), ("intel-iris-xe", False)])
def test_xe2_is_held_to_the_sub_groups_that_leave_a_large_tile_its_registers(name, is_held):
    def chooser(problem, candidates):
        return GpuTiles(4, 2, (8, 8, 1))

    kernels = Plan.of(gemms().net, Target(BUILT_IN[name], False, chooser=chooser)).kernels
    assert ["intel_reqd_sub_group_size(16)" in k.source for k in kernels] == [is_held] * 2
