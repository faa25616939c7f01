"""Other people's models on a photo. Their kinds of kernels are tested on smaller ones."""

import pytest

from gpuacc.backends.opencl import OpenClBackend
from gpuacc.cli.pictures import read_picture
from gpuacc.cli.scaling import PictureOptions
from gpuacc.frontends import open_model
from gpuacc.runtime.placement import place
from tests.support.cases import relative_l2
from tests.support.machine import OPENCL_BACKENDS, gpu_profile, load
from tests.support.onnx_models import onnx_runtime_outputs


@pytest.mark.parametrize(
    ("name", "scaling", "tolerance"),
    [
        ("ultraface_rfb_320.onnx", PictureOptions.parse("signed"), 1e-4),
        ("yunet_n_320.onnx", PictureOptions.parse("raw", bgr=True), 1e-3),
        ("squeezenet_fp16.onnx", PictureOptions.parse("signed"), 1e-2),
    ],
)
def test_sample(models, name, scaling, tolerance):
    source = open_model(models / name)
    photo = models / "grace_hopper.bmp"
    feeds = {key: read_picture(photo, info, scaling)[0] for key, info in source.inputs.items()}
    expected = onnx_runtime_outputs(str(models / name), feeds)
    for actual, wanted in zip(load(source, "CpuRef").run(feeds).values(), expected, strict=True):
        assert relative_l2(actual, wanted) < tolerance
    network = source.build(source.usual_shapes)
    for backend in OPENCL_BACKENDS:
        rows = place(network, [OpenClBackend(backend, gpu_profile())]).values()
        assert {row.backend for row in rows} == {backend}
