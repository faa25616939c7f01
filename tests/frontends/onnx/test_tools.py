"""What ONNX Runtime's own converter, optimizers and quantizers write, run here to write it."""

from functools import partial
from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx.numpy_helper import from_array
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType
from onnxruntime.transformers import fusion_options, optimizer
from onnxruntime.transformers.float16 import convert_float_to_float16

from gpuacc import device_profile
from gpuacc.backends.opencl.compiler.plan import Plan
from gpuacc.backends.opencl.compiler.target import Target
from gpuacc.frontends import open_model
from tests.support.machine import load
from tests.support.onnx_models import onnx_runtime_outputs, parsed
from tests.support.ordinary_models import cnn, transformer

LEVELS = onnxruntime.GraphOptimizationLevel
QUANTIZED = 0.03
"""A tie that rounds the other way moves a value by a whole step, and later layers spread that."""


@pytest.fixture(params=[cnn, transformer])
def model(request):
    return request.param()


def optimized(path, level):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level, options.log_severity_level = level, 4
    options.optimized_model_filepath = str(saved := path.with_stem(f"{path.stem}_{int(level)}"))
    onnxruntime.InferenceSession(path, options)
    return saved


def written(proto, folder):
    onnx.save(proto, path := folder / "model.onnx")
    return path


def assert_near(path, feeds, bound, backend="CpuRef"):
    types = {value.name: value.type.tensor_type.elem_type for value in onnx.load(path).graph.input}
    feeds = {n: x.astype(onnx.helper.tensor_dtype_to_np_dtype(types[n])) for n, x in feeds.items()}
    results = load(path, backend).run(feeds).values()
    for actual, expected in zip(results, onnx_runtime_outputs(path, feeds), strict=True):
        assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
        exact = expected.astype(np.float64)
        assert np.linalg.norm(actual - exact) < bound * np.linalg.norm(exact)


def assert_near_at_each_level(path, feeds, bound):
    for each in (path, *(optimized(path, level) for level in LEVELS.__members__.values())):
        assert_near(each, feeds, bound)


def test_optimizer(model, tmp_path):
    assert_near_at_each_level(written(model.proto(), tmp_path), model.feeds, 1e-5)


@pytest.mark.exhaustive
@pytest.mark.parametrize("level", [LEVELS.ORT_ENABLE_EXTENDED, LEVELS.ORT_ENABLE_ALL])
def test_optimized_in_kernels(model, level, backend, tmp_path):
    assert_near(optimized(written(model.proto(), tmp_path), level), model.feeds, 1e-5, backend)


@pytest.mark.parametrize(
    "options", [{}, {"keep_io_types": True}, {"keep_io_types": True, "op_block_list": ["Add"]}]
)
def test_float16_converter(model, options, tmp_path):
    proto = convert_float_to_float16(model.proto(), **options)
    assert_near_at_each_level(written(proto, tmp_path), model.feeds, 3e-3)


@pytest.mark.parametrize("per_channel", [False, True])
def test_dynamic_quantizer(model, per_channel, tmp_path):
    path = tmp_path / "quantized.onnx"
    quantization.quantize_dynamic(model.proto(), path, per_channel=per_channel, reduce_range=True)
    assert_near_at_each_level(path, model.feeds, QUANTIZED)


@pytest.mark.parametrize(
    "options",
    [
        {"activation_type": QuantType.QInt8},
        {"per_channel": True},
        {
            "quant_format": QuantFormat.QOperator,
            "extra_options": {"ForceQuantizeNoInputCheck": True},
        },
        {"activation_type": QuantType.QInt16, "weight_type": QuantType.QInt16},
        {"weight_type": QuantType.QInt4},
        {"extra_options": {"UseQDQContribOps": True, "AddQDQPairToWeight": True}},
    ],
    ids=str,
)
def test_static_quantizer(model, options, tmp_path):
    path, batches = tmp_path / "quantized.onnx", iter([model.feeds])
    reader = SimpleNamespace(get_next=lambda: next(batches, None))
    # Seven bits, since ONNX Runtime's kernels for AVX2 saturate on pairs of larger products.
    options = {"activation_type": QuantType.QUInt8, "reduce_range": True} | options
    quantization.quantize_static(written(model.proto(), tmp_path), path, reader, **options)
    assert_near_at_each_level(path, model.feeds, QUANTIZED)


@pytest.mark.parametrize(
    "options",
    [
        {"per_channel": True},
        {"activation_type": QuantType.QUInt8, "weight_type": QuantType.QUInt8},
        {"activation_type": QuantType.QUInt8, "quant_format": QuantFormat.QOperator},
        None,
    ],
    ids=["signed", "unsigned", "QOperator", "dynamic"],
)
def test_every_form_takes_the_dot_instruction(options, tmp_path):
    text = "(float[5, 32] x) => (float[5, 32] y) { h = MatMul(x, w)  y = Relu(h) }"
    proto, random = onnx.ModelProto.FromString(parsed(text)), np.random.default_rng(0)
    proto.graph.initializer.append(from_array(random.normal(size=(32, 32)).astype("f"), "w"))
    path, feeds = tmp_path / "quantized.onnx", {"x": random.normal(size=(5, 32)).astype("f")}
    if options is None:
        quantization.quantize_dynamic(proto, path, reduce_range=True)
    else:
        reader = SimpleNamespace(get_next=partial(next, iter([feeds]), None))
        quantization.quantize_static(proto, path, reader, reduce_range=True, **options)
    assert_near(path, feeds, 1e-6, "CpuAcc")
    network = open_model(path).build({"x": (5, 32)})
    kernels = Plan.of(network, Target(device_profile("mali-g610"), False)).kernels
    assert sum("dot_arm" in kernel.schedule.fast_paths for kernel in kernels) == 1


@pytest.mark.parametrize("multi_head", [False, True])
def test_transformer_optimizer(multi_head, tmp_path):
    model, options = transformer(), fusion_options.FusionOptions("bert")
    options.use_multi_head_attention = multi_head
    fused = optimizer.optimize_model(model.proto(), "bert", 2, 32, options, opt_level=0)
    kinds = {node.op_type for node in fused.model.graph.node}
    assert {"MultiHeadAttention" if multi_head else "Attention", "BiasGelu"} <= kinds
    assert_near_at_each_level(written(fused.model, tmp_path), model.feeds, 1e-5)
