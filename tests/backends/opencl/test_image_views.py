"""Kernels read their inputs through images that view the buffers."""

from dataclasses import replace

import numpy as np
import pytest

import gpuacc
from gpuacc import TensorInfo
from gpuacc.backends.opencl.compiler.choices import keeping_apart
from gpuacc.backends.opencl.compiler.families.texels import image_shape
from gpuacc.backends.opencl.compiler.plan import Plan
from gpuacc.backends.opencl.compiler.target import Target
from gpuacc.backends.opencl.selftest import SelfTest, checks
from gpuacc.devices.builtin import BUILT_IN
from gpuacc.layers import DepthwiseConvolution2d
from gpuacc.module.constants import aligned_array
from tests.support.cases import Cases, assert_close
from tests.support.kernel_cases import SAME, viewed_layers
from tests.support.machine import device_for, exhaustive
from tests.support.onnx_models import onnx_runtime_outputs, parsed
from tests.support.schedules import image_claims, preferring, run_with
from tests.support.untried import untried_device

VIEWING = keeping_apart(preferring(lambda s: hasattr(s, "view")))


def views_of(kernels):
    return [k.schedule.view for k in kernels if hasattr(k.schedule, "view")]


@pytest.mark.parametrize("dimensions", [1, 2])
@pytest.mark.parametrize("dtype", ["float32", "uint8", exhaustive("int8"), "halved"])
def test_convolutions_read_their_inputs_through_images(dtype, dimensions):
    kernels = run_with(viewed_layers(dtype), "GpuAcc", VIEWING, **image_claims(dimensions))
    assert views_of(kernels) == [dimensions] * 4


@pytest.mark.parametrize(
    ("name", "shape", "sides"),
    [
        ("mali-g610", (1, 56, 56, 144), (4032, 28)),
        ("mali-g610", (1, 7, 7, 960), (11760, 0)),
        ("mali-g610", (1, 75, 75, 144), None),
        ("adreno-730", (1, 75, 75, 144), (202500, 0)),
        ("powervr-dxt", (1, 16384, 8, 32), (128, 8192)),
        ("mali-g52", (1, 56, 56, 144), None),
        ("intel-iris-xe", (1, 56, 56, 144), None),
    ],
)
def test_an_image_keeps_to_the_limits_and_covers_its_tensor_exactly(name, shape, sides):
    target = Target(BUILT_IN[name], for_cpu=False)
    image = image_shape(TensorInfo(shape, "float32"), 4, shape[2] * shape[3], target)
    assert (image and image[:2]) == sides


def test_memory_is_planned_as_without_images():
    net, target = viewed_layers("halved").net, Target.of("GpuAcc", BUILT_IN["adreno-730"], "fp16")
    viewing = Plan.of(net, replace(target, chooser=VIEWING))
    plain = Plan.of(net, replace(target, allows=lambda path: "views" not in path))
    assert (views_of(viewing.kernels), views_of(plain.kernels)) == ([2] * 4, [])
    assert viewing.pool.sizes == plain.pool.sizes


def test_a_view_follows_its_buffer():
    """The input is large enough to be lent, and then is a result that stayed on the device."""
    image_claims(1)
    t = Cases()
    t.weighted(DepthwiseConvolution2d, t.input((1, 256, 256, 4)), (1, 3, 3, 4), padding=SAME)
    model = gpuacc.load(
        t.net, backends=["GpuAcc"], device=device_for("GpuAcc"), profile="adreno-x1"
    )
    assert model.executables[0].command.views
    x = aligned_array((1, 256, 256, 4), np.dtype(np.float32), 4096)
    x[...] = t.feeds["x0"]
    for _ in range(3):
        (x,) = model.run([x], on_device=[*t.net.outputs]).values()
        (t.feeds["x0"],) = t.expected().values()
        assert_close(np.asarray(x), t.feeds["x0"])


def test_sizes_that_vary_are_read_from_buffers():
    content = parsed("""(float[1, 4, n, 8] x) => (float[1, 1, n, 8] y)
        <float[1, 4, 1, 1] w = {1, 2, 3, 4}> { y = Conv(x, w) }""")
    image_claims(1)
    model = gpuacc.load(content, backends=["GpuAcc"], device=device_for("GpuAcc"), profile="730")
    feeds = {"x": np.random.default_rng(0).random((1, 4, 16, 8), np.float32)}
    assert_close(*model.run(feeds).values(), *onnx_runtime_outputs(content, feeds))
    assert not model.executables[0].command.views


@pytest.mark.parametrize("dimensions", [1, 2])
def test_the_self_test_runs_both_kinds_of_kernel(monkeypatch, tmp_path, dimensions):
    path, claims = f"image_views_{dimensions}d", image_claims(dimensions)
    device = untried_device(monkeypatch, tmp_path)
    profile = replace(device.profile, **claims)
    offers = checks.offered("GpuAcc", profile)[path]
    assert offers.keys() == {"gpu_viewing", "viewing_grid"}
    assert len(offers["viewing_grid"].case.network.outputs) == 3
    assert SelfTest(device, "GpuAcc", profile).run(path) is None
