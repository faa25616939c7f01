"""Quantized models against ONNX Runtime, whose integer kernels we match bit for bit."""

import numpy as np
import onnx
import pytest

from gpuacc.frontends import open_model
from gpuacc.layers.weighted import Weighted
from tests.support.cases import assert_close, random_array
from tests.support.machine import load
from tests.support.onnx_models import OnnxModel, onnx_runtime_outputs


def parameters(m, scale, zero, dtype):
    return m.constant(scale, np.float32), m.constant(np.broadcast_to(zero, np.shape(scale)), dtype)


def qparams(m, *shape, dtype=np.int8):
    # Seven bits, since ONNX Runtime's kernels for AVX2 saturate on pairs of larger products.
    return m.constant(random_array(m.random, shape, dtype) // 2)


def product(m, kind, x, x_qparams, shape, axis, bias=True, **attributes):
    """A QDQ group up to its QuantizeLinear, and the operands of the QLinear form."""
    scales = m.random.uniform(0.01, 0.02, shape[axis]).astype(np.float32)
    weights, weight_qparams = qparams(m, *shape), parameters(m, scales, 0, np.int8)
    real = [m.node("DequantizeLinear", x, *x_qparams)]
    real.append(m.node("DequantizeLinear", weights, *weight_qparams, axis=axis))
    whole = [m.constant(m.random.integers(-999, 999, shape[axis]), np.int32)] * bias
    real += [
        m.node("DequantizeLinear", b, m.constant(scales * np.float32(0.05)), axis=0) for b in whole
    ]
    return m.node(kind, *real, **attributes), (x, *x_qparams, weights, *weight_qparams), whole


def test_qdq_groups_run_on_integers_and_equal_their_qlinear_forms(any_backend):
    m = OnnxModel()
    image, rows = m.input(1, 8, 12, 12, dtype="uint8"), m.input(40, 24, dtype="uint8")
    x_qparams, y_qparams = parameters(m, 0.05, 120, np.uint8), parameters(m, 0.25, 101, np.uint8)
    for kind, x, shape, axis, options in [
        ("Conv", image, (6, 8, 3, 3), 0, {"pads": [1, 1, 1, 1]}),
        ("Conv", image, (8, 1, 3, 3), 0, {"group": 8, "pads": [0, 1, 1, 0]}),
        ("MatMul", rows, (24, 10), 1, {}),
    ]:
        real, operands, bias = product(
            m, kind, x, x_qparams, shape, axis, kind == "Conv", **options
        )
        m.case("QuantizeLinear", real, *y_qparams, dtype="uint8")
        m.case(f"QLinear{kind}", *operands, *y_qparams, *bias, dtype="uint8", **options)
    expected = np.repeat(np.array(onnx_runtime_outputs(m.content(), m.feeds), object)[1::2], 2)
    for actual, wanted in zip(
        load(m.content(), any_backend).run(m.feeds).values(), expected, strict=True
    ):
        assert_close(actual, wanted)
    source = open_model(m.content())
    layers = [node.layer for node in source.build(source.usual_shapes).live_nodes()]
    assert [layer.integer_sums for layer in layers if isinstance(layer, Weighted)] == [True] * 6


def test_qdq_groups_with_a_clamp_a_pool_or_a_float_result():
    m = OnnxModel()
    x_qparams, y_qparams = parameters(m, 0.05, -3, np.int8), parameters(m, 0.25, 7, np.int8)
    signal, rows = m.input(1, 3, 30, dtype="int8"), m.input(6, 5, dtype="int8")
    real, *_ = product(m, "Conv", signal, x_qparams, (4, 3, 3), 0)
    clamped = m.case("QuantizeLinear", m.node("Relu", real), *y_qparams, dtype="int8")
    m.case(
        "MaxPool", m.node("DequantizeLinear", clamped, *y_qparams), kernel_shape=[2], pads=[1, 1]
    )
    m.case("Identity", product(m, "Gemm", rows, x_qparams, (4, 5), 0, transB=1)[0])
    m.case("Identity", product(m, "Gemm", rows, x_qparams, (6, 4), 1, transA=1)[0])
    m.case("Identity", product(m, "MatMul", rows, x_qparams, (5, 4), 0, bias=False)[0])
    m.check("CpuRef")


def test_sums_round_ties_to_even(any_backend):
    m = OnnxModel()
    x = m.fed(np.arange(16, dtype=np.uint8).reshape(16, 1))
    one, two = parameters(m, 1, 0, np.uint8), parameters(m, 2, 1, np.uint8)
    m.case("QLinearMatMul", x, *one, m.constant([[1]], np.uint8), *one, *two, dtype="uint8")
    (result,) = m.check(any_backend).run(m.feeds).values()
    assert result.ravel().tolist()[:8] == [1, 1, 2, 3, 3, 3, 4, 5]


def test_dynamic_quantization_needs_one_plan(any_backend):
    m = OnnxModel()
    names = ["qparams", "scale", "zero"]
    m.graph.node.append(
        onnx.helper.make_node("DynamicQuantizeLinear", [m.input(1, 3, 5, 6)], names)
    )
    zero = m.constant(3, np.int8)
    m.case("MatMulInteger", "qparams", qparams(m, 6, 4), "zero", zero, dtype="int32")
    m.case("MatMulInteger", "qparams", qparams(m, 3, 6, 2), "zero", dtype="int32")
    m.case(
        "ConvInteger",
        "qparams",
        qparams(m, 2, 3, 3, 3, dtype=np.uint8),
        "zero",
        pads=[1] * 4,
        dtype="int32",
    )
    m.case("DequantizeLinear", *names)
    model = m.check(any_backend)
    (executable,) = model.executables
    model.run({name: 3 * x + 1 for name, x in m.feeds.items()})
    assert model.executables == [executable]


def test_dynamic_scales_keep_their_range_at_fp16():
    m = OnnxModel()
    x = m.fed(random_array(m.random, (4, 6), "float32") / 100)
    m.graph.node.append(onnx.helper.make_node("DynamicQuantizeLinear", [x], ["q", "scale", "zero"]))
    sums = m.node("Cast", m.node("MatMulInteger", "q", qparams(m, 6, 3), "zero"), to=1)
    m.case("Mul", sums, m.node("Mul", "scale", m.constant([1e-4, 2e-4, 3e-4], np.float32)))
    (actual,) = load(m.content(), "GpuAcc", precision="fp16").run(m.feeds).values()
    assert_close(actual, onnx_runtime_outputs(m.content(), m.feeds)[0])


@pytest.mark.parametrize(
    "scales", [[0.5, 0, -2], [[0.5, 1], [2, 3], [4, 5]]], ids=["odd", "blocks"]
)
def test_scales_that_are_no_quantization(scales):
    m = OnnxModel()
    options = {"axis": 1, "block_size": 3} if np.ndim(scales) == 2 else {"axis": 0}
    x = m.input(3, 5, dtype="int8")
    m.case("DequantizeLinear", x, *parameters(m, scales, 2, np.int8), **options)
    m.check("CpuRef")


def test_qlinear_operators_of_onnx_runtime():
    m = OnnxModel()
    x, y = (
        (m.input(2, 3, 4, 5, dtype="uint8"), *parameters(m, scale, 120, np.uint8))
        for scale in (0.0513, 0.0271)
    )
    output, shares = parameters(m, 0.0437, 101, np.uint8), parameters(m, 1 / 256, 0, np.uint8)
    rows = m.input(4, 6, dtype="uint8"), *x[1:]
    weights = qparams(m, 2, 6), *parameters(m, [0.011, 0.017], 0, np.int8)
    for kind, inputs, attributes in [
        ("QLinearAdd", (*x, *y, *output), {}),
        ("QLinearMul", (*x, *y, *output), {}),
        ("QLinearConcat", (*output, *x, *y), {"axis": 1}),
        ("QLinearSigmoid", (*x, *shares), {}),
        ("QLinearSoftmax", (*y, *shares), {"axis": 2, "opset": 13}),
        ("QLinearLeakyRelu", (*x, *output), {"alpha": 0.1}),
        ("QLinearGlobalAveragePool", (*x, *output), {"channels_last": 0}),
        ("QLinearAveragePool", (*x, *output), {"kernel_shape": [2, 3]}),
        ("QGemm", (*rows, *weights, m.constant([900, -70], np.int32), *output), {"transB": 1}),
    ]:
        m.case(kind, *inputs, dtype="uint8", domain="com.microsoft", **attributes)
    m.check("CpuRef")
