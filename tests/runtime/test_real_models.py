"""Whole networks, each wholly on each backend, against LiteRT and ONNX Runtime."""

from itertools import product

import numpy as np
import pytest
from ai_edge_litert.interpreter import OpResolverType

from gpuacc.backends.opencl.compiler.plan import Plan
from gpuacc.backends.opencl.compiler.target import Target
from gpuacc.cli.pictures import read_picture
from gpuacc.cli.scaling import PictureOptions
from gpuacc.frontends import open_model
from gpuacc.runtime.inputs import random_input
from tests.support.cases import relative_l2
from tests.support.machine import OPENCL_BACKENDS, exhaustive, gpu_profile, load
from tests.support.onnx_models import onnx_runtime_outputs
from tests.support.tflite_models import litert_outputs
from tools import zoo

MOBILENET = "mobilenet_v2_224_uint8.tflite"
# Kernels run these in every test run, and the others in `make conformance`.
USUAL = (
    "mobilenet_v1_0.25_224_float.tflite",
    MOBILENET,
    "resnet8_int8.tflite",
    "kws_int8.tflite",
    "mnist.onnx",
)
OTHERS = (
    "anomaly_int8.tflite",
    "blazeface_fp16.tflite",
    exhaustive("deeplabv3_dm05_uint8.tflite"),
    "keyword_svdf_int8.tflite",
    "kws_hybrid.tflite",
    "micro_speech_int8.tflite",
    "mnist_lstm_float.tflite",
    "mnist_lstm_int8.tflite",
    "resnet8_float.tflite",
    "seanet_conv_int16x8.tflite",
    "seanet_transpose_conv_int16x8.tflite",
    "selfie_segmentation_fp16.tflite",
    "ssd_mobilenet_v1_uint8.tflite",
    "vww_96_int8.tflite",
)
# LiteRT rounds the inputs of dynamic-range weights to 8 bits, and we do not.
TOLERANCES = {"kws_hybrid.tflite": 5e-2}
# Only the XNNPACK delegate has this model's custom operator.
KERNELS = {"selfie_segmentation_fp16.tflite": OpResolverType.AUTO}


def own_runtime_outputs(path, feeds):
    if path.suffix == ".onnx":
        return onnx_runtime_outputs(str(path), feeds)
    kernels = KERNELS.get(path.name, OpResolverType.BUILTIN_REF)
    return litert_outputs(path.read_bytes(), list(feeds.values()), kernels=kernels)


def assert_agrees_with_its_own_runtime(path, backend, photo=None):
    model = load(path, backend)
    # An input before the last is the output shape of a transposed convolution.
    *shapes, (name, declared) = model.inputs.items()
    given = {name: np.int32(next(iter(model.outputs.values())).shape) for name, _ in shapes}
    info = declared.with_shape(n or 1 for n in declared.shape)
    inputs = [random_input(info, seed) for seed in range(2)]
    if photo and info.rank == 4 and min(info.shape[1:3]) > 1 and info.shape[3] in (1, 3):
        inputs.append(read_picture(photo, info, PictureOptions(may_guess=True))[0])
    for x in inputs:
        model.reset_state()
        feeds = given | {name: x}
        results = zip(model.run(feeds).values(), own_runtime_outputs(path, feeds), strict=True)
        for actual, expected in results:
            assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
            if expected.dtype.kind == "f" and not np.array_equal(actual, expected):
                assert relative_l2(actual, expected) < TOLERANCES.get(path.name, 1e-4)
            else:
                np.testing.assert_array_equal(actual, expected)


def on_each_backend(names):
    """On a CPU driver, the GPU's kernels for the two largest are slow to compile and to run."""
    for name, backend in product(names, ("CpuRef", *OPENCL_BACKENDS)):
        is_slow = backend == "GpuAcc" and name in (MOBILENET, "resnet_50")
        yield (exhaustive if is_slow else pytest.param)(name, backend)


@pytest.mark.parametrize(("name", "backend"), [*on_each_backend(USUAL)])
def test_sample(models, name, backend):
    assert_agrees_with_its_own_runtime(models / name, backend, models / "grace_hopper.bmp")


@pytest.mark.parametrize("name", OTHERS)
def test_other_sample(models, name, reference):
    assert_agrees_with_its_own_runtime(models / name, reference, models / "grace_hopper.bmp")


@pytest.mark.parametrize(("name", "backend"), [*on_each_backend(zoo.NETWORKS)])
def test_benchmark_network(name, backend):
    assert_agrees_with_its_own_runtime(zoo.onnx_file(name, trained=False), backend)


@pytest.mark.parametrize("for_cpu", [False, True])
def test_mobilenet_v2_takes_at_most_60_launches(models, for_cpu):
    for path in (zoo.onnx_file("mobilenet_v2", trained=False), models / MOBILENET):
        source = open_model(path)
        plan = Plan.of(source.build(source.usual_shapes), Target(gpu_profile(), for_cpu))
        assert len(plan.kernels) <= 60
