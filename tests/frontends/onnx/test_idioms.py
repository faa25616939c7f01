"""Functions that exporters spell out give the answer of the function."""

import numpy as np

from tests.support.cases import assert_close
from tests.support.machine import load
from tests.support.onnx_models import OnnxModel, onnx_runtime_outputs


def with_atan2(m, y, x, dtype):
    """Adds the operators that PyTorch writes for `atan2`."""
    zero, pi = m.constant(0, dtype), m.constant(np.pi, dtype)
    angle = m.node("Atan", m.node("Div", y, x))
    sides = m.node("Add", angle, pi), m.node("Sub", angle, pi)
    left = m.node("Where", m.node("Greater", y, zero), *sides)
    m.case("Where", m.node("Less", x, zero), left, angle, dtype=dtype)


def test_atan2_is_zero_at_the_origin_and_otherwise_as_the_file_says(reference_and_kernels):
    m = OnnxModel()
    y, x = np.meshgrid(*[[0, -2, 0.5, np.nan]] * 2)
    for dtype in ("float32", "float16"):
        with_atan2(m, m.fed(y.astype(dtype)), m.fed(x.astype(dtype)), dtype)
    results = load(m.content(), reference_and_kernels).run(m.feeds).values()
    for actual, expected in zip(results, onnx_runtime_outputs(m.content(), m.feeds), strict=True):
        assert np.isnan(expected[0, 0])
        expected[0, 0] = np.arctan2(0, 0)
        assert_close(actual, expected)


def test_another_quotient_of_zeros_stays_nan():
    m = OnnxModel()
    x = m.fed(np.float32([0, -1]))
    m.case("Where", m.node("Less", x, m.constant(0, "f4")), x, m.node("Atan", m.node("Div", x, x)))
    m.check("CpuRef")
