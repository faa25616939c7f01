"""Each path that a profile switches on agrees with CpuRef, if need be with stand-ins."""

from dataclasses import replace

import numpy as np
import pytest

import gpuacc
from gpuacc import Quantization
from gpuacc.backends.opencl.compiler.choices import keeping_apart
from gpuacc.backends.opencl.compiler.families import weighted
from gpuacc.backends.opencl.compiler.families.gemm.gpu import (
    GpuTiles,
    MatrixTiles,
    StagedTiles,
    SubGroupTiles,
)
from gpuacc.backends.opencl.compiler.plan import Plan
from gpuacc.backends.opencl.compiler.target import Target, simplest
from gpuacc.devices import DeviceType
from gpuacc.devices.builtin import BUILT_IN
from gpuacc.layers import (
    Activation,
    BatchMatMul,
    Convolution2d,
    DepthwiseConvolution2d,
    ElementwiseBinary,
    FullyConnected,
    Reduce,
)
from tests.support.cases import I8, U8, Cases
from tests.support.kernel_cases import SAME, TYPES, gemms, reductions
from tests.support.machine import exhaustive, gpu_profile, require, require_work_groups
from tests.support.schedules import ADRENO, EVERY_FEATURE, HalvedCases, preferring, run_with


def gemm_schedules(kernels):
    return [kernel.schedule for kernel in kernels if isinstance(kernel.schedule, GpuTiles)]


def run_kind(t, kind):
    require_work_groups(64)
    chooser = keeping_apart(preferring(lambda s: type(s) is kind))
    schedules = gemm_schedules(run_with(t, "GpuAcc", chooser, **EVERY_FEATURE))
    assert {type(s) for s in schedules} == {kind}
    return schedules


@pytest.mark.parametrize("dtype", [*TYPES, "halved"])
def test_tiles_in_local_memory(dtype):
    run_kind(gemms(dtype), StagedTiles)


@pytest.mark.parametrize("dtype", [*TYPES, "halved"])
def test_tiles_in_sub_groups(dtype):
    require("sub_groups")  # Their stand-in takes PoCL long to compile, so Oclgrind runs that.
    run_kind(gemms(dtype), SubGroupTiles)


@pytest.mark.parametrize("dtype", ["halved", "uint8", exhaustive("int8")])
def test_matrix_units(dtype):
    run_kind(gemms(dtype, depth=80), MatrixTiles)


@pytest.mark.parametrize("dot", ["parts", "khronos", "arm", "qualcomm", "nvidia"])
def test_dot_products_are_exact(dot):
    for dtype in ("uint8", "int8"):
        chooser = preferring(lambda s: getattr(s, "dot", "") == dot)
        kernels = run_with(gemms(dtype), "GpuAcc", chooser, **EVERY_FEATURE)
        assert {s.dot for s in gemm_schedules(kernels)} == {dot}


@pytest.mark.large
@pytest.mark.parametrize("depth", [2**13, 2**14])
def test_the_longest_sums_of_extreme_quantized_values(backend, depth):
    t = Cases()
    for input_zero, weights_zero in ((0, 0), (255, 255), (0, 255)):
        x = t.fed(np.uint8([[0], [255]]).repeat(depth, 1), Quantization(1, input_zero))
        weights = np.uint8([[0], [255]]).repeat(depth, 1)
        layer = FullyConnected(output=Quantization(depth * 600, 128))
        t.case(layer, x, t.net.constant(weights, Quantization(1, weights_zero)))
    t.check(backend)


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
def test_quantized_values_on_a_cpu(dtype):
    t = gemms(dtype)
    t.weighted(
        Convolution2d, t.input((1, 5, 4, 3), dtype, TYPES[dtype]), (5, 3, 3, 3), padding=SAME
    )
    run_with(t, "CpuAcc")


@pytest.mark.parametrize("dtype", [*TYPES, "halved"])
def test_weights_in_images(dtype):
    require("images")
    schedules = gemm_schedules(run_with(gemms(dtype), "GpuAcc", **ADRENO))
    assert [s.in_image for s in schedules] == [True, True]


def test_half_arithmetic():
    require("float16")
    chooser = preferring(lambda s: type(s) is GpuTiles and s.halves)
    schedules = gemm_schedules(run_with(gemms("halved"), "GpuAcc", keeping_apart(chooser)))
    assert [(type(s), s.halves) for s in schedules] == [(GpuTiles, True)] * 2


def test_halves_are_multiplied_only_where_all_is_stored_in_them():
    t = HalvedCases()
    t.weighted(FullyConnected, t.input((4, 128)), (128, 128))
    t.weighted(FullyConnected, Cases.input(t, (5, 128)), (128, 128))
    t.weighted(FullyConnected, t.input((6, 128)), (8, 128))
    target = Target(gpu_profile(float16=True), for_cpu=False, half_storage=True)
    kernels = Plan.of(t.net, target).kernels
    assert [s.halves for s in gemm_schedules(kernels)] == [True, False, False]


def test_sums_in_sub_groups():
    require_work_groups(64)
    kernels = run_with(reductions(), "GpuAcc", **EVERY_FEATURE)
    assert ["sub_group_reduce_add" in kernel.source for kernel in kernels] == [True] * 3


@pytest.mark.parametrize(
    ("name", "dtype", "path"),
    [
        ("mali-g610", "uint8", "dot_arm"),
        ("adreno-650", "uint8", "dot_qualcomm"),
        ("rtx-3050-laptop", "uint8", "dot_nvidia"),
    ],
)
def test_a_vendors_instruction_is_the_default(name, dtype, path):
    kernels = Plan.of(gemms(dtype).net, Target(gpuacc.device_profile(name), False)).kernels
    assert [path in s.fast_paths for s in gemm_schedules(kernels)] == [True, True]


@pytest.mark.parametrize("for_cpu", [False, True])
@pytest.mark.parametrize("dtype", ["uint8", "halved"])
def test_every_problem_has_a_plain_schedule(dtype, for_cpu, monkeypatch):
    monkeypatch.setattr(weighted, "FEWEST_HALVED_WEIGHTS", 0)
    for profile in BUILT_IN.values():
        target = Target(replace(profile, cpu_features=("AVX512VNNI",)), for_cpu, True, simplest)
        # Float16 arithmetic changes the answer, so it is not left to a schedule.
        target = replace(target, allows=lambda path: path != "half_arithmetic")
        for t in (gemms(dtype), reductions()):
            assert {k.schedule.fast_paths for k in Plan.of(t.net, target).kernels} == {frozenset()}


@pytest.mark.parametrize(
    ("name", "function"),
    [("Mali-G610", "dot_by_khronos_signed("), ("FD730", "dot_by_khronos("), ("Apple M1", None)],
)
def test_each_kind_of_8_bit_product_takes_the_dot_that_the_gpu_has(name, function):
    t = Cases()
    for dtype, each in (("uint8", False), ("int8", True)):
        x = t.input((1, 5, 4, 6), dtype, TYPES[dtype])
        t.weighted(Convolution2d, x, (6, 3, 3, 3), groups=2, padding=SAME, per_channel=each)
    a, b = t.input((2, 5, 12), "uint8", U8), t.input((2, 7, 12), "uint8", Quantization(0.02, 7))
    t.case(BatchMatMul(transpose_b=True, output=Quantization(1.5, 100)), a, b)
    a, b = t.input((5, 8), "int8", I8), t.input((8, 6), "int8", Quantization(0.02, 90))
    t.case(BatchMatMul(output=Quantization(0.7, 3)), a, b)
    claims = {"type": DeviceType.GPU, "extensions": ("cl_khr_integer_dot_product",)}
    kernels = [k for k in run_with(t, "GpuAcc", name=name, **claims) if k.name[:4] != "map_"]
    assert [(function or "dot_by") in k.source for k in kernels] == [bool(function)] * 4


def test_half_arithmetic_in_a_depthwise_layer():
    require("float16")
    kernels = run_with(depthwise_layers(), "GpuAcc")
    paths = [k.schedule.fast_paths for k in kernels if k.name.startswith("depthwise")]
    assert paths == [{"half_arithmetic"}, set(), set()]


def test_a_depthwise_layer_sums_halves_only_over_a_small_window_and_whole_vectors():
    target = Target(gpu_profile(float16=True), for_cpu=False, half_storage=True)
    kernels = Plan.of(depthwise_layers().net, target).kernels
    assert ["half4 sum" in k.source for k in kernels if "depthwise" in k.name] == [
        True,
        False,
        False,
    ]


def depthwise_layers():
    t = HalvedCases()
    for size, channels in ((3, 8), (5, 8), (3, 6)):
        x = t.input((1, 6, 5, channels))
        t.weighted(DepthwiseConvolution2d, x, (1, size, size, channels), padding=SAME)
    return t


def test_a_transformers_products_are_made_in_halves():
    """A layer normalization arrives in parts from older exports, with the residual around it."""
    t = Cases()
    x = t.input((1, 16, 128))
    for _ in range(3):
        centred = t.add(ElementwiseBinary("sub"), x, t.add(Reduce("mean", (2,), keep_dims=True), x))
        variance = t.add(Reduce("mean", (2,), keep_dims=True), t.add(Activation("square"), centred))
        x = t.add(ElementwiseBinary("div"), centred, t.add(Activation("sqrt"), variance))
        x = t.add(ElementwiseBinary("add"), x, t.add(FullyConnected(), x, t.constant((128, 128))))
    t.net.output("y", x)
    target = Target(gpu_profile(float16=True), for_cpu=False, half_storage=True)
    assert [s.halves for s in gemm_schedules(Plan.of(t.net, target).kernels)] == [True, True, False]
