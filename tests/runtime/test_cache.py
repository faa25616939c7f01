"""A second load plans nothing, and never runs what belongs to another model."""

import os
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import gpuacc
from gpuacc.devices.cache import private_folder
from gpuacc.module.constants import Constant
from gpuacc.module.format import Function, HostLayers, Step, Variant
from gpuacc.runtime import cache, model_file
from gpuacc.runtime.compiler import Compiler
from gpuacc.runtime.store import Store
from tests.support.machine import limited_device, load, python
from tests.support.onnx_models import OnnxModel, parsed

X = np.ones((1, 8), np.float32)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    modules = private_folder("modules", tmp_path / "cache")
    monkeypatch.setattr(model_file, "private_folder", lambda name: modules)
    return modules


@pytest.fixture
def compiled(monkeypatch):
    networks, variant = [], Compiler.variant
    monkeypatch.setattr(Compiler, "variant", lambda *a: networks.append(a[1]) or variant(*a))
    return networks


def product(factor, batch=1):
    m = OnnxModel()
    m.case("MatMul", m.fed(X, (batch, 8)), m.constant(np.full((8, 300), factor), np.float32))
    return m.proto()


@pytest.fixture
def path(tmp_path):
    onnx.save(product(1), path := tmp_path / "model.onnx")
    return path


def result(source, x=X, **options):
    (y,) = load(source, "CpuAcc", **options).run(x).values()
    return np.unique(y).tolist()


def test_a_second_load_parses_and_compiles_nothing(path, compiled, monkeypatch):
    first = load(path, "CpuAcc")
    monkeypatch.setattr(model_file, "read_model", lambda *_: pytest.fail("the model was parsed"))
    second = load(path, "CpuAcc")
    assert (result(path), len(compiled)) == ([8], 1)
    assert (second.outputs, second.placement) == (first.outputs, first.placement)


def test_a_second_process_imports_no_reader_and_no_planner(path):
    code = f"""import sys, numpy, gpuacc
gpuacc.load({str(path)!r}, backends=["CpuAcc"], device="cpu").run(numpy.ones((1, 8)))
print([name in sys.modules for name in ("onnx", "mako", "gpuacc.passes")])"""
    python("-c", code)
    assert python("-c", code).stdout.strip() == "[False, False, False]"


@pytest.mark.parametrize("is_external", [False, True])
def test_a_change_that_keeps_sizes_and_dates_is_seen(tmp_path, is_external):
    saving = {"save_as_external_data": is_external, "location": "data"}
    for factor in (1, 2):
        (tmp_path / "data").unlink(missing_ok=True)
        onnx.save(product(factor), tmp_path / "model.onnx", **saving)
        for file in tmp_path.iterdir():
            os.utime(file, (1, 1))
        assert result(tmp_path / "model.onnx") == [8 * factor]


def test_options_and_code_are_in_the_key_and_weights_are_shared(
    path, folder, compiled, monkeypatch
):
    for options in ({}, {"shapes": {"x0": (1, 8)}}, {"precision": "fp16"}):
        assert result(path, **options) == [8]
    assert (len(compiled), len(list(folder.glob("*/*.pack")))) == (3, 1)
    monkeypatch.setattr(model_file, "_code_digest", lambda: "a later version")
    assert (result(path), len(compiled)) == ([8], 4)


@pytest.mark.parametrize("damage", [lambda b: b"", lambda b: b[:99], lambda b: b"\1" + b[1:]])
def test_a_damaged_file_only_costs_time(path, folder, compiled, damage):
    result(path)
    for file in list(folder.glob("*/*")):
        file.write_bytes(damage(file.read_bytes()))
        assert result(path) == [8]
    compiled.clear()
    assert (result(path), compiled) == ([8], [])


@pytest.mark.skipif(sys.platform == "win32", reason="Windows deletes no open file")
def test_a_loaded_model_outlives_its_file_and_the_cache(path, folder):
    onnx.save(product(1, "batch"), path)
    result(path)
    model = load(path, "CpuAcc")
    onnx.save(product(2, "batch"), path)
    for file in folder.glob("*/*"):
        file.unlink()
    for batch in (1, 9):
        model.prepare([(batch, 8)])
        assert (model.run(np.ones((batch, 8)))["MatMul_0"] == 8).all()


@pytest.mark.skipif(sys.platform == "win32", reason="Windows deletes no open file")
def test_external_data_is_not_parsed_at_a_cached_start_and_outlives_its_file(path, monkeypatch):
    onnx.save(product(1, "batch"), path, save_as_external_data=True, location="data")
    result(path)
    with monkeypatch.context() as patch:
        patch.setattr(model_file, "read_model", lambda *_: pytest.fail("the model was parsed"))
        deleted, overwritten = load(path, "CpuAcc"), load(path, "CpuAcc")
    with (path.parent / "data").open("r+b") as data:
        for file in (path, path.parent / "data"):
            file.unlink()
        deleted.prepare([(9, 8)])
        assert (deleted.run(np.ones((9, 8)))["MatMul_0"] == 8).all()
        data.truncate(100)
    with pytest.raises(gpuacc.ModelError):
        overwritten.prepare([(3, 8)])


def test_a_cached_loop_meets_new_shapes(path, compiled):
    path.write_bytes(
        parsed("""(int64 n, float[1] x) => (float[?] y) {
        y = Loop(n, "", x) <body = step (int64 i, bool c, float[?] a) => (bool d, float[?] b) {
            d = Identity(c)  b = Concat<axis = 0>(a, x) }> }""")
    )
    for count, is_new in ((1, True), (1, False), (20, True), (30, False)):
        compiled.clear()
        assert load(path, "CpuAcc").run([count, np.ones(1)])["y"].tolist() == [1] * (count + 1)
        assert bool(compiled) == is_new


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no such permissions")
def test_only_files_are_cached_and_only_for_their_owner(path, folder):
    network = gpuacc.Network()
    network.output(
        "y", network.add(gpuacc.layers.Softmax(), network.input("x", gpuacc.TensorInfo((1, 8))))
    )
    assert (result(path.read_bytes()), result(network)) == ([8], [0.125])
    assert not list(folder.iterdir())
    result(path)
    assert {file.stat().st_mode & 0o077 for file in folder.rglob("*")} == {0}


def test_the_cache_is_bounded(path, folder, monkeypatch):
    monkeypatch.setattr(cache, "MOST_BYTES", 100_000)
    for factor in range(8):
        onnx.save(product(factor), path)
        assert result(path) == [8 * factor]
    assert 0 < sum(file.stat().st_size for file in folder.glob("*/*")) <= 100_000


def test_packs_are_read_only(path, folder):
    result(path)
    bits = 0o700 if sys.platform == "win32" else 0o777
    assert {pack.stat().st_mode & bits for pack in folder.glob("*/*.pack")} == {0o400}


def test_another_version_of_a_library_compiles_anew(path, compiled, monkeypatch):
    result(path)
    monkeypatch.setattr(model_file, "version", lambda name: "next")
    monkeypatch.setattr(model_file, "_code_digest", model_file._code_digest.__wrapped__)
    assert (result(path), len(compiled)) == ([8], 2)


def test_a_model_may_be_kept_out_of_the_cache(path, folder):
    assert (result(path, cache=False), list(folder.iterdir())) == ([8], [])


def test_layers_that_run_on_the_host_are_cached_too(path, compiled):
    path.write_bytes(parsed("(float[1, 8] x) => (float[1, 8] y) { y = Softmax(x) }"))
    small = limited_device(max_allocation=16)
    for _ in range(2):
        model = gpuacc.load(path, backends=["CpuAcc", "CpuRef"], device=small)
        assert (model.run(X)["y"] == 0.125).all()
    assert ([row.backend for row in model.placement], len(compiled)) == (["CpuRef"], 1)


@pytest.mark.skipif(sys.platform != "linux", reason="counts descriptors in /proc")
@pytest.mark.parametrize("size", [8, 2**20])
def test_packs_of_forgotten_variants_hold_no_descriptor(tmp_path, size):
    store, counts = Store(tmp_path), []
    for number in range(4):
        step = Step("", HostLayers((Constant(np.full(size, number, "u1")),), (), ()), (), ())
        store.write("module", Function(variants=[Variant((), 0, (), (step,), (), (), ())]))
        counts.append(len([*Path("/proc/self/fd").iterdir()]))
    assert max(counts) == counts[0]
