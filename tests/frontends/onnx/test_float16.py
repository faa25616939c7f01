"""Between the operators of a float16 file, values are float32, as on ONNX Runtime's CPU."""

import numpy as np
import onnx
import pytest
from onnxruntime.transformers.float16 import convert_float_to_float16

from gpuacc import device_profile
from gpuacc.backends.opencl.compiler.plan import Plan
from gpuacc.backends.opencl.compiler.target import Target
from gpuacc.frontends import open_model
from tests.support.cases import assert_close, random_array
from tests.support.decoders import DEPTH, GROUPS, LAYERS, Decoder
from tests.support.machine import exhaustive, load
from tests.support.onnx_models import OnnxModel, onnx_runtime_outputs

HALF = {"dtype": "float16"}


def overflowing():
    """Every result is finite, but each passes through values beyond 65,504."""
    m = OnnxModel()

    def weights(*shape):
        return m.constant(random_array(m.random, shape, "float32") * 1e-3, "f2")

    x = m.fed((random_array(m.random, (1, 8, 6, 16), "float32") * 300).astype("f2"))
    squares = m.node("Pow", m.node("Relu", x), m.constant(2, "f2"))
    m.case("MatMul", squares, weights(16, 4), **HALF)
    m.case("Conv", squares, weights(4, 8, 3, 3), weights(4), **HALF)
    m.case("Sqrt", m.node("Transpose", squares), **HALF)
    m.case("Cast", squares, to=onnx.TensorProto.FLOAT)
    m.case("Sqrt", m.node("Cast", m.fed(np.float32([1e6])), to=onnx.TensorProto.FLOAT16), **HALF)
    large = m.fed(np.linspace(-6e4, 6e4, 32, dtype="f2").reshape(1, 2, 16))
    ones = m.constant(np.ones(16), "f2")
    m.case("SkipSimplifiedLayerNormalization", large, large, ones, domain="com.microsoft", **HALF)
    return m


@pytest.mark.parametrize("backend", ["CpuRef", "CpuAcc", exhaustive("GpuAcc")])
def test_inner_values_do_not_overflow(backend):
    m = overflowing()
    results = load(m.content(), backend).run(m.feeds).values()
    for actual, expected in zip(results, onnx_runtime_outputs(m.content(), m.feeds), strict=True):
        assert np.isfinite(expected).all()
        assert_close(actual, expected)


def test_a_cast_there_and_back_still_rounds():
    m = OnnxModel()
    narrow = m.node("Cast", m.fed(np.float32([1e6, 1.0001])), to=onnx.TensorProto.FLOAT16)
    m.case("Cast", narrow, to=onnx.TensorProto.FLOAT)
    (y,) = m.check("CpuRef").run(m.feeds).values()
    assert y.tolist() == [np.inf, 1]


@pytest.mark.parametrize("is_fused", [False, True])
def test_a_decoder_keeps_its_weights_and_caches_in_float16(is_fused):
    decoder = Decoder(is_fused)
    feeds = decoder.first_feeds([1]) | {"attention_mask": np.ones((1, 6), np.int64)}
    feeds |= {name: np.ones((1, GROUPS, 5, DEPTH), "f2") for name in feeds if "past" in name}
    shapes = {name: x.shape for name, x in feeds.items()}
    content = convert_float_to_float16(decoder.proto()).SerializeToString()
    network = open_model(content).build(shapes, feeds)
    plan = Plan.of(network, Target(device_profile("mali-g610"), False))
    constants = [t.info for kernel in plan.kernels for t in kernel.tensors if t.is_static]
    assert "float32" not in {info.dtype.name for info in constants if info.size > 1000}
    if is_fused:
        assert len(plan.lowered.states) == 2 * LAYERS


@pytest.mark.exhaustive
@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_every_kind_of_kernel_reads_float16_weights(backend, precision):
    m = OnnxModel()

    def weights(*shape):
        return m.constant(random_array(m.random, shape, "float32") * 0.1, "f2")

    x, same = m.node("Relu", m.input(1, 64, 28, 28, **HALF)), {"pads": [1] * 4}
    m.case("Conv", x, weights(64, 64, 3, 3), weights(64), **same, **HALF)
    wide = m.node("Relu", m.node("Conv", x, weights(192, 64, 1, 1), weights(192)))
    m.case("Conv", wide, weights(192, 1, 3, 3), group=192, **same, **HALF)
    m.case("Conv", m.input(1, 3, 32, 32, **HALF), weights(16, 3, 5, 5), strides=[2, 2], **HALF)
    m.case("ConvTranspose", x, weights(64, 4, 2, 2), weights(4), strides=[2, 2], **HALF)
    m.case("Conv", m.input(1, 4, 5, 6, 7, **HALF), weights(8, 4, 2, 2, 2), **HALF)
    m.case("Gemm", m.node("Flatten", x), weights(64 * 28 * 28, 8), weights(8), **HALF)
    results = load(m.content(), backend, precision=precision).run(m.feeds).values()
    for actual, expected in zip(results, onnx_runtime_outputs(m.content(), m.feeds), strict=True):
        assert_close(actual, expected)
