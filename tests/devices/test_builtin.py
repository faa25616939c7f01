"""Each built-in profile's limits are kept, and the kernels made for it are right."""

import numpy as np
import pytest

import gpuacc
from gpuacc.backends.opencl import OpenClBackend
from gpuacc.devices.builtin import BUILT_IN
from gpuacc.frontends import open_model
from gpuacc.runtime.placement import place
from tests.support.cases import relative_l2
from tests.support.machine import device_for, load
from tests.support.plans import plans_of
from tools.feeds import sample_feeds

QUICK = ("resnet8_float.tflite", "kws_int8.tflite")


def sample_paths(models, everything):
    paths = sorted(path for path in models.iterdir() if path.suffix in (".tflite", ".onnx"))
    return [path for path in paths if everything or path.name in QUICK]


@pytest.mark.parametrize("everything", [False, pytest.param(True, marks=pytest.mark.exhaustive)])
@pytest.mark.parametrize("name", BUILT_IN)
def test_plans_keep_to_the_limits(models, name, everything):
    profile = gpuacc.device_profile(name)
    gpu, host = OpenClBackend("GpuAcc", profile), gpuacc.layer_support("CpuRef")
    for path in sample_paths(models, everything):
        inputs = sample_feeds(path)
        network = open_model(path).build({key: x.shape for key, x in inputs.items()}, inputs)
        placed = place(network, [gpu, host])
        assert not any(row.refusals for row in placed.values())
        for plan in plans_of(network, gpu, host):
            assert max(plan.pool.sizes) <= profile.max_allocation
            for kernel in plan.kernels:
                assert profile.fits(kernel.schedule.work_group, kernel.schedule.local_bytes)
                assert 8 * len(kernel.arguments) <= profile.max_parameter_size
                assert profile.float64 or "double" not in kernel.source


@pytest.mark.parametrize(
    ("name", "everything"),
    [("mali-g52", False), *(pytest.param(n, True, marks=pytest.mark.exhaustive) for n in BUILT_IN)],
)
def test_models_are_right_when_held_to_the_limits(models, name, everything):
    device = device_for("GpuAcc")
    for path in sample_paths(models, everything):
        inputs = sample_feeds(path)
        model = gpuacc.load(path, backends=["GpuAcc", "CpuRef"], device=device, profile=name)
        actual = model.run(inputs)
        for key, expected in load(path, "CpuRef").run(inputs).items():
            if expected.dtype.kind == "f" and expected.any():
                limit = 1e-2 if expected.dtype == np.float16 else 1e-3
                assert relative_l2(actual[key], expected) < limit, path.name
            else:
                np.testing.assert_array_equal(actual[key], expected, path.name)
