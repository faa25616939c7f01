"""Windows cannot delete a file that is open or mapped, so a model keeps copies of its files."""

import gc
import os
import shutil
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import onnx
import pytest

from gpuacc import files
from gpuacc.devices.cache import private_folder
from gpuacc.language import load_language_model
from gpuacc.runtime import model, model_file
from tests.support.decoders import Decoder
from tests.support.machine import load
from tests.support.onnx_models import OnnxModel

pytestmark = pytest.mark.skipif(sys.platform not in ("linux", "win32"), reason="locks are unseen")


@pytest.fixture(autouse=True)
def _as_on_windows(tmp_path, monkeypatch):
    modules = private_folder("modules", tmp_path / "cache")
    monkeypatch.setattr(model_file, "private_folder", lambda name: modules)
    monkeypatch.setattr(files, "LOCKS_OPEN_FILES", True)
    monkeypatch.setattr(model, "LOCKS_OPEN_FILES", True)
    gc.disable()  # A chance collection would hide a lock.
    yield
    gc.enable()


@pytest.fixture
def path(tmp_path):
    m = OnnxModel()
    m.case("MatMul", m.fed(ones(1), ("batch", 128)), m.constant(ones(128), np.float32))
    (tmp_path / "model").mkdir()
    path = tmp_path / "model/model.onnx"
    onnx.save(m.proto(), path, save_as_external_data=True, location="data")
    return path


def ones(rows):
    return np.ones((rows, 128), np.float32)


def remove(folder):
    """Deletes a folder, and fails wherever Windows would."""
    if sys.platform == "linux":
        in_use = Path("/proc/self/maps").read_text().split()
        for link in Path("/proc/self/fd").iterdir():
            with suppress(OSError):
                in_use.append(os.fspath(link.readlink()))
        assert [name for name in in_use if name.startswith(f"{folder}/")] == []
    shutil.rmtree(folder)


@pytest.mark.parametrize("cache", [True, False])
def test_a_loaded_model_locks_nothing_and_outlives_its_folder(path, cache):
    loaded = load(path, "CpuAcc", cache=cache)
    loaded.run(ones(1))
    remove(path.parent)
    (y,) = loaded.run(ones(9)).values()
    assert np.array_equal(y, 128 * ones(9))


@pytest.mark.parametrize("backend", ["CpuRef", "CpuAcc"])
def test_files_too_large_to_copy_are_released_by_close(path, backend, monkeypatch):
    monkeypatch.setattr(files, "_LARGEST_COPIED", 0)
    with load(path, backend) as loaded:
        loaded.run(ones(1))
    remove(path.parent)


def test_a_language_model_is_released_by_close(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "_LARGEST_COPIED", 0)
    (tmp_path / "decoder").mkdir()
    folder = Decoder(True).write(tmp_path / "decoder")
    with load_language_model(folder, backends=["CpuRef"]) as decoder:
        decoder.logits([1, 2])
    remove(folder)
