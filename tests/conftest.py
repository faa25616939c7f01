import pytest

pytest.register_assert_rewrite("tests.support")

from tests.support.machine import OPENCL_BACKENDS, samples  # noqa: E402


@pytest.fixture(params=OPENCL_BACKENDS)
def backend(request):
    """Each family of kernels. Without a GPU, GpuAcc's run on the CPU driver."""
    return request.param


@pytest.fixture(params=("CpuRef", *OPENCL_BACKENDS))
def any_backend(request):
    return request.param


@pytest.fixture
def models():
    return samples("models")
