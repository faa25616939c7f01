"""Damaged and hostile models are refused, and reach nothing outside themselves."""

import numpy as np
import onnx
import pytest

from gpuacc import GpuAccError, ModelError, Network, TensorInfo, UnsupportedError
from gpuacc.layers import Activation, BroadcastTo, Reshape
from tests.support.machine import load, python, samples
from tests.support.onnx_models import OnnxModel


def test_mutated_files_give_a_model_or_an_error():
    samples("models"), samples("nnapi")
    done = python("-m", "tools.mutate", "--count", 300, OPENBLAS_NUM_THREADS="1")
    assert done.returncode == 0, done.stdout + done.stderr
    read, refused, _ = (int(part.split()[0]) for part in done.stdout.split(","))
    assert min(read, refused) > 50


@pytest.mark.parametrize(
    ("layer", "reason"),
    [
        (BroadcastTo((2**20, 2**20)), "over the limit of 17,179,869,184 bytes"),
        (BroadcastTo((0, 2**40, 1)), "over the limit of 17,179,869,184 bytes"),
        (Reshape((1,) * 33), "33 axes, over the limit of 32"),
    ],
)
def test_vast_tensors_are_refused_before_they_exist(layer, reason):
    net = Network()
    with pytest.raises(UnsupportedError, match=reason):
        net.add(layer, net.input("x", TensorInfo((1,))))


@pytest.mark.parametrize(
    "location", ["../secret.bin", "{outside}/secret.bin", "link.bin", "up/secret.bin"]
)
def test_external_data_cannot_leave_the_folder(tmp_path, location):
    folder = tmp_path / "model"
    folder.mkdir()
    (tmp_path / "secret.bin").write_bytes(np.ones(2, np.float32).tobytes())
    (folder / "link.bin").symlink_to(tmp_path / "secret.bin")
    (folder / "up").symlink_to(tmp_path)
    m = OnnxModel()
    m.case("Add", m.input(2), m.weights(2))
    onnx.external_data_helper.set_external_data(
        m.graph.initializer[0], location.format(outside=tmp_path)
    )
    m.graph.initializer[0].ClearField("raw_data")
    (folder / "m.onnx").write_bytes(m.content())
    with pytest.raises(ModelError, match="external data"):
        load(folder / "m.onnx", "CpuRef")


def test_running_out_of_host_memory_is_an_error(monkeypatch):
    def fail(*_):
        raise MemoryError

    m = OnnxModel()
    m.case("Relu", m.input(2))
    monkeypatch.setattr(Activation, "compute", fail)
    with pytest.raises(GpuAccError, match="out of memory"):
        load(m.content(), "CpuRef").run(m.feeds)
