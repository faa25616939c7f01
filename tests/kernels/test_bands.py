"""On a CPU, a product and the depthwise convolution after it are one kernel."""

import numpy as np
import pytest

from gpuacc.layers import Convolution2d, DepthwiseConvolution2d, ElementwiseBinary
from tests.support.cases import I8, U8, Cases
from tests.support.schedules import has_cpu_kernels, run_with

SAME = ((1, 1), (1, 1))


def hidden(t, y):
    """Makes the last case's result an inner tensor."""
    t.net.outputs.popitem()
    return y


def expansions(dtype, codes, few=False):
    t, each = Cases(), {"per_channel": dtype == "int8"}
    for image, filters, first, taps, second in [
        ((2, 5, 13, 6), (16, 1, 1, 6), {}, (3, 3), {"padding": SAME, "clamp": (0, 6)}),
        ((1, 9, 8, 3), (16, 3, 3, 3), {"stride": (2, 2), "padding": SAME}, (2, 3), {}),
        (
            (1, 17, 6, 21),
            (96, 1, 1, 21),
            {},
            (5, 5),
            {"stride": (2, 2), "padding": ((1, 2), (6, 2))},
        ),
        ((1, 11, 7, 8), (32, 1, 1, 8), {}, (1, 2), {"stride": (3, 4), "padding": ((4, 0), (0, 3))}),
    ][: 2 if few else None]:
        x = t.input(image, dtype, codes)
        x = hidden(t, t.weighted(Convolution2d, x, filters, clamp=(0, np.inf), **first, **each))
        t.weighted(DepthwiseConvolution2d, x, (1, *taps, filters[0]), **second, **each)
    return t


@pytest.mark.parametrize(
    ("dtype", "codes"), [("float32", None), ("float16", None), ("uint8", U8), ("int8", I8)]
)
def test_the_pair_agrees_in_one_launch(dtype, codes):
    assert len(run_with(expansions(dtype, codes), "CpuAcc")) == (4 if has_cpu_kernels() else 8)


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
