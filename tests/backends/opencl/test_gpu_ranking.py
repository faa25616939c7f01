"""The default schedules follow each GPU's architecture."""

import json
import math
from dataclasses import replace

import pytest

from gpuacc.backends.opencl.compiler.families.gemm.gpu import GpuTiles, StagedTiles, SubGroupTiles
from gpuacc.backends.opencl.compiler.families.gemm.gpu_ranking import gpu_schedules
from gpuacc.backends.opencl.compiler.families.gemm.problem import Gemm
from gpuacc.backends.opencl.compiler.plan import Plan
from gpuacc.backends.opencl.compiler.target import Target
from gpuacc.backends.opencl.tuning.results import TunedSchedules, name_of
from gpuacc.devices import DeviceType
from gpuacc.devices.builtin import BUILT_IN
from gpuacc.layers import BatchMatMul, Convolution2d
from tests.support.cases import U8, Cases
from tests.support.kernel_cases import SAME, gemms
from tests.support.machine import exhaustive, require_work_groups
from tests.support.schedules import run_with

LARGE = Gemm(3136, 256, 128, 9, 1, 4, "floats")


def default(profile, problem=LARGE, **target):
    target = Target(profile, for_cpu=False, **target)
    return target.choose(problem.problem(), gpu_schedules(problem, target))


@pytest.mark.parametrize(
    ("name", "sums"), [("mali-g52", 16), ("mali-g610", 16), ("adreno-730", 32)]
)
def test_a_tile_fits_the_registers(name, sums):
    s = default(BUILT_IN[name])
    assert s.rows * s.vectors * s.width == sums


@pytest.mark.parametrize("name", ["intel-uhd", "intel-iris-xe"])
@pytest.mark.parametrize("problem", [LARGE, Gemm(128, 1536, 384, 1, 1, 4, "floats")])
def test_intel_shares_loads_in_sub_groups(name, problem):
    assert type(default(BUILT_IN[name], problem)) is SubGroupTiles


@pytest.mark.parametrize(("name", "stages"), [("amd-gfx90c", True), ("mali-g610", False)])
def test_local_memory_is_used_though_rusticl_calls_it_global(name, stages):
    s = default(replace(BUILT_IN[name], dedicated_local_memory=False))
    assert (type(s) is StagedTiles) == stages


def test_only_the_path_that_failed_is_given_up():
    problem = Gemm(49, 160, 960, 1, 1, 4, "bytes")
    usual = default(BUILT_IN["adreno-730"], problem).fast_paths
    assert usual == {"dot_qualcomm", "images", "local_memory"}
    for failed in usual:
        s = default(BUILT_IN["adreno-730"], problem, allows=failed.__ne__)
        assert s.fast_paths >= usual - {failed, "local_memory"}


def test_a_stored_schedule_is_used_though_it_is_no_candidate(tmp_path, monkeypatch):
    monkeypatch.setenv("GPUACC_CACHE_DIR", str(tmp_path))
    profile, t = BUILT_IN["mali-g610"], Cases()
    t.weighted(Convolution2d, t.input((1, 8, 8, 3), "uint8", U8), (16, 3, 3, 3), padding=SAME)
    problem, stored = Gemm(64, 16, 3, 9, 1, 4, "bytes"), GpuTiles(8, 2, (16, 1, 1))
    assert stored not in gpu_schedules(problem, Target(profile, False))
    store = TunedSchedules(profile, "GpuAcc", "fp32")
    for fields, is_valid in (({}, True), ({"rows": 7}, False), ({"dot": "nvidia"}, False)):
        name = json.dumps(json.loads(name_of(stored)) | fields)
        store.save({store.key(problem.problem()): name})
        chosen = Plan.of(t.net, Target(profile, False, chooser=store)).kernels[-1].schedule
        assert chosen == (stored if is_valid else default(profile, problem))


@pytest.mark.parametrize(("rows", "launches"), [(1, 1), (64, 2)])
def test_keys_are_turned_once_where_many_queries_read_them(rows, launches):
    t = Cases()
    t.case(BatchMatMul(transpose_b=True), t.input((2, rows, 8)), t.input((2, 21, 8)))
    assert len(run_with(t, "GpuAcc")) == launches


@pytest.mark.parametrize("name", ["Mali-G610", "Intel Iris Xe"])
@pytest.mark.parametrize("splits", [1, 4])
def test_tiles_that_cross_lines_and_images(name, splits):
    """Intel's GPUs read through offsets, and the others through pointers."""
    t = Cases()
    for shape, options in (
        ((3, 3, 3, 20), {"padding": SAME}),
        ((1, 5, 8, 3), {"padding": ((0, 1), (2, 2)), "dilation": (1, 2)}),
        ((2, 7, 6, 8), {"stride": (2, 1)}),
    ):
        t.weighted(Convolution2d, t.input(shape), (6, 3, 3, shape[3]), **options)
    schedule = GpuTiles(4, 1, (2, 2, splits), 1024 * (splits > 1))

    def chooser(problem, candidates):
        return schedule if problem["kind"] == "gemm" else candidates[0]

    run_with(t, "GpuAcc", chooser, name=name, type=DeviceType.GPU)


@pytest.mark.parametrize("dtype", ["float32", "uint8"])
def test_unrolled_steps_and_a_tile_that_its_splits_store_between_them(dtype):
    t, chosen = gemms(dtype, depth=96), []

    def chooser(problem, candidates):
        wanted = (4, 2, (4, 8, 2), 3)
        chosen.extend(
            s
            for s in getattr(candidates, "others", tuple)()
            if (s.rows, s.vectors, s.work_group, s.unroll) == wanted and s.dot in ("", "parts")
        )
        return chosen[-1] if problem["kind"] == "gemm" else candidates[0]

    require_work_groups(64)
    claims = {"name": "GeForce", "vendor": "NVIDIA", "platform": "", "type": DeviceType.GPU}
    kernels = run_with(t, "GpuAcc", chooser, **claims)
    assert [k.schedule.unroll for k in kernels if k.schedule.kind == "gpu"] == [3, 3]


def test_a_large_gpu_splits_a_small_product_among_all_its_compute_units():
    profile, p = replace(BUILT_IN["rtx-3050-laptop"], compute_units=128), replace(LARGE, m=49)
    s = default(profile, p)
    assert math.prod(s.items(p)) >= 128 * 128


@pytest.mark.parametrize(
    "name", ["rtx-3050-laptop", *map(exhaustive, sorted({*BUILT_IN} - {"rtx-3050-laptop"}))]
)
def test_the_defaults_of_a_large_gpu_are_right_for_short_sums(name):
    t, profile = Cases(), BUILT_IN[name]
    for channels in (3, 12, 48):
        for dtype, qparams in (("float32", None), ("uint8", U8)):
            x = t.input((1, 9, 9, channels), dtype, qparams)
            t.weighted(Convolution2d, x, (10, 3, 3, channels), padding=SAME)
    claims = {"name": "GPU", "type": DeviceType.GPU, "compute_units": 128}
    run_with(t, "GpuAcc", vendor=f"{profile.vendor} {profile.name}", **claims)
