"""Whole networks, each wholly on each backend, against LiteRT and ONNX Runtime."""

import numpy as np
import pytest

from gpuacc.backends.opencl.plan import Plan
from gpuacc.backends.opencl.target import Target
from gpuacc.cli.pictures import PixelScaling, read_picture
from gpuacc.frontends import open_model
from gpuacc.runtime.inputs import random_input
from tests.support.cases import relative_l2
from tests.support.machine import gpu_profile, load
from tests.support.onnx_models import onnx_runtime_outputs
from tests.support.tflite_models import litert_outputs
from tools import zoo

SAMPLES = (
    "mobilenet_v1_0.25_224_float.tflite",
    "mobilenet_v2_224_uint8.tflite",
    "resnet8_float.tflite",
    "resnet8_int8.tflite",
    "vww_96_int8.tflite",
    "kws_int8.tflite",
    "mnist.onnx",
)


def assert_agrees_with_its_own_runtime(path, backend, photo=None):
    model = load(path, backend)
    assert {row.backend for row in model.placement} == {backend}
    ((name, declared),) = model.inputs.items()
    info = declared.with_shape(n or 1 for n in declared.shape)
    inputs = [random_input(info, seed) for seed in range(2)]
    for x in inputs + ([read_picture(photo, info, PixelScaling())[0]] if photo else []):
        if path.suffix == ".onnx":
            (expected,) = onnx_runtime_outputs(str(path), {name: x})
        else:
            (expected,) = litert_outputs(path.read_bytes(), [x])
        (actual,) = model.run(x).values()
        assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
        if expected.dtype.kind == "f":
            assert relative_l2(actual, expected) < 1e-4
        else:
            np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("name", SAMPLES)
def test_sample(models, name, any_backend):
    assert_agrees_with_its_own_runtime(models / name, any_backend, models / "grace_hopper.bmp")


@pytest.mark.parametrize("name", zoo.NETWORKS)
def test_benchmark_network(name, any_backend):
    assert_agrees_with_its_own_runtime(zoo.onnx_file(name, trained=False), any_backend)


@pytest.mark.parametrize("for_cpu", [False, True])
def test_mobilenet_v2_takes_at_most_60_launches(models, for_cpu):
    for path in (zoo.onnx_file("mobilenet_v2", trained=False), models / SAMPLES[1]):
        source = open_model(path)
        plan = Plan.of(source.build(source.usual_shapes), Target(gpu_profile(), for_cpu))
        assert len(plan.kernels) <= 60
