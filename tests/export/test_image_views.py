"""An export makes the images through which its kernels read their inputs."""

import pytest

from tests.export.harness import Exported, assert_same
from tests.support.machine import exhaustive
from tests.support.onnx_models import OnnxModel, onnx_runtime_outputs
from tests.support.schedules import image_claims


@pytest.mark.parametrize("dimensions", [1, exhaustive(2)])
def test_views_of_buffers(tmp_path, dimensions):
    m = OnnxModel()
    x = m.node("Conv", m.input(1, 8, 8, 16), m.weights(8, 1, 3, 3), group=8, pads=[1] * 4)
    m.case("Conv", x, m.weights(4, 8, 3, 3), pads=[1] * 4)
    claims = image_claims(dimensions) | {"name": "Adreno 730"}
    exported = Exported(m.content(), m.feeds, "GpuAcc", tmp_path, claims=claims)
    assert f"image_views_{dimensions}d" in exported.compiled.needs.fast_paths
    answers = onnx_runtime_outputs(m.content(), m.feeds)
    expected = dict(zip(exported.compiled.outputs, answers, strict=True))
    assert_same(exported.run(m.feeds, "--runs", "3"), expected)
