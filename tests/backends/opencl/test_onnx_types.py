"""What ONNX adds to the layers: bfloat16, and products that give their integer sums."""

import numpy as np
from ml_dtypes import bfloat16

from gpuacc.layers import Cast, Convolution2d, ElementwiseBinary, FullyConnected, Softmax
from tests.support.cases import U8, Cases
from tests.support.machine import load


def test_bfloat16_rounds_ties_to_even_and_keeps_nan(any_backend):
    bits = [0x3F808000, 0x3F818000, 0x3F808001, 0x7F7FFFFF, 0x7F800001, 0xFF800000, 0x80000000]
    rounded = [0x3F80, 0x3F82, 0x3F81, 0x7F80, 0x7FC0, 0xFF80, 0x8000]
    c = Cases()
    for count in (1, 16):
        narrow = c.case(Cast(bfloat16), c.fed(np.array(bits * count, np.uint32).view(np.float32)))
        c.case(Cast(np.float32), narrow)
    results = list(load(c.net, any_backend).run(c.feeds).values())
    for count, narrow, wide in zip((1, 16), results[::2], results[1::2], strict=True):
        assert narrow.view(np.uint16).tolist() == rounded * count
        assert (wide.view(np.uint32) >> 16).tolist() == rounded * count


def test_layers_compute_on_bfloat16(backend):
    c = Cases()
    x = c.input((3, 8), bfloat16)
    c.case(ElementwiseBinary("mul"), x, c.constant((8,), bfloat16))
    c.case(Softmax(), x)
    c.case(Cast(np.int8), x)
    c.weighted(FullyConnected, x, (5, 8))
    c.check(backend, tolerance=2**-7)


def test_integer_sums(backend):
    c = Cases()
    padded = {"padding": ((1, 1), (1, 0)), "layout": "NCHW", "integer_sums": True}
    quants = c.input((1, 4, 5, 6), "uint8", U8)
    c.case(Convolution2d(**padded), quants, c.constant((3, 4, 3, 3), "int8"))
    c.case(Convolution2d(groups=4, **padded), quants, c.input((4, 1, 3, 3), "int16"))
    c.case(FullyConnected(integer_sums=True), c.input((3, 9), "int16"), c.input((5, 9), "uint8"))
    c.check(backend)
