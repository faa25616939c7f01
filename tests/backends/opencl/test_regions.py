"""Regions of interest: CpuRef against ONNX Runtime, and the kernels against CpuRef."""

import numpy as np
import pytest

from gpuacc.layers import RoiAlign, RoiPooling
from tests.support.cases import Cases, assert_close
from tests.support.kernel_cases import BOXES, wild_regions
from tests.support.onnx_models import OnnxModel, onnx_runtime_outputs

# Inside, over each edge, smaller than a pixel, and turned over.
IMAGES = np.int32([0, 1, 1, 0, 1])


def onnx_runtime(operator, feeds, **attributes):
    model = OnnxModel(opset=16)
    model.case(operator, *map(model.fed, feeds.values()), **attributes)
    return onnx_runtime_outputs(model.content(), model.feeds)[0]


@pytest.mark.parametrize("method", ["average", "max"])
@pytest.mark.parametrize("half_pixel", [False, True])
@pytest.mark.parametrize("samples", [0, 2])
def test_align_equals_onnx_runtime(method, half_pixel, samples):
    t = Cases()
    options = {"method": method, "half_pixel": half_pixel, "samples": (samples, samples)}
    layer = RoiAlign((3, 2), scale=(0.5, 0.5), layout="NCHW", **options)
    t.case(layer, t.input((2, 3, 7, 9)), t.fed(BOXES[:4]), t.fed(IMAGES[:4].astype(np.int64)))
    expected = onnx_runtime(
        "RoiAlign",
        t.feeds,
        mode="avg" if method == "average" else "max",
        coordinate_transformation_mode="half_pixel" if half_pixel else "output_half_pixel",
        output_height=3,
        output_width=2,
        sampling_ratio=samples,
        spatial_scale=0.5,
    )
    assert_close(*t.expected().values(), expected)


def test_pooling_equals_onnx_runtime():
    t = Cases()
    layer = RoiPooling((3, 2), scale=(0.5, 0.5), layout="NCHW")
    t.case(layer, t.input((2, 3, 7, 9)), t.fed(BOXES), t.fed(IMAGES))
    feeds = {"x": t.feeds["x0"], "boxes": np.float32(np.column_stack([IMAGES, BOXES]))}
    expected = onnx_runtime("MaxRoiPool", feeds, pooled_shape=(3, 2), spatial_scale=0.5)
    assert_close(*t.expected().values(), expected)


def test_kernels(backend):
    t = Cases()
    x, boxes, images = t.input((2, 7, 9, 5)), t.fed(BOXES), t.fed(IMAGES)
    t.case(RoiAlign((3, 2), scale=(0.5, 0.4), zeros_outside=False), x, boxes, images)
    t.case(RoiAlign((2, 2), method="max", half_pixel=True, samples=(0, 3)), x, boxes, images)
    t.case(RoiPooling((3, 7), scale=(0.5, 0.4)), x, boxes, images)
    half = t.input((2, 8, 7, 9), "float16"), t.fed(BOXES[:1].astype("float16"))
    t.case(RoiAlign((2, 3), layout="NCHW"), *half, t.net.constant(np.int64([1])))
    t.check(backend)


def test_wild_boxes_and_missing_images_stay_in_bounds(backend):
    wild_regions(t := Cases())
    t.check(backend)
    assert not any(result[:2].any() for result in list(t.expected().values())[:2])
