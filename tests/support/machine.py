"""What the tests need from outside the checkout: an OpenCL driver, and other people's samples."""

import errno
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

import gpuacc
from gpuacc.backends.policy import best_device
from gpuacc.devices import DeviceProfile, DeviceType, select_device
from gpuacc.devices.discovery import opencl

ROOT = Path(__file__).parents[2]
OPENCL_BACKENDS = ("GpuAcc", "CpuAcc")

_SMALL_GPU = DeviceProfile(
    name="Test GPU",
    vendor="Test",
    platform="Test",
    driver_version="1",
    opencl_version="OpenCL 1.2",
    type=DeviceType.GPU,
    compute_units=8,
    clock_mhz=800,
    vector_width=1,
    max_work_group_size=256,
    max_work_item_sizes=(256, 256, 64),
    max_parameter_size=1024,
    local_memory=32768,
    dedicated_local_memory=True,
    global_memory=2**31,
    max_allocation=2**29,
    shares_host_memory=True,
    float16=False,
    float64=False,
    int64=True,
    exact_division=False,
    images=False,
    extensions=(),
)


def gpu_profile(**changes):
    return replace(_SMALL_GPU, **changes)


def missing(reason):
    """Skips on a developer's machine, and fails in CI."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def exhaustive(*values):
    return pytest.param(*values, marks=pytest.mark.exhaustive)


def samples(name):
    folder = Path(os.environ.get("GPUACC_SAMPLES", ROOT.parent / "shared")) / name
    if not folder.is_dir():
        missing(f"the samples are not in {folder}; set GPUACC_SAMPLES")
    return folder


def device_for(backend):
    """A device of the backend's own type if there is one, else any."""
    own_type = os.environ.get("GPUACC_DEVICE") or gpuacc.device_type_from_backends([backend])
    for find in (lambda: select_device(own_type), best_device):
        try:
            return find()
        except gpuacc.DeviceError as error:
            reason = str(error)
    missing(reason)


def require(feature):
    if not getattr(device_for("GpuAcc").profile, feature):
        pytest.skip(f"the device lacks {feature}; `make portability` has one that does not")


def require_work_groups(size):
    device = device_for("GpuAcc")
    kernel = opencl().Kernel(device.build("__kernel void idle() {}"), "idle")
    limit = kernel.get_work_group_info(
        opencl().kernel_work_group_info.WORK_GROUP_SIZE, device.handle
    )
    if limit < size:
        pytest.skip(f"the driver's kernels take work-groups of only {limit}")


def limited_device(**limits):
    """A real device that claims other limits."""
    real = device_for("GpuAcc")
    return gpuacc.Device(real.index, replace(real.profile, **limits), real.handle)


def load(source, backend, **options):
    """The model, wholly on one backend."""
    device = None if backend == "CpuRef" else device_for(backend)
    return gpuacc.load(source, backends=[backend], device=device, **options)


def python(*arguments, cwd=ROOT, **environment):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(
        command, cwd=cwd, env=os.environ | environment, capture_output=True, text=True
    )


def spy_on_copies(monkeypatch):
    """Gives a list that gets the host's bytes in each copy, or `None` for one within the device."""
    copied, copy = [], opencl().enqueue_copy

    def spy(queue, target, source, **options):
        copied.append(next((x.nbytes for x in (target, source) if hasattr(x, "nbytes")), None))
        return copy(queue, target, source, **options)

    monkeypatch.setattr(opencl(), "enqueue_copy", spy)
    return copied


def fill_the_disk(monkeypatch):
    """From now on, a file that is written gets ten bytes and then an error."""
    real = Path.open

    def opened(path, mode="r", *rest, **named):
        if mode != "wb":
            return real(path, mode, *rest, **named)
        with real(path, mode) as file:
            file.write(bytes(10))
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "open", opened)


def without_drivers(folder):
    """Environment variables that hide every OpenCL driver, that of the `pocl` extra too."""
    return {"OCL_ICD_VENDORS": str(folder), "POCL_DEVICES": "none", "GPUACC_DEVICE": ""}
