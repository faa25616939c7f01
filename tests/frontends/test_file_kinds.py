"""A file that is no model is named for what it is, with the way to a model."""

import io
import pickle
import zipfile

import numpy as np
import pytest
from onnxruntime import InferenceSession, SessionOptions
from safetensors.numpy import save

from gpuacc import ModelError, load
from gpuacc.frontends import open_model
from tests.support.onnx_models import parsed

RELU = parsed("(float[2] x) => (float[2] y) { y = Relu(x) }")
TORCH_MAGIC_NUMBER = 0x1950A86A20F9469CFC6C


def archive(*names):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as file:
        for name in names:
            file.writestr(name, bytes(10_000))
    return buffer.getvalue()


KINDS = {
    "empty": b"",
    "git lfs pull": b"version https://git-lfs.github.com/spec/v1\n",
    "web page": b"\n<!DOCTYPE html><html>",
    "ZIP archive": archive("model.onnx"),
    "another kind of file": bytes(range(256)),
    "GGUF.*gpuacc chat": b"GGUF\x03\0\0\0" + bytes(100),
    "safetensors.*optimum-cli": save({"w": np.ones(3)}),
    "PyTorch file.*torch.onnx.export": archive("m/data.pkl", "m/data/0"),
    "a PyTorch file": archive("m/data/0", "m/data/1", "m/constants.pkl"),
    "PyTorch file": pickle.dumps(TORCH_MAGIC_NUMBER, 2),
    "pickle.*torch.onnx.export": pickle.dumps({"w": 1}),
    "a Keras model.*TFLiteConverter": archive("metadata.json", "config.json", "model.weights.h5"),
    "HDF5.*Keras.*TFLiteConverter": b"\x89HDF\r\n\x1a\n" + bytes(100),
}


@pytest.mark.parametrize("pattern", KINDS)
def test_a_kind_is_known_by_content(tmp_path, monkeypatch, pattern):
    monkeypatch.undo()  # With the module cache on, a path takes another route.
    (path := tmp_path / "model.onnx").write_bytes(KINDS[pattern])
    for model in (path, KINDS[pattern]):
        with pytest.raises(ModelError, match=f"not a TFLite or ONNX model: it is .*{pattern}"):
            load(model, backends=["CpuRef"])


def test_the_format_of_onnx_runtime(tmp_path):
    settings = SessionOptions()
    settings.optimized_model_filepath, settings.log_severity_level = str(tmp_path / "m.ort"), 4
    InferenceSession(RELU, settings)
    with pytest.raises(ModelError, match=r"\.ort format; use the \.onnx file"):
        open_model(tmp_path / "m.ort")


def test_an_onnx_file_that_happens_to_hold_a_mark_is_read():
    content = RELU[:2] + b"\x12\x09ORTModule" + RELU[2:]
    assert content[4:8] == b"ORTM"
    assert list(open_model(content).inputs) == ["x"]


@pytest.mark.parametrize(
    ("name", "pattern"),
    [
        ("saved_model.pb", "from_saved_model"),
        ("model.safetensors", "optimum-cli"),
        ("mine.onnx", "such as .*mine.onnx"),
        ("notes.txt", "no .tflite or .onnx file"),
    ],
)
def test_a_folder(tmp_path, name, pattern):
    (tmp_path / name).touch()
    with pytest.raises(ModelError, match=pattern):
        open_model(tmp_path)
