import gc
import os
import signal
from pathlib import Path

import pytest

# Tests neither fill the user's cache nor depend on the tuning results in it.
os.environ["GPUACC_CACHE_DIR"] = str(Path(__file__).parents[1] / "build" / "cache")
# A wrong kernel is to fail its test, not to be left out. The self-test's own tests undo this.
os.environ["GPUACC_TRUST_DEVICE"] = "1"
# Plans are not to depend on timings. Calibration's own tests undo this.
os.environ["GPUACC_CALIBRATE"] = "0"
# Tests run side by side, and PoCL's pinned threads would often compile on one core.
os.environ["POCL_AFFINITY"] = "0"
# Idle BLAS threads would spin on the cores of other tests.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
# Many tests start Python anew. Without bytecode, each would compile the package again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
# A shell's background jobs ignore Ctrl-C, which some tests send.
signal.signal(signal.SIGINT, signal.default_int_handler)
pytest.register_assert_rewrite("tests.support")

from gpuacc.runtime import model_file  # noqa: E402
from tests.support import sweeps  # noqa: E402
from tests.support.division import divide_roughly  # noqa: E402
from tests.support.machine import OPENCL_BACKENDS, exhaustive, samples  # noqa: E402


def pytest_addoption(parser):
    explanation = "Kernels divide floats as x * (1 / y), as those of Intel's GPUs and Adreno do."
    parser.addoption("--rough-division", action="store_true", help=explanation)
    explanation = "Each converter's test also runs with every dimension symbolic, at other shapes."
    parser.addoption("--sizes", choices=("open", "computed"), help=explanation)


def pytest_configure(config):
    sweeps.asked_sizes = config.getoption("--sizes")


def pytest_collection_finish():
    """Keeps the modules and the collected tests out of every later garbage collection."""
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def _division(request):
    if request.config.getoption("--rough-division"):
        request.getfixturevalue("rough_division")


@pytest.fixture(autouse=True)
def _no_cached_modules(monkeypatch):
    """Tests patch the compiler, which a cached module would bypass or keep for others."""
    monkeypatch.setattr(model_file, "private_folder", lambda name: None)


@pytest.fixture
def rough_division(monkeypatch):
    divide_roughly(monkeypatch)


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
    """For injective ops, which both families of kernels share."""
    return request.param


@pytest.fixture
def models():
    return samples("models")
