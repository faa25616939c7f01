"""Nodes from before opset 7, against ONNX Runtime on what they are called since."""

import numpy as np
import onnx
import pytest

from tests.support.cases import assert_close, random_array
from tests.support.machine import load
from tests.support.onnx_models import onnx_runtime_outputs

ENDS = "(float[N, 3, 2, 3] x, float[3] b, float[18, 3] w) => (float[] y)"
COLUMN = "c = Unsqueeze <axes = [1, 2]> (b)"


@pytest.mark.parametrize(
    ("opset", "old", "new"),
    [
        (6, "y = Add <broadcast = 1, axis = 1> (x, b)", f"{COLUMN} y = Add (x, c)"),
        (1, "y = Mul <broadcast = 1, consumed_inputs = [0]> (x, b)", "y = Mul (x, b)"),
        (6, "y = PRelu (x, b)", f"{COLUMN} y = PRelu (x, c)"),
        (
            6,
            "f = Flatten (x) y = Gemm <broadcast = 1> (f, w, b)",
            "f = Flatten (x) y = Gemm (f, w, b)",
        ),
        (
            6,
            "y, m, v, s, t = BatchNormalization <is_test = 1> (x, b, b, b, b)",
            "y = BatchNormalization (x, b, b, b, b)",
        ),
        (6, "y, mask = Dropout <is_test = 1> (x)", "y = Identity (x)"),
        (6, "y = Selu (x)", "y = Selu (x)"),
        (
            1,
            'i = Cast <to = "INT32"> (x) y = Cast <to = "FLOAT"> (i)',
            "i = Cast <to = 6> (x) y = Cast <to = 1> (i)",
        ),
        (3, "y = Concat (x, x)", "y = Concat <axis = 1> (x, x)"),
        (1, "y = Pad <paddings = [1, 2]> (b)", "y = Pad <pads = [1, 2]> (b)"),
        (4, "y = Reshape <shape = [0, -1]> (x)", "y = Flatten (x)"),
        (
            1,
            "n = Constant <value = int64 {2}> () y = Tile (x, n, n)",
            "y = Concat <axis = 2> (x, x)",
        ),
        (
            1,
            "y = Upsample <height_scale = 2.0, width_scale = 3.0> (x)",
            "y = Upsample <scales = [1.0, 1.0, 2.0, 3.0]> (x)",
        ),
    ],
)
def test_upgrade(opset, old, new):
    def model(version, nodes):
        text = f'<ir_version: 3, opset_import: ["": {version}]> g {ENDS} {{ {nodes} }}'
        return onnx.parser.parse_model(text).SerializeToString()

    random = np.random.default_rng(0)
    x, w = (random_array(random, shape, "float32") for shape in ((2, 3, 2, 3), (18, 3)))
    feeds = {"x": x, "b": np.float32([1, 2, 3]), "w": w}
    (expected,) = onnx_runtime_outputs(model(7, new), feeds)
    assert_close(load(model(opset, old), "CpuRef").run(feeds)["y"], expected)
