"""Operators that are composed of several layers, with options that ONNX's own tests leave out."""

import itertools

import numpy as np
import pytest

from gpuacc.frontends import open_model
from gpuacc.passes import optimize
from gpuacc.passes.layout import moves_nothing
from tests.support.machine import load
from tests.support.onnx_models import OnnxModel

COORDINATES = (
    *("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel"),
    *("asymmetric", "align_corners", "tf_crop_and_resize"),
)


@pytest.mark.parametrize("coordinates", COORDINATES)
def test_resize(coordinates):
    m = OnnxModel()
    image, options = m.input(2, 3, 7, 6), {"coordinate_transformation_mode": coordinates}
    region = m.constant([0, 0, 0.1, -0.2, 1, 1, 0.8, 0.9], np.float32)
    for mode, size in itertools.product(("nearest", "linear", "cubic"), ([3, 11], [1, 5], [14, 4])):
        m.case("Resize", image, region, "", m.constant([2, 3, *size]), mode=mode, **options)
    if coordinates != "tf_crop_and_resize":
        for mode, scales in itertools.product(
            ("nearest", "linear"), ([1, 2, 1.5, 1], [1, 1, 0.7, 2])
        ):
            m.case("Resize", image, "", m.constant(scales, np.float32), mode=mode, **options)
        volume, scales = m.input(1, 2, 3, 4, 5), m.constant([1, 1, 2, 0.5, 1.4], np.float32)
        m.case("Resize", volume, "", scales, mode="linear", **options)
    m.check("CpuRef")


@pytest.mark.parametrize("opset", [9, 10, 11])
def test_resize_of_old_opsets(opset):
    m = OnnxModel(opset)
    x, kind = m.input(1, 2, 5, 7), "Upsample" if opset == 9 else "Resize"
    for mode, scales in itertools.product(("nearest", "linear"), ([2, 1.5], [1, 3], [0.6, 2])):
        scales = [m.constant([1, 1, *scales], np.float32)] if opset > 9 or min(scales) >= 1 else []
        if opset == 11 and mode == "nearest":
            options = {
                "coordinate_transformation_mode": "tf_half_pixel_for_nn",
                "nearest_mode": "floor",
            }
            m.case(kind, x, m.constant([], np.float32), *scales, **options)
        elif opset < 11 and scales:
            m.case(kind, x, *scales, mode=mode)
    m.check("CpuRef")


@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
def test_grid_sample(padding):
    m = OnnxModel()
    image, volume = (
        (m.input(2, 3, 4, 5), m.input(2, 6, 7, 2)),
        (m.input(1, 2, 3, 1, 4), m.input(1, 3, 4, 5, 3)),
    )
    for mode, aligned in itertools.product(("nearest", "linear", "cubic"), (0, 1)):
        for operands in (image,) if mode == "cubic" or aligned else (image, volume):
            m.case("GridSample", *operands, mode=mode, padding_mode=padding, align_corners=aligned)
    m.check("CpuRef")


def test_sampling_in_kernels(backend):
    m = OnnxModel()
    x = m.input(1, 4, 6, 5)
    m.case("Resize", x, "", "", m.constant([1, 4, 3, 5]), mode="cubic", antialias=1)
    m.case("GridSample", x, m.input(1, 3, 4, 2))
    m.check(backend)


def test_convolutions_of_signals_and_volumes():
    m = OnnxModel()
    for rank in (1, 2, 3):
        x, size = m.input(2, 4, *(5, 4, 3)[:rank]), (3, 2, 3)[:rank]
        moves = {"strides": (2, 3, 1)[:rank], "group": 2}
        uneven = {"pads": (1, 0, 2, 0, 1, 1)[: 2 * rank], "dilations": (2, 1, 1)[:rank]}
        m.case("Conv", x, m.weights(6, 2, *size), m.weights(6), **moves, **uneven)
        for options in (
            {"output_padding": (1, 2, 0)[:rank], **uneven},
            {"output_shape": (10, 10, 4)[:rank]},
            {"auto_pad": "SAME_UPPER", "strides": (2, 1, 2)[:rank]},
            {"auto_pad": "SAME_LOWER", "strides": (2, 1, 2)[:rank]},
        ):
            m.case("ConvTranspose", x, m.weights(4, 3, *size), m.weights(6), **moves | options)
    m.check("CpuRef")


def test_signals_stay_channels_last_between_convolutions(backend):
    m = OnnxModel()
    x = m.node("Conv", m.input(2, 1, 21), m.weights(8, 1, 3))
    gate = m.node("Slice", x, *(m.constant(row) for row in ([4, -1], [8, -99], [1, 2], [1, -1])))
    x = m.node("Concat", m.node("Mul", x, m.weights(8, 1)), m.node("Tanh", gate), axis=-2)
    x = m.node("Pad", m.node("Add", x, m.weights(19)), m.constant([0, 0, 2, 0, 0, 1]), mode="edge")
    m.case("Transpose", m.node("Conv", x, m.weights(5, 12, 2)), perm=[0, 2, 1])
    m.check(backend)
    source = open_model(m.content())
    nodes = optimize(source.build(source.usual_shapes)).live_nodes()
    assert all(moves_nothing(n.layer, n.output.shape) for n in nodes if n.layer.kind == "Transpose")


@pytest.mark.parametrize("order", [0, 1])
def test_places_of_the_largest_in_each_window(order):
    m = OnnxModel()
    window = {"kernel_shape": [3, 2], "strides": [2, 2], "pads": [1, 0, 1, 1], "ceil_mode": 1}
    m.case("MaxPool", m.input(2, 3, 6, 7), storage_order=order, **window)
    m.graph.node[-1].output.append("places")
    m.case("Identity", "places", dtype="int64")
    m.check("CpuRef")


def test_einsum():
    m = OnnxModel()
    for equation, *shapes in [
        ("bhqd,bhkd->bhqk", (2, 3, 4, 5), (2, 3, 6, 5)),
        ("bqc,bchw->bqhw", (2, 3, 4), (2, 4, 5, 6)),
        ("...ij, ...jk", (2, 1, 3, 4), (1, 5, 4, 2)),
        ("ij,jk,kl->li", (2, 3), (3, 4), (4, 5)),
        ("i,j", (3,), (4,)),
        ("iji,kj->k", (3, 2, 3), (4, 2)),
        ("ba", (2, 3)),
    ]:
        m.case("Einsum", *(m.input(*shape) for shape in shapes), equation=equation)
    m.check("CpuRef")


def test_slices_and_pads_at_their_limits():
    m = OnnxModel()
    x = m.input(4, 5)
    for start, end, step in [
        (-1, -(2**63), -1),
        (-9, -99, -1),
        (9, 1, -2),
        (2, 2**63 - 1, 2),
        (3, 1, 1),
    ]:
        m.case("Slice", x, *(m.constant([n]) for n in (start, end, -1, step)))
    m.case("Pad", x, m.constant([-1, 2, 1, -2]), m.fed(np.array(7, np.float32)))
    m.case("Pad", x, m.constant([0, -1, 2, 1]), mode="edge")
    m.case("Concat", m.constant(np.zeros((4, 0)), np.float32), x, axis=1)
    m.check("CpuRef")


def test_regions():
    m = OnnxModel(10)
    x, boxes = m.input(2, 3, 9, 8), np.array([[1, 0.5, 1, 9, 12], [0, 4, 3, 13, 7]], np.float32)
    m.case("MaxRoiPool", x, m.fed(boxes), pooled_shape=[2, 3], spatial_scale=0.5)
    corners = m.fed(boxes[:, 1:].copy()), m.constant([1, 0])
    m.case("RoiAlign", x, *corners, output_height=2, output_width=3, spatial_scale=0.5)
    m.check("CpuRef")


def test_fused_operators_of_bert():
    m = OnnxModel()

    def fused(kind, *inputs, **attributes):
        return m.case(kind, *inputs, domain="com.microsoft", **attributes)

    ids = m.fed(np.array([[3, 1, 4], [1, 5, 0]], np.int32))
    mask = m.fed(np.array([[1, 1, 1], [1, 1, 0]], np.int32))
    tables = m.weights(6, 8), m.weights(4, 8), m.weights(2, 8), m.weights(8), m.weights(8)
    x = fused("EmbedLayerNormalization", ids, mask, *tables, mask)
    m.graph.node[-1].output.append("counts")
    for seen in ("counts", mask, ""):
        fused("Attention", x, m.weights(8, 24), m.weights(24), seen, num_heads=2)
    fused("SkipLayerNormalization", x, m.input(2, 3, 8), *tables[3:], m.weights(8), epsilon=1e-3)
    fused("FusedMatMul", x, x, transB=1, alpha=0.5)
    for kind, *bias in [
        ("Gelu",),
        ("QuickGelu",),
        ("BiasGelu", tables[3]),
        ("FastGelu", tables[3]),
    ]:
        fused(kind, x, *bias)
    m.check("CpuRef")


@pytest.mark.parametrize("masked", [False, True])
def test_float16_attention_keeps_its_small_weights(any_backend, masked):
    """All but one weight lie under the least float16, and together they make the whole result."""
    m, count = OnnxModel(), 4000
    scores, values = np.zeros((1, 2, count), np.float16), np.full((1, count, 3), 99, np.float16)
    scores[..., 0], values[:, 0] = 18, 0
    weights = m.node("Softmax", m.fed(scores))
    if masked:
        weights = m.node("Where", m.fed(np.array([False])), m.constant(0, np.float16), weights)
    m.case("MatMul", weights, m.fed(values), dtype="float16")
    (actual,) = load(m.content(), any_backend).run(m.feeds).values()
    np.testing.assert_allclose(actual, 99 * (count - 1) / (np.exp(18) + count - 1), rtol=1e-3)
