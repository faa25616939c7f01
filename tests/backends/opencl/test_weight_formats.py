"""A new format of packed weights is one class, which every kind of kernel then takes."""

from dataclasses import dataclass

import numpy as np
import pytest

from gpuacc.layers import BlockFullyConnected, DequantizeBlocks, Gather
from gpuacc.quant.formats import WeightFormat
from tests.support.cases import Cases, assert_close
from tests.support.schedules import EVERY_FEATURE, preferring, run_with

UNITS, BLOCKS, SIZE = 21, 8, 32


@dataclass(frozen=True)
class TwoScales(WeightFormat):
    """Four blocks share a float scale, and each has a small whole scale and a minimum."""

    tables = ("outer", "inner", "minimums")

    def weights(self, codes, entries):
        return codes * entries["outer"] * entries["inner"] - entries["minimums"]

    def scale_source(self, at):
        return f"{at.entries['outer']} * {at.entries['inner']}"

    def minimum_source(self, at):
        return at.entries["minimums"]


@dataclass(frozen=True)
class FiveBits(WeightFormat):
    """The fifth bits of every eight codes lie in one byte of a table."""

    tables = ("scales", "fifth_bits")

    def weights(self, codes, entries):
        fifth = entries["fifth_bits"].astype(int) >> np.arange(codes.shape[-1]) % 8 & 1
        return (codes + 16 * fifth - 16) * entries["scales"]

    def scale_source(self, at):
        return at.entries["scales"]

    def zero_source(self, at):
        return 16

    def level_source(self, codes, at):
        fifth = f"convert_int{at.lanes}({at.entries['fifth_bits']}) >> ({at.position} & 7) & 1"
        return f"({codes} + 16 * ({fifth}))"


def packed_codes(codes):
    return (codes[:, ::2] | codes[:, 1::2] << 4).astype(np.uint8).reshape(UNITS, BLOCKS, -1)


def two_scales(random):
    """Gives the format, its arrays, and the weights that they stand for."""
    codes = random.integers(0, 16, (UNITS, BLOCKS * SIZE))
    outer = random.standard_normal((UNITS, BLOCKS // 4)).astype(np.float16)
    inner = random.integers(-32, 32, (UNITS, BLOCKS), np.int8)
    minimums = random.standard_normal((UNITS, BLOCKS)).astype(np.float32)
    scales = outer.astype(float).repeat(4 * SIZE, 1) * inner.repeat(SIZE, 1)
    weights = codes * scales - minimums.repeat(SIZE, 1)
    return TwoScales(4), [packed_codes(codes), outer.astype(np.float32), inner, minimums], weights


def five_bits(random):
    levels = random.integers(0, 32, (UNITS, BLOCKS * SIZE))
    scales = random.standard_normal((UNITS, BLOCKS)).astype(np.float32)
    fifth_bits = np.packbits(levels >> 4, 1, bitorder="little")
    weights = (levels - 16) * scales.astype(float).repeat(SIZE, 1)
    return FiveBits(4), [packed_codes(levels & 15), scales, fifth_bits], weights


def cases(make):
    """Gives a GEMV, a GEMM and an embedding in the format, and their right answers."""
    t = Cases()
    form, arrays, weights = make(t.random)
    constants, answers = [t.net.constant(array) for array in arrays], []
    for rows in (1, 11):
        # Whole numbers, of which one in 16 is 127, lose nothing when they are quantized.
        x = t.random.integers(-127, 128, (rows, BLOCKS * SIZE)).astype(np.float32)
        x[:, ::16] = 127
        t.case(BlockFullyConnected(format=form, may_round_input=True), t.fed(x), *constants)
        answers.append(x @ weights.T)
    tokens = t.fed(np.int32([20, 3]))
    t.case(DequantizeBlocks(format=form), *(t.add(Gather(0), c, tokens) for c in constants))
    return t, [*answers, weights[[20, 3]]]


@pytest.mark.parametrize("make", [two_scales, five_bits])
def test_a_new_format_stays_packed_in_kernels(backend, make):
    t, answers = cases(make)
    for reference, answer in zip(t.expected().values(), answers, strict=True):
        assert_close(reference, answer.astype(np.float32))
    names = [kernel.name for kernel in run_with(t, backend)]
    assert sum(name.startswith(("gemv_int4", "gemm_int4")) for name in names) == 2


def test_a_new_format_takes_a_gpus_dot_instruction():
    chooser = preferring(lambda s: getattr(s, "dot", "") == "arm")
    kernels = run_with(cases(two_scales)[0], "GpuAcc", chooser, **EVERY_FEATURE)
    assert any("dot_arm" in kernel.schedule.fast_paths for kernel in kernels)
