"""Fused and old operators that ONNX Runtime's tools write only for some models or devices."""

import numpy as np
import onnx
import pytest

from tests.support.cases import assert_close
from tests.support.machine import load
from tests.support.onnx_models import OnnxModel, declared, onnx_runtime_outputs

MICROSOFT = {"domain": "com.microsoft"}


def assert_pairs_agree(m, plain):
    """For operators that ONNX Runtime runs only on GPUs: `plain` has the same inputs."""
    actual = load(m.content(), "CpuRef").run(m.feeds).values()
    for result, wanted in zip(actual, onnx_runtime_outputs(plain.content(), m.feeds), strict=True):
        assert_close(result, wanted)


def test_rms_normalization(any_backend):
    m = OnnxModel()
    x, skip, scale = m.input(2, 3, 8), m.input(1, 3, 8), m.weights(8)
    m.case("SimplifiedLayerNormalization", x, m.weights(3, 8), axis=1, epsilon=0.1)
    m.case("SkipSimplifiedLayerNormalization", x, skip, scale, m.weights(8), **MICROSOFT)
    m.graph.node[-1].output.extend(["", "", "sum"])
    m.graph.output.append(declared("sum", "float32", None))
    m.check(any_backend)


def test_attention():
    m = OnnxModel()
    x, keys, values = m.input(2, 3, 8), m.input(2, 5, 8), m.input(2, 5, 4)
    options = {"num_heads": 2, **MICROSOFT}
    m.case("Attention", x, m.weights(8, 24), m.weights(24), unidirectional=1, **options)
    mask, bias = m.constant([5, 2], np.int32), m.weights(1, 2, 3, 5)
    m.case("MultiHeadAttention", x, keys, values, m.weights(20), mask, bias, **options)
    m.case("MultiHeadAttention", x, m.input(2, 2, 5, 4), m.input(2, 2, 5, 4), scale=0.3, **options)
    m.case("MultiHeadAttention", x, x, x, unidirectional=1, **options)
    m.check("CpuRef")


def test_products():
    m = OnnxModel()
    a, b = m.input(3, 2, 4), m.input(5, 2, 4)
    m.case("FusedMatMul", a, b, transBatchA=1, transBatchB=1, transB=1, alpha=0.5, **MICROSOFT)
    selu = {"activation": "Selu", "activation_alpha": 0.5, "activation_gamma": 2.0}
    m.case("FusedGemm", m.input(2, 3), m.weights(3, 4), **selu, **MICROSOFT)
    inputs = m.input(1, 2, 3, 3), m.weights(2, 2, 1, 1), m.weights(2), m.input(1, 2, 3, 3)
    m.case("FusedConv", *inputs, activation="Clip", activation_params=[-0.5, 1.0], **MICROSOFT)
    m.case(
        "NhwcMaxPool",
        m.input(1, 4, 3, 2, dtype="uint8"),
        kernel_shape=[2, 1],
        dtype="uint8",
        **MICROSOFT,
    )
    m.check("CpuRef")


def test_operators_of_diffusion_models():
    m, plain = OnnxModel(), OnnxModel()
    for each in (m, plain):
        x, skip, weights = each.input(2, 3, 5, 4), each.input(2, 3, 5, 4), each.weights(6, 2, 2, 4)
        scale, shift, bias, matrix = *(each.weights(4) for _ in range(3)), each.weights(4, 4)
    m.case("NhwcConv", x, weights, **MICROSOFT)
    m.case("BiasAdd", x, bias, skip, **MICROSOFT)
    m.case("SkipGroupNorm", x, scale, shift, skip, bias, groups=2, activation=1, **MICROSOFT)
    m.case("BiasSplitGelu", x, bias, **MICROSOFT)
    m.case("GemmFastGelu", x, matrix, bias, **MICROSOFT)

    def first(tensor):
        return plain.node("Transpose", tensor, perm=[0, 3, 1, 2])

    plain.case("Transpose", plain.node("Conv", first(x), first(weights)), perm=[0, 2, 3, 1])
    total = plain.case("Sum", x, bias, skip)
    y = plain.node("GroupNormalization", first(total), scale, shift, num_groups=2)
    plain.case("Transpose", plain.node("Mul", y, plain.node("Sigmoid", y)), perm=[0, 2, 3, 1])
    biased = plain.node("Add", x, bias)
    a, b = (plain.node("Gather", biased, plain.constant(i), axis=3) for i in ([0, 1], [2, 3]))
    plain.case("Mul", a, plain.node("Gelu", b))
    plain.case("Gelu", plain.node("Add", plain.node("MatMul", x, matrix), bias), approximate="tanh")
    assert_pairs_agree(m, plain)


def test_experimental_operators():
    m = OnnxModel(8)
    x = m.input(2, 3, 5, 6)
    for kind in ("Affine", "ParametricSoftplus", "ScaledTanh"):
        m.case(kind, x, alpha=0.7, beta=1.5)
    m.case("Scale", x, scale=3.0)
    m.case("ThresholdedRelu", x, alpha=0.5)
    m.case("ImageScaler", x, scale=0.5, bias=[1.0, 2.0, 3.0])
    m.case("Crop", x, border=[1, 2, 0, 1])
    m.case("Crop", x, border=[1, 2, 0, 0], scale=[2, 3])
    m.case("DynamicSlice", x, m.constant([1]), m.constant([-1]), m.constant([2]))
    m.case("MeanVarianceNormalization", x)
    m.case("MeanVarianceNormalization", x, across_channels=1, normalize_variance=0)
    m.check("CpuRef")


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "uint32", "int64"])
def test_shrink_of_integers(dtype):
    m = OnnxModel()
    x = m.fed(np.arange(-9 if dtype[0] == "i" else 0, 10).astype(dtype))
    for bias, bound in ((-4.5, 5.0), (1.5, 1.5), (2.0, 2.5), (0.25, 0.5)):
        m.case("Shrink", x, bias=bias, lambd=bound, dtype=dtype)
    m.check("CpuRef")


@pytest.mark.parametrize("name", ["FLOAT8E4M3FN", "FLOAT8E5M2", "INT4", "UINT4"])
def test_narrow_types_between_quantize_and_dequantize(name):
    m, dtype = OnnxModel(), onnx.helper.tensor_dtype_to_np_dtype(getattr(onnx.TensorProto, name))
    sizes = np.outer(2.0 ** np.arange(-18, 18), np.arange(16, 32) / 16)
    x, scale = m.fed(np.float32([sizes, -sizes])), m.constant(0.5, np.float32)
    zero = m.constant(np.array(0 if "FLOAT" in name else 3).astype(dtype))
    m.case("DequantizeLinear", m.node("QuantizeLinear", x, scale, zero), scale, zero)
    m.case("DequantizeLinear", m.constant(np.arange(7).astype(dtype)), scale, zero)
    actual = load(m.content(), "CpuRef").run(m.feeds).values()
    for result, wanted in zip(actual, onnx_runtime_outputs(m.content(), m.feeds), strict=True):
        np.testing.assert_array_equal(result, wanted)
