import os
from pathlib import Path

import pytest

# Thousands of test kernels stay out of the user's cache, which every start checks.
os.environ.setdefault("POCL_CACHE_DIR", str(Path(__file__).parents[1] / "build" / "pocl"))
pytest.register_assert_rewrite("tests.support")

from tests.support.machine import OPENCL_BACKENDS, exhaustive, samples  # noqa: E402


@pytest.fixture(params=OPENCL_BACKENDS)
def backend(request):
    """Each family of kernels. Without a GPU, GpuAcc's run on the CPU driver."""
    return request.param


@pytest.fixture(params=("CpuRef", *OPENCL_BACKENDS))
def any_backend(request):
    return request.param


@pytest.fixture(params=("CpuRef", *map(exhaustive, OPENCL_BACKENDS)))
def reference(request):
    """For tests of translation, whose layers' kernels are tested elsewhere."""
    return request.param


@pytest.fixture(params=("CpuRef", "GpuAcc", exhaustive("CpuAcc")))
def reference_and_kernels(request):
    """For expressions, which both families of kernels share."""
    return request.param


@pytest.fixture
def models():
    return samples("models")
