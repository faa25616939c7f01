"""The ONNX front end."""

from gpuacc.frontends.onnx.file import parse
from gpuacc.frontends.onnx.source import OnnxSource

__all__ = ["OnnxSource", "parse"]
