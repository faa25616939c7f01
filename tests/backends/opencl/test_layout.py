import numpy as np

from gpuacc import Quantization
from gpuacc.layers import Activation, Concat, ElementwiseBinary, Pad, Reshape, Resize, Transpose
from tests.support.cases import I8, U8, Cases


def test_transposes(backend):
    t = Cases()
    t.case(Transpose((1, 0)), t.input((17, 33)))
    t.case(Transpose((0, 2, 1, 3)), t.input((2, 3, 5, 16), "uint8"))
    t.case(Transpose((5, 3, 1, 0, 2, 4)), t.input((2, 3, 1, 4, 5, 2), "int64"))
    turned = t.add(Reshape((4, 3, 10)), t.add(Transpose((2, 0, 1)), t.input((4, 5, 6))))
    t.case(Transpose((1, 0, 2)), t.add(Activation("relu"), turned))
    square = t.add(Activation("abs"), t.input((8, 8)))
    t.case(ElementwiseBinary("sub"), square, t.add(Transpose((1, 0)), square))
    t.check(backend)


def test_pads(backend):
    t = Cases()
    x = t.input((2, 3, 16))
    t.case(Pad(((0, 1), (2, 0), (0, 16)), value=-1.5), x)
    t.case(Pad(((0, 0), (0, 0), (3, 2))), t.add(Activation("sigmoid"), x))
    t.case(Pad(((1, 1),), value=0.5), t.input((5,), "uint8", U8))
    for mode in ("edge", "reflect", "symmetric", "wrap"):
        t.case(Pad(((0, 0), (2, 5), (0, mode == "wrap")), mode=mode), x)
    t.check(backend)


def test_concatenations(backend):
    t = Cases()
    t.case(Concat(-1), t.input((3, 16)), t.add(Activation("relu"), t.input((3, 32))))
    t.case(Concat(1), t.input((2, 3, 5)), t.input((2, 0, 5)), t.constant((2, 1, 5)))
    t.case(Concat(0), *(t.input((n % 2 + 1, 4), "int32") for n in range(70)))
    t.case(
        Concat(0, output=Quantization(0.1, 3)),
        t.input((300,), "uint8", U8),
        t.constant((20,), "uint8", U8),
    )
    t.check(backend)


def test_resizing(backend):
    t = Cases()
    for dtype, qparams in (("float32", None), ("uint8", U8), ("int8", I8)):
        x = t.input((2, 5, 4, 9), dtype, qparams)
        t.case(Resize("bilinear", (11, 3), coordinates="half_pixel"), x)
    t.case(Resize("nearest", (7, 9), layout="NCHW"), t.input((1, 4, 3, 5), "int32"))
    t.case(Resize("bilinear", (1, 6), coordinates="align_corners"), t.input((1, 3, 1, 1)))
    t.check(backend)


def test_views_and_empty_tensors_launch_nothing(backend):
    t = Cases()
    t.case(Reshape((-1, 2)), t.add(Transpose((1, 0, 2)), t.input((1, 3, 4))))
    t.case(Activation("relu"), t.fed(np.empty((0, 3), np.float32)))
    assert t.check(backend).launches == 0
