"""Blocked filters from a processor that need not be this one. `test_tools.py` has real files."""

import numpy as np
import pytest

from gpuacc.errors import UnsupportedError
from tests.support.cases import assert_close, random_array
from tests.support.machine import load
from tests.support.onnx_models import OnnxModel

DOMAIN = {"domain": "com.microsoft.nchwc"}


def pointwise(block, channels, filters):
    """The model, and the filters as a plain matrix."""
    m = OnnxModel()
    matrix = random_array(m.random, (filters, channels), "float32")
    padded = np.pad(matrix, ((0, -filters % block), (0, 0)))
    stored = [padded[start : start + block].T for start in range(0, len(padded), block)]
    x = m.input(1, channels, 2, 2)
    x = m.node("ReorderInput", x, **DOMAIN) if channels >= block else x
    y = m.node("Conv", x, m.constant(np.reshape(stored, (*padded.shape, 1, 1))), **DOMAIN)
    m.case("ReorderOutput", y, channels=filters, **DOMAIN)
    return m, matrix


@pytest.mark.parametrize(
    ("block", "channels", "filters"), [(8, 3, 24), (8, 8, 16), (16, 12, 32), (16, 32, 20)]
)
def test_shapes_give_the_block_size_away(block, channels, filters):
    m, matrix = pointwise(block, channels, filters)
    (y,) = load(m.content(), "CpuRef").run(m.feeds).values()
    assert_close(y, np.einsum("oi,nihw->nohw", matrix, m.feeds["x0"]))


def test_block_size_that_nothing_gives_away():
    with pytest.raises(UnsupportedError, match=r"does not say which.*ORT_ENABLE_EXTENDED"):
        load(pointwise(16, 32, 32)[0].content(), "CpuRef")
