"""Large inputs and outputs go through pinned memory, or are not copied at all."""

import numpy as np
import pyopencl
import pytest

import gpuacc
from gpuacc.layers import ElementwiseBinary, Reshape
from tests.support.machine import limited_device
from tests.support.schedules import has_cpu_kernels

pytestmark = pytest.mark.large
SIZE = 300_001


def model_on(backend, shares_host_memory):
    net = gpuacc.Network()
    a, b = (net.input(name, gpuacc.TensorInfo([SIZE])) for name in "ab")
    difference = net.add(ElementwiseBinary("sub"), a, b)
    net.output("difference", difference)
    net.output("product", product := net.add(ElementwiseBinary("mul"), difference, b))
    if not shares_host_memory:
        net.output("row", net.add(Reshape((1, SIZE)), product))
    device = limited_device(shares_host_memory=shares_host_memory)
    return gpuacc.load(net, backends=[backend], device=device)


def placed(seed, offset):
    """Whole numbers, at this many bytes past a page's start."""
    room = np.empty(4 * SIZE + 8192, np.uint8)
    start = -room.ctypes.data % 4096 + offset
    array = room[start : start + 4 * SIZE].view(np.float32)
    array[:] = np.random.default_rng(seed).integers(-99, 99, SIZE)
    array.flags.writeable = False
    return array


@pytest.mark.parametrize("shares_host_memory", [False, True])
def test_results_are_right_and_stay_the_callers(backend, shares_host_memory):
    model, same = model_on(backend, shares_host_memory), placed(0, 0)
    feeds = [(placed(1, 0), placed(2, 64)), (placed(3, 4), placed(4, 16)), (same, same)]
    for (a, b), results in [(pair, model.run(pair)) for pair in feeds]:
        np.testing.assert_array_equal(results["difference"], a - b)
        np.testing.assert_array_equal(results["product"], (a - b) * b)
        assert all(array.flags.writeable for array in results.values())


def test_aligned_arrays_are_not_copied_where_memory_is_shared(backend, monkeypatch):
    model, copies, copy = model_on(backend, True), [], pyopencl.enqueue_copy
    monkeypatch.setattr(pyopencl, "enqueue_copy", lambda *a, **k: copies.append(a) or copy(*a, **k))
    model.run([placed(1, 0), placed(2, 0)])
    assert not copies
    if has_cpu_kernels() and backend == "CpuAcc":  # As NumPy aligns them.
        model.run([placed(1, 16), placed(2, 48)])
        assert not copies
    model.run([placed(1, 0), placed(2, 4)])
    assert len(copies) == 1


@pytest.mark.parametrize(
    ("name", "size", "offset", "copied"),
    [
        ("Mali-G610", 2**18, 0, 2),
        ("Intel(R) Iris(R) Xe Graphics", 2**18, 64, 0),
        ("Intel(R) Iris(R) Xe Graphics", 2**18, 16, 1),
        ("Intel(R) Iris(R) Xe Graphics", 2**18 + 4, 0, 2),
    ],
)
def test_a_driver_is_lent_no_array_that_it_would_copy(monkeypatch, name, size, offset, copied):
    net, copies, copy = gpuacc.Network(), [], pyopencl.enqueue_copy
    x = net.input("x", gpuacc.TensorInfo([size]))
    net.output("y", net.add(ElementwiseBinary("add"), x, x))
    device = limited_device(name=name, platform="Test", shares_host_memory=True)
    model, values = gpuacc.load(net, backends=["GpuAcc"], device=device), placed(0, offset)[:size]
    monkeypatch.setattr(pyopencl, "enqueue_copy", lambda *a, **k: copies.append(a) or copy(*a, **k))
    np.testing.assert_array_equal(model.run(values)["y"], 2 * values)
    assert len(copies) == copied
