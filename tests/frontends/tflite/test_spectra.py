"""Complex numbers between RFFT2D and what takes them apart."""

import numpy as np
import pytest

from gpuacc import UnsupportedError
from tests.support.machine import load
from tests.support.tflite_models import TfliteModel


def inner(m, kind, *inputs):
    m.graph.outputs.remove(result := m.op(kind, list(inputs), "complex64"))
    return result


def test_spectrogram(any_backend):
    m = TfliteModel()
    spectrum = inner(m, "RFFT2D", m.input((3, 1, 12), "float32"), m.ints([1, 16]))
    m.op("COMPLEX_ABS", [inner(m, "RESHAPE", spectrum, m.ints([3, 9]))], "float32")
    m.check(any_backend)


@pytest.mark.parametrize("lengths", [(4, 8), (8, 4), (2, 2), (1, 4)])
def test_planes_that_are_cut_or_filled(lengths):
    m = TfliteModel()
    spectrum = inner(m, "RFFT2D", m.input((2, 4, 6), "float32"), m.ints(lengths))
    for kind in ("REAL", "IMAG", "COMPLEX_ABS"):
        m.op(kind, [spectrum], "float32")
    m.check("CpuRef")


def test_magnitudes_of_extremes():
    m, values = TfliteModel(), np.complex64([0, 3e30 + 4e30j, 3e-30 - 4e-30j, np.inf, np.nan])
    m.op("COMPLEX_ABS", [m.constant(values)], "float32")
    (y,) = load(m.content(), "CpuRef").run([]).values()
    np.testing.assert_allclose(y, np.abs(values), rtol=1e-6)


@pytest.mark.parametrize("is_output", [False, True])
def test_other_uses_are_refused(is_output):
    m = TfliteModel()
    spectrum = inner(m, "RFFT2D", m.input((1, 4), "float32"), m.ints([1, 4]))
    if is_output:
        m.graph.outputs.append(spectrum)
    else:
        m.op("REAL", [inner(m, "MUL", spectrum, spectrum)], "float32")
    with pytest.raises(UnsupportedError, match="COMPLEX64"):
        load(m.content(), "CpuRef")
