"""The samplers, against their distributions."""

import numpy as np
import pytest

from tests.support.machine import load
from tests.support.onnx_models import OnnxModel

COUNT = 20000


def test_distributions(backend):
    m, shares = OnnxModel(), np.array([0.5, 0, 0.2, 0.3], np.float32)
    m.case("RandomUniform", shape=[COUNT], low=-1.0, high=3.0)
    m.case("Bernoulli", m.fed(np.tile(np.float32([0, 0.2, 1]), (COUNT, 1))), dtype="float32")
    with np.errstate(divide="ignore"):
        logits = m.fed(np.log([shares, shares[::-1]]) + 50)
    m.case("Multinomial", logits, sample_size=COUNT, dtype="int32")
    model = load(m.content(), backend)
    (uniform, hits, classes), again = model.run(m.feeds).values(), model.run(m.feeds).values()
    np.testing.assert_allclose(np.quantile(uniform, [0, 0.25, 0.5, 1]), [-1, 0, 1, 3], atol=0.05)
    assert not hits[:, 0].any() and hits[:, 2].all()
    assert hits[:, 1].mean() == pytest.approx(0.2, abs=0.015)
    seen = [np.bincount(row, minlength=4) / COUNT for row in classes]
    np.testing.assert_allclose(seen, [shares, shares[::-1]], atol=0.015)
    assert classes.dtype == np.int32 and seen[0][1] == 0
    assert not any(map(np.array_equal, (uniform, hits, classes), again))


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_uniform_stays_below_its_upper_end(dtype):
    m = OnnxModel()
    m.case("RandomUniformLike", m.input(COUNT, dtype=dtype), low=1000.0, high=1001.0, dtype=dtype)
    (y,) = load(m.content(), "CpuRef").run(m.feeds).values()
    assert y.dtype == dtype and 1000 <= y.min() < y.max() < 1001
