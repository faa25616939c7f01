"""Long transforms against NumPy's, since ONNX Runtime's own lose three digits."""

import numpy as np
import pytest

from gpuacc.frontends import open_model
from tests.support.cases import relative_l2
from tests.support.machine import load
from tests.support.onnx_models import OnnxModel


def transforms(length):
    m = OnnxModel()
    pairs, real, half = (
        m.input(2, length, 2),
        m.input(1, length - 3, 1),
        m.input(1, length // 2 + 1, 2),
    )
    m.case("DFT", pairs)
    m.case("DFT", pairs, inverse=1)
    m.case("DFT", real, m.constant(length), onesided=1)
    m.case("DFT", half, m.constant(length), inverse=1, onesided=1)
    x, bins = (m.feeds[name] @ [1, 1j] for name in (pairs, half))
    spectra = np.fft.fft(x), np.fft.ifft(x), np.fft.rfft(m.feeds[real][..., 0], length)
    expected = [np.stack([y.real, y.imag], -1) for y in spectra]
    return m, [*expected, np.fft.irfft(bins, length)[..., None]]


@pytest.mark.parametrize("length", [400, 513, 2048, 1009, 2 * 521, 3 * 67 * 67, 2**16 + 1, 100_000])
def test_lengths_of_every_kind(reference, length):
    m, expected = transforms(length)
    for actual, wanted in zip(
        load(m.content(), reference).run(m.feeds).values(), expected, strict=True
    ):
        assert actual.shape == wanted.shape
        assert relative_l2(actual, wanted) < 2e-6


def test_kernels(backend):
    m = OnnxModel()
    m.case("DFT", m.input(3, 1009, 2))
    y = np.fft.fft(m.feeds["x0"] @ [1, 1j])
    (actual,) = load(m.content(), backend).run(m.feeds).values()
    assert relative_l2(actual, np.stack([y.real, y.imag], -1)) < 2e-6


def test_ten_times_the_length_is_not_a_hundred_times_the_work():
    def work(length):
        source = open_model(transforms(length)[0].content())
        nodes = source.build(source.usual_shapes).live_nodes()
        return sum(node.layer.multiply_adds(node.infos) for node in nodes)

    assert work(80_000) < 20 * work(8000)
