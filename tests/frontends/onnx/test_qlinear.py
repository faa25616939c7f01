"""The QLinear operators round ties as ONNX Runtime does."""

import numpy as np
import pytest

from tests.support.machine import exhaustive
from tests.support.onnx_models import OnnxModel


@pytest.mark.parametrize("dtype", ["uint8", exhaustive("int8")])
def test_ties(reference_and_kernels, dtype):
    """The scales differ by powers of two, so many results are ties. The zero point is odd."""
    m = OnnxModel()
    middle = 128 if dtype == "uint8" else 0

    def quantized(scale, zero):
        return m.constant(scale, "f4"), m.constant(middle + zero, dtype)

    def case(kind, *inputs, **attributes):
        m.case(f"QLinear{kind}", *inputs, dtype=dtype, domain="com.microsoft", **attributes)

    step = np.float32(1 / 255)
    x, wide, fine = m.input(2, 64, 2, 4, dtype=dtype), quantized(2 * step, 3), quantized(step, -8)
    for other in (m.input(2, 64, 2, 4, dtype=dtype), m.constant(middle + 127, dtype)):
        case("Add", x, *wide, other, *fine, *wide)
        case("Add", other, *fine, x, *wide, *wide)
    case("Mul", x, *wide, m.constant(middle + 1, dtype), *quantized(0.5, 0), *wide)
    case("GlobalAveragePool", x, *wide, *wide, channels_last=0)
    case("AveragePool", x, *wide, *wide, kernel_shape=[2, 4])
    exact = quantized(0.25, 3)
    case("AveragePool", x, *exact, *exact, kernel_shape=[2, 2], channels_last=1)
    m.check(reference_and_kernels)
