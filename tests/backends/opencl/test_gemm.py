import itertools

import numpy as np
import pytest

from gpuacc import Quantization, layers
from gpuacc.layers import BatchMatMul, ElementwiseBinary, Transpose
from tests.support.cases import I8, U8, Cases, assert_close
from tests.support.machine import load
from tests.support.schedules import has_cpu_kernels


def test_each_transpose_setting_equals_numpy(any_backend):
    t, settings = Cases(), list(itertools.product((False, True), repeat=2))
    a, b = t.input((2, 3, 3)), t.input((2, 3, 3))
    for first, second in settings:
        t.case(BatchMatMul(transpose_a=first, transpose_b=second), a, b)
    x, y = t.feeds.values()
    for (first, second), result in zip(
        settings, load(t.net, any_backend).run(t.feeds).values(), strict=True
    ):
        assert_close(result, (x.mT if first else x) @ (y.mT if second else y))


def test_batched_products(backend):
    t = Cases()
    t.case(BatchMatMul(), t.input((2, 1, 11, 7)), t.input((3, 7, 37)))
    t.case(BatchMatMul(transpose_b=True), t.input((1, 5), "int64"), t.input((4, 1, 5), "int64"))
    t.case(
        BatchMatMul(output=Quantization(0.3, 2)),
        t.input((9, 20), "int8", I8),
        t.input((20, 32), "int8", I8),
    )
    t.check(backend)


def test_transposes_around_a_product_launch_nothing(backend):
    t, heads_first = Cases(), Transpose((0, 2, 1, 3))
    a, b = (t.add(heads_first, t.input(shape)) for shape in ((2, 9, 3, 5), (2, 5, 3, 16)))
    t.case(heads_first, t.add(BatchMatMul(), a, b))
    assert t.check(backend).launches == 1


@pytest.mark.parametrize(("dtype", "qparams"), [("float32", None), ("uint8", U8), ("int8", I8)])
def test_transposed_and_three_dimensional_windows(backend, dtype, qparams):
    t, each = Cases(), {"per_channel": dtype == "int8"}
    x, transposed = t.input((2, 4, 5, 6), dtype, qparams), layers.TransposeConvolution2d
    t.weighted(transposed, x, (5, 3, 4, 6), stride=(2, 3), padding=((1, -2), (-4, 3)), **each)
    t.weighted(
        transposed, x, (6, 2, 2, 1), dilation=(3, 2), stride=(2, 1), groups=2, layout="NCHW", **each
    )
    volume, window = (
        t.input((2, 5, 4, 3, 4), dtype, qparams),
        {"stride": (2, 1, 2), "padding": ((1, 2), (0, 1), (1, 0))},
    )
    t.weighted(
        layers.Convolution3d,
        volume,
        (6, 2, 3, 2, 2),
        groups=2,
        dilation=(2, 1, 1),
        **window,
        **each,
    )
    t.case(layers.Pooling3d("max" if qparams else "average", (3, 2, 2), **window), volume)
    t.check(backend)


def test_a_cpu_does_not_transpose_scaled_keys_for_one_query():
    t = Cases()
    keys = t.add(Transpose((0, 2, 1)), t.input((3, 50, 16)))
    scaled = t.add(ElementwiseBinary("mul"), keys, t.net.constant(np.float32([0.25])))
    t.case(BatchMatMul(), t.input((3, 1, 16)), scaled)
    assert t.check("CpuAcc").launches == 1 or not has_cpu_kernels()
