"""The launches and the megabytes of activations that docs/performance.md gives for a Mali-G610."""

import pytest

from gpuacc.backends.opencl.compiler.target import Target
from gpuacc.devices import device_profile
from tools import traffic

MALI = Target.of("GpuAcc", device_profile("mali-g610"), "fp16")


def assert_within(path, launches, megabytes):
    counted = traffic.counts(traffic.network_of(path), MALI)
    assert counted[0] <= launches
    assert round(counted[1], 1) <= megabytes


@pytest.mark.parametrize(
    ("name", "launches", "megabytes"),
    [("MobileNetV2", 38, 14.4), ("YOLOv8n", 72, 96.0), ("U-Net", 49, 37.9)],
)
def test_seeded_networks(name, launches, megabytes):
    assert_within(traffic.seeded_models()[name], launches, megabytes)


def test_selfie_segmentation(models):
    assert_within(models / "selfie_segmentation_fp16.tflite", 38, 10.2)
