"""Recognizes files that are mistaken for models, and says how to get one that gpuacc reads."""

from __future__ import annotations

import io
import re
from pathlib import Path
from typing import BinaryIO

from gpuacc.errors import ModelError

_FROM_HUB = "export the model that it comes from with `optimum-cli export onnx -m MODEL FOLDER`"
_AS_LANGUAGE_MODEL = "run it with `gpuacc chat` or `gpuacc.load_language_model`"
_IF_CHAT = f"if it is a language model, {_AS_LANGUAGE_MODEL}, and otherwise {_FROM_HUB}"
_PYTORCH = "a PyTorch file; load it in PyTorch, and export the model with `torch.onnx.export`"
_KERAS = (
    "load it in Keras, and convert it with `tf.lite.TFLiteConverter.from_keras_model` or "
    '`model.export("model.onnx", format="onnx")`'
)
_SAVED_MODEL = "a TensorFlow SavedModel; convert it with `tf.lite.TFLiteConverter.from_saved_model`"
_ZIP = b"PK\x03\x04"
_BY_START = {
    rb"..\0\0ORTM": (
        "in ONNX Runtime's own .ort format; use the .onnx file that it was converted from"
    ),
    rb"GGUF": f"a GGUF file; {_AS_LANGUAGE_MODEL}",
    rb'....\0\0\0\0\{\s*["}]': f"a safetensors file, which has weights but no graph; {_FROM_HUB}",
    rb"\x80[\x02-\x05](\x95.{8})?\x8a\x0a\x6c\xfc\x9c\x46": _PYTORCH,
    rb"\x80[\x02-\x05]": (
        "a Python pickle, such as PyTorch's or scikit-learn's; load it there, and export the "
        "model with `torch.onnx.export` or skl2onnx"
    ),
    rb"..\0\0ET\d\d": "an ExecuTorch program; export its PyTorch model with `torch.onnx.export`",
    rb"\x89HDF": f"an HDF5 file, such as a Keras model; {_KERAS}",
    rb"\x93NUMPY": "a NumPy array; give the model first, and then its inputs",
    rb"\x89PNG|\xff\xd8\xff": "a picture; give the model first, and then its inputs",
    rb"version https://git-lfs": "a Git LFS pointer; fetch the model with `git lfs pull`",
    rb"(?i)\s*<(!doctype )?html": "a web page; download the raw file instead",
    rb"\x1f\x8b": "a gzip archive; unpack it first",
    _ZIP: "a ZIP archive; unpack it, or export the model as .tflite or .onnx",
}
_BY_MEMBER = {
    rb"/(data\.pkl|constants\.pkl|archive_format)|serialized_exported_program": _PYTORCH,
    rb"model\.weights\.(h5|npz)|metadata\.json.*keras_version": f"a Keras model; {_KERAS}",
}
_HEAD_BYTES = 4096
_ZIP_INDEX_BYTES = 2**22


def read_model_file(path: Path) -> bytes:
    _refuse_folder(path)
    with path.open("rb", buffering=0) as opened:
        file = opened if opened.seekable() else io.BytesIO(opened.readall())
        refuse_other_kinds(file, str(path))
        return file.read()


def refuse_other_kinds(file: BinaryIO, name: str) -> None:
    """Raises `ModelError` if the file is of a known kind that gpuacc does not read.

    Only the file's start and end are read, since some kinds take gigabytes.
    """
    head = file.read(_HEAD_BYTES)
    file.seek(0)
    kinds = (kind for start, kind in _BY_START.items() if re.match(start, head, re.DOTALL))
    if (kind := next(kinds, None)) is None:
        return
    if head.startswith(_ZIP):
        file.seek(max(file.seek(0, io.SEEK_END) - _ZIP_INDEX_BYTES, 0))
        head += file.read()
        kind = next((k for part, k in _BY_MEMBER.items() if re.search(part, head, re.DOTALL)), kind)
    raise _no_model(name, kind)


def _refuse_folder(path: Path) -> None:
    if not path.is_dir():
        return
    if (path / "saved_model.pb").exists():
        raise _no_model(str(path), _SAVED_MODEL)
    patterns = ("*.onnx", "*.tflite", "onnx/*.onnx")
    if inside := [found for pattern in patterns for found in sorted(path.glob(pattern))]:
        raise _no_model(str(path), f"a folder; give a file in it, such as {inside[0]}")
    if any(path.glob("*.safetensors")) or any(path.glob("pytorch_model*.bin")):
        raise _no_model(str(path), f"a folder of PyTorch or safetensors weights; {_IF_CHAT}")
    raise _no_model(str(path), "a folder, with no .tflite or .onnx file in it")


def unrecognized(content: bytes, name: str) -> ModelError:
    """Returns the error for a file that has no known signature and did not parse as ONNX."""
    if name.endswith("saved_model.pb"):
        return _no_model(name, _SAVED_MODEL)
    return _no_model(name, "another kind of file, or cut short" if content else "empty")


def _no_model(name: str, kind: str) -> ModelError:
    return ModelError(f"{name} is not a TFLite or ONNX model: it is {kind}")
