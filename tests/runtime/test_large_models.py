"""Large weights pass through memory one at a time, and are split where a device needs that."""

import os
import tracemalloc
from dataclasses import replace

import numpy as np
import onnx
import pytest

import gpuacc
from gpuacc import Network, TensorInfo, layers
from gpuacc.backends.opencl.compiler import packing
from gpuacc.devices.cache import private_folder
from gpuacc.module.format import constants_of
from gpuacc.runtime import cache, digests, model_file, placement
from tests.support.machine import device_for, load


@pytest.fixture
def folder(tmp_path, monkeypatch):
    modules = private_folder("modules", tmp_path / "cache")
    monkeypatch.setattr(model_file, "private_folder", lambda name: modules)
    return modules


def save_layers(path, count, width=512):
    random, helper = np.random.default_rng(0), onnx.helper
    weights = [random.standard_normal((width, width), np.float32) / 23 for _ in range(count)]
    nodes = [helper.make_node("MatMul", [f"x{n}", f"w{n}"], [f"x{n + 1}"]) for n in range(count)]
    x, y = (helper.make_tensor_value_info(f"x{n}", 1, [1, width]) for n in (0, count))
    constants = [onnx.numpy_helper.from_array(w, f"w{n}") for n, w in enumerate(weights)]
    model = helper.make_model(helper.make_graph(nodes, "g", [x], [y], constants))
    onnx.save(model, path, save_as_external_data=True, location=f"{path.name}.data")
    return weights


def test_weights_go_to_the_cache_a_few_at_a_time(tmp_path, folder, monkeypatch):
    monkeypatch.setattr(packing, "_LEAST_BATCH_BYTES", 2**21)
    monkeypatch.setattr(packing, "_LEAST_KEPT_BYTES", 0)
    monkeypatch.setattr(cache, "MOST_BYTES", 2**20)
    save_layers(tmp_path / "small.onnx", 3)
    load(tmp_path / "small.onnx", "CpuAcc")  # Imports and templates are not to be counted.
    weights = save_layers(path := tmp_path / "m.onnx", 48)
    tracemalloc.start()
    try:
        model = load(path, "CpuAcc")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 0.4 * sum(w.nbytes for w in weights)
    x = np.ones((1, 512), "f")
    expected = np.linalg.multi_dot([x.astype(np.float64), *weights])
    np.testing.assert_allclose(model.run(x)["x48"], expected, atol=1e-3)
    monkeypatch.setattr(model_file, "read_model", lambda *_: pytest.fail("it was not cached"))
    np.testing.assert_allclose(load(path, "CpuAcc").run(x)["x48"], expected, atol=1e-3)


def test_weights_over_the_largest_allocation_are_split(backend):
    random, net = np.random.default_rng(0), Network()
    table = net.constant(random.standard_normal((1000, 64), np.float32))
    codes = net.constant(random.integers(0, 256, (5000, 2, 16), np.uint8))
    scales = net.constant(random.random((5000, 2), np.float32))
    rows = net.add(layers.Gather(0), table, net.input("ids", TensorInfo((2, 3), np.int32)))
    bias = net.constant(random.random(1000, np.float32))
    net.output("tied", net.add(layers.FullyConnected(), rows, table, bias))
    net.output("packed", net.add(layers.BlockFullyConnected(), rows, codes, scales))
    profile = replace(device_for(backend).profile, max_allocation=2**17)
    model, ids = load(net, backend, profile=profile), np.int32([[0, 999, -1], [191, 192, -700]])
    for name, expected in load(net, "CpuRef").run(ids).items():
        np.testing.assert_allclose(model.run(ids)[name], expected, rtol=1e-4, atol=1e-3)
    assert max(constant.nbytes for constant in constants_of(model._program.main)) <= 2**17


def test_a_model_that_cannot_fit_is_refused_with_both_figures(tmp_path, monkeypatch):
    save_layers(path := tmp_path / "m.onnx", 3)
    monkeypatch.setattr(placement, "total_memory", lambda: 3_000_000)
    with pytest.raises(gpuacc.DeviceError, match=r"3,145,728 bytes, but .* 3,000,000 bytes"):
        gpuacc.load(path, backends=["CpuAcc", "CpuRef"], device=device_for("CpuAcc"))


@pytest.mark.skipif(os.name == "nt", reason="Windows keeps no change time")
def test_a_remembered_hash_ends_with_any_write(tmp_path, monkeypatch):
    monkeypatch.setattr(digests, "_LEAST_REMEMBERED_BYTES", 0)
    monkeypatch.setattr(digests, "_SETTLED_SECONDS", -60)
    hashed, original = [], digests._hashed
    monkeypatch.setattr(digests, "_hashed", lambda file: hashed.append(1) or original(file))
    (path := tmp_path / "weights").write_bytes(b"old")
    before = path.stat()
    with path.open("rb", buffering=0) as file:
        first = digests.digest_of(file, tmp_path)
        assert (digests.digest_of(file, tmp_path), len(hashed)) == (first, 1)
        while path.stat().st_ctime_ns == before.st_ctime_ns:
            path.write_bytes(b"new")
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
        assert digests.digest_of(file, tmp_path) != first
