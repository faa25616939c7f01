"""The TFLite front end."""

from gpuacc.frontends.tflite.source import TfliteSource

__all__ = ["TfliteSource"]
