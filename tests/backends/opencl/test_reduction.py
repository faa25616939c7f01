import numpy as np
import pytest

from gpuacc import Quantization
from gpuacc.layers import Activation, ElementwiseBinary, Pooling2d, Reduce, Softmax
from tests.support.cases import I8, U8, Cases
from tests.support.machine import load


@pytest.mark.parametrize(
    ("dtype", "qparams"), [("float32", None), ("int8", I8)], ids=("float32", "int8")
)
def test_pooling(backend, dtype, qparams):
    t = Cases()
    x = t.input((2, 8, 9, 21), dtype, qparams)
    if not qparams:
        t.feeds["x0"][0, 3, 3, :3] = np.nan, np.inf, -np.inf
        t.case(Pooling2d("l2", (2, 2), stride=(2, 2)), x)
    t.case(Pooling2d("max", (3, 2), dilation=(2, 1), padding=((2, 1), (0, 1)), clamp=(-1, 1)), x)
    for count_padding in (False, True):
        options = {"padding": ((1, 1), (1, 0)), "count_padding": count_padding, "ceil_mode": True}
        t.case(Pooling2d("average", (3, 3), stride=(2, 2), **options), x)
    t.case(Pooling2d("average", (8, 9)), x)
    t.case(Pooling2d("max", (9, 21), layout="NCHW"), x)
    t.check(backend)


def test_reductions(backend):
    t = Cases()
    x = t.input((3, 5, 4, 37))
    for operation, axes in (
        ("mean", (1, 2)),
        ("sum", (-1,)),
        ("max", (0, 3)),
        ("min", (0, 1, 2, 3)),
    ):
        t.case(Reduce(operation, axes, keep_dims=operation == "max"), x)
    t.case(Reduce("sum", (0,)), t.add(Activation("square"), t.input((700, 8))))
    t.case(Reduce("sum", ()), t.input((5,), "int64"))
    t.case(
        Reduce("mean", (1, 2), output=Quantization(0.01, 100)), t.input((2, 7, 7, 8), "uint8", U8)
    )
    t.case(Reduce("max", (1,)), t.input((2, 50), "int8", I8))
    t.check(backend)


@pytest.mark.large
def test_a_long_sum_keeps_its_precision(backend):
    t = Cases()
    t.case(Reduce("sum", (0,)), t.fed(np.full((300_000, 3), 0.1, np.float32)))
    t.check(backend, tolerance=5e-5)


def test_softmax(backend):
    t = Cases()
    masked = t.input((5, 1001))
    t.feeds["x0"][1, 1:], t.feeds["x0"][2] = -np.inf, 1000 * t.feeds["x0"][2]
    t.case(Softmax(), masked)
    t.case(Softmax(axis=1, beta=2.5), t.input((2, 3, 4)))
    t.case(Softmax(), t.input((9, 300), "uint8", U8))
    t.case(Softmax(), t.fed(np.zeros((2, 5000), np.int8), I8))
    t.check(backend)


@pytest.mark.large
def test_fp16_keeps_float32_between_a_sum_and_its_scaling(backend):
    t = Cases()
    total = t.add(Reduce("sum", (1, 2)), t.fed(np.full((1, 112, 112, 32), 8, np.float32)))
    t.case(ElementwiseBinary("mul"), total, t.net.constant(np.float32(1 / 12544)))
    (result,) = load(t.net, backend, precision="fp16").run(t.feeds).values()
    np.testing.assert_allclose(result, 8, rtol=1e-6)
