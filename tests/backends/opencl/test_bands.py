"""On a CPU, a product and the depthwise convolution after it are one kernel."""

import numpy as np
import pytest

from gpuacc.layers import Convolution2d, DepthwiseConvolution2d, ElementwiseBinary
from tests.support.cases import I8, U8, Cases
from tests.support.kernel_cases import SAME, expansions, hidden
from tests.support.schedules import has_cpu_kernels, run_with


@pytest.mark.parametrize(
    ("dtype", "qparams"), [("float32", None), ("float16", None), ("uint8", U8), ("int8", I8)]
)
def test_the_pair_agrees_in_one_launch(dtype, qparams):
    assert len(run_with(expansions(dtype, qparams), "CpuAcc")) == (4 if has_cpu_kernels() else 8)


def test_nan_and_infinity_reach_only_their_windows():
    t = expansions("float32", None, few=True)
    t.feeds["x0"][0, 0, 0, 1], t.feeds["x0"][1, 3, 12, 2] = np.nan, np.inf
    run_with(t, "CpuAcc")


def test_a_tensor_with_another_reader_stays_in_memory():
    t = Cases()
    x = hidden(t, t.weighted(Convolution2d, t.input((1, 4, 4, 8)), (16, 1, 1, 8)))
    y = hidden(t, t.weighted(DepthwiseConvolution2d, x, (1, 3, 3, 16), padding=SAME))
    t.case(ElementwiseBinary("add"), x, y)
    assert len(run_with(t, "CpuAcc")) == 2
