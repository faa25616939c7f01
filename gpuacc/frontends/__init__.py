"""Readers of model formats. They only translate: each operator becomes a few layers."""

from __future__ import annotations

import io
import os
from pathlib import Path
from typing import TypeAlias

from gpuacc.errors import InputError, ModelError
from gpuacc.frontends import file_kinds
from gpuacc.frontends.external_data import ExternalData, Held
from gpuacc.frontends.hub import local_path
from gpuacc.frontends.network import NetworkSource
from gpuacc.frontends.source import Source
from gpuacc.graph import Network

ModelLike: TypeAlias = str | os.PathLike[str] | bytes | bytearray | memoryview | Network | Source


def open_model(model: ModelLike, signature: str | None = None) -> Source:
    """Opens a model from a path, bytes or a `Network`. The content decides the format."""
    if isinstance(model, Source):
        return model
    if isinstance(model, Network):
        _refuse_signature(signature)
        return NetworkSource(model)
    if isinstance(model, bytes | bytearray | memoryview):
        content = bytes(model)
        file_kinds.refuse_other_kinds(io.BytesIO(content), "the data")
        return read_model(content, "the data", None, signature)
    if not isinstance(model, str | os.PathLike):
        raise InputError(f"a model is a path, bytes or a Network, not {type(model).__name__}")
    path = local_path(model)
    try:
        content = file_kinds.read_model_file(path)
    except OSError as error:
        raise ModelError(f"cannot read {path}: {error.strerror}") from None
    return read_model(content, str(path), path, signature)


def read_model(
    content: bytes, name: str, path: Path | None, signature: str | None, held: Held | None = None
) -> Source:
    # Each reader is imported on first use: `onnx` is slow to import, and hard to build on phones.
    if content[4:8] == b"TFL3":
        from gpuacc.frontends.tflite import TfliteSource

        return TfliteSource.of(content, signature)
    from gpuacc.frontends.onnx import OnnxSource, parse

    if proto := parse(content):
        _refuse_signature(signature)
        return OnnxSource(proto, ExternalData(path, content, held))
    raise file_kinds.unrecognized(content, name)


def _refuse_signature(signature: str | None) -> None:
    if signature is not None:
        raise InputError(f"signature {signature!r} was asked for, but only TFLite has signatures")
