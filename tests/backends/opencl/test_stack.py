"""A CPU kernel's private arrays lie on a driver's thread's stack, of which musl gives 128 KiB."""

import math
import re
from dataclasses import replace

import numpy as np
import pytest

from gpuacc import Quantization
from gpuacc.backends.opencl.compiler.plan import Plan
from gpuacc.backends.opencl.compiler.target import MOST_STACK_BYTES, Target
from gpuacc.devices import DeviceType
from gpuacc.layers import (
    Attention,
    Convolution2d,
    DepthwiseConvolution2d,
    FullyConnected,
    Rnn,
    Softmax,
)
from tests.support.cases import I8, U8, Cases
from tests.support.kernel_cases import SAME, attention_case, block_case, hidden, recurrent_case
from tests.support.machine import exhaustive, gpu_profile
from tests.support.schedules import has_cpu_kernels, run_with

_BYTES = {"char": 1, "short": 2, "int": 4, "float": 4, "long": 8, "double": 8}
_ARRAY = re.compile(rf"^\s*(?:const )?u?({'|'.join(_BYTES)})(\d*) \w+((?:\[\d+\])+)", re.MULTILINE)
_UNION = re.compile(r"union \{([^}]*)\} \w+\[(\d+)\];")
_SMALL_ARRAYS = 4096
"""The limit leaves out the arrays of one tile, which a compiler mostly keeps in registers."""


def array_sizes(source):
    return [
        _BYTES[kind] * int(lanes or 1) * math.prod(map(int, re.findall(r"\d+", lengths)))
        for kind, lanes, lengths in _ARRAY.findall(source)
    ]


def stack_bytes(source):
    unions = (max(array_sizes(members)) * int(count) for members, count in _UNION.findall(source))
    return sum(unions) + sum(array_sizes(_UNION.sub("", source)))


def winograd(t):
    t.weighted(Convolution2d, t.input((1, 32, 32, 160)), (512, 3, 3, 160), padding=SAME)


def long_windows(t):
    t.weighted(FullyConnected, t.input((24, 8192), "uint8", U8), (32, 8192))
    t.weighted(FullyConnected, t.input((24, 8192), "float16"), (32, 8192))


def long_runs(t):
    x = t.input((1, 1, 14, 900), "int8", I8)
    t.weighted(Convolution2d, x, (16, 3, 3, 900), padding=SAME)


def wide_bands(t):
    for breadth, depth in ((200, 8), (280, 8), (140, 4000)):
        x = t.input((1, 4, breadth, depth), "int8", I8)
        x = hidden(t, t.weighted(Convolution2d, x, (32, 1, 1, depth)))
        t.weighted(DepthwiseConvolution2d, x, (1, 3, 3, 32), padding=SAME)


def long_rows(t):
    block_case(t, rows=1, units=4, blocks=1024, size=16)
    t.case(Softmax(), t.input((2, 4096), "float64"))


def deep_heads(t):
    for depth in (256, 1024):
        attention_case(t, Attention(scale=0.1), (1, 1, 1, 64, 8, depth, depth))


def many_units(t):
    for units in (2048, 2560):
        recurrent_case(t, Rnn(), steps=2, batch=12, units=units)


def largest_stack(t, lanes, features, ranks):
    profile = gpu_profile(type=DeviceType.CPU, vector_width=lanes, cpu_features=features)
    target, sizes = Target(replace(profile, compute_units=2), for_cpu=True), []
    for rank in ranks:

        def chooser(problem, candidates, rank=rank):
            return candidates[rank % len(candidates)]

        kernels = Plan.of(t.net, replace(target, chooser=chooser)).kernels
        sizes += [stack_bytes(kernel.source) for kernel in kernels]
    return max(sizes)


@pytest.mark.parametrize("ranks", [[0], exhaustive(range(1, 12))], ids=["default", "others"])
@pytest.mark.parametrize(
    "add", [winograd, long_windows, long_runs, wide_bands, long_rows, deep_heads, many_units]
)
def test_the_largest_layers_fit_a_small_stack(add, ranks):
    add(t := Cases())
    features = ("SSSE3", "AVX2", "AVX512BW")
    largest = max(largest_stack(t, 16, (*features, *more), ranks) for more in ((), ["AVX512VNNI"]))
    assert MOST_STACK_BYTES // 4 < largest <= MOST_STACK_BYTES + _SMALL_ARRAYS < 120 * 1024


@pytest.mark.large
@pytest.mark.parametrize(("dtype", "qparams"), [("float32", None), exhaustive("int8", I8)])
def test_winograd_keeps_sums_in_its_output_where_the_stack_has_no_room(dtype, qparams):
    t = Cases()
    channels = 260 if qparams else 130
    x = t.input((1, 28, 28, channels), dtype, qparams)
    if qparams:
        weights = t.random.integers(-40, 40, (100, 3, 3, channels)).astype(np.int8)
        layer = Convolution2d(padding=SAME, output=Quantization(3, 0))
        t.case(layer, x, t.net.constant(weights, I8))
    else:
        t.weighted(Convolution2d, x, (100, 3, 3, channels), padding=SAME)

    def chooser(problem, candidates):
        return replace(candidates[0], lines=6) if problem["kind"] == "winograd" else candidates[0]

    kernels = run_with(t, "CpuAcc", chooser, vector_width=8, cpu_features=("SSSE3", "AVX2"))
    gemms = [kernel for kernel in kernels if kernel.name.startswith("winograd_gemm")]
    assert ["earlier" in kernel.source for kernel in gemms] == [True] * has_cpu_kernels()
