"""The kernel that chooses boxes, against CpuRef, on crowded boxes whose scores often tie."""

import numpy as np
import pytest

from gpuacc import Network, TensorInfo, layers
from tests.support.machine import load

NMS, SELECT = layers.NonMaxSuppression, layers.SelectDetections
COUNT = 301


def assert_agrees(layer, backend, *arrays):
    network = Network()
    inputs = [network.input(f"x{n}", TensorInfo(x.shape)) for n, x in enumerate(arrays)]
    for n, result in enumerate(network.add_node(layer, inputs).outputs):
        network.output(f"y{n}", result)
    expected, actual = (load(network, name).run(list(arrays)) for name in ("CpuRef", backend))
    assert all(values.any() for values in expected.values())
    for name, values in expected.items():
        np.testing.assert_allclose(actual[name], values, rtol=1e-5, atol=1e-5)


def crowd(*scores_shape):
    """Whole corners in any order, so that many overlaps equal a threshold."""
    random = np.random.default_rng(1)
    boxes = random.integers(0, 7, (2, COUNT, 4)).astype(np.float32)
    scores = random.integers(0, 41, scores_shape).astype(np.float32) / 40
    scores.flat[::97] = boxes.flat[5::211] = np.nan
    return boxes, scores


@pytest.mark.parametrize(
    "layer",
    [
        NMS(limit=1000, overlap=0.5, threshold=0.25),
        NMS(limit=7, overlap=0.25, drops_equal=True, centred=True),
        NMS(limit=20, overlap=0.9, threshold=0.5, sigma=0.5),
    ],
    ids=["all", "centred", "soft"],
)
def test_suppression(layer, backend):
    assert_agrees(layer, backend, *crowd(2, 3, COUNT))


@pytest.mark.parametrize(
    "layer",
    [
        SELECT(limit=90, overlap=0.25, threshold=0.9, classes_per_box=5),
        SELECT(limit=90, overlap=0.25, threshold=0.9, classes_per_box=5, convention="nnapi"),
        SELECT(limit=30, overlap=0.5, threshold=0.95, limit_per_class=9, background=False),
    ],
    ids=["tflite", "nnapi", "by class"],
)
def test_detections(layer, backend):
    assert_agrees(layer, backend, *crowd(2, COUNT, 4))
