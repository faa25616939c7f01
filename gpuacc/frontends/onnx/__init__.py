"""The ONNX front end."""

from gpuacc.frontends.onnx.source import OnnxSource, parse

__all__ = ["OnnxSource", "parse"]
