"""Normalizations and dynamic quantization read their tensor once for their statistics."""

import numpy as np
import pytest

from gpuacc.layers import InstanceNormalization, Reduce
from tests.support.cases import Cases
from tests.support.kernel_cases import group_normalized, labels, summaries
from tests.support.onnx_models import assert_agrees, parsed
from tests.support.schedules import run_with


def test_moments_and_extremes_agree(backend):
    found = labels(run_with(summaries(), backend))
    assert (found["piece_moments"], found["join_moments"], found["piece_extremes"]) == (3, 3, 1)


def test_moments_survive_an_offset_an_outlier_and_equal_values(backend):
    t = Cases()
    x = t.random.standard_normal((4, 23, 21, 8)).astype(np.float32)
    x[0] = x[0].round(1) + 30
    x[1, 0, 0] = 1e4
    x[2] = 0.1
    x[3, 5, 5, 0], x[3, 6, 6, 4] = np.nan, np.inf
    t.case(InstanceNormalization(), t.fed(x))
    group_normalized(t, t.fed(x), 2)
    t.check(backend)


def test_planes_that_lie_in_memory_take_one_kernel(backend):
    t = Cases()
    t.case(InstanceNormalization(layout="NCHW"), t.input((2, 9, 5, 7)), t.constant((9,)))
    assert t.check(backend).launches == 1


@pytest.mark.parametrize("size", [37, 48, 9008])
def test_nan_reaches_both_extremes(backend, size):
    t = Cases()
    x = t.input((size,))
    t.feeds["x0"][size - 2] = np.nan
    for end in ("min", "max"):
        t.case(Reduce(end, (0,)), x)
    t.check(backend)


def test_sizes_may_vary(backend):
    content = parsed("""(float[n, 3, h, w] x) => (float[n, 3, h, w] y, uint8[n, 3, h, w] q) {
        ones = Constant<value = float[3] {1, 2, 3}>()
        pooled = MaxPool<kernel_shape = [1, 1]>(x)
        y = InstanceNormalization(pooled, ones, ones)
        q, scale, zero = DynamicQuantizeLinear(x)
    }""")
    random = np.random.default_rng(0)
    shapes = (2, 3, 9, 11), (3, 3, 60, 70), (4, 3, 8, 8), (1, 3, 1, 13)
    assert_agrees(content, backend, *({"x": random.random(s, np.float32)} for s in shapes))
