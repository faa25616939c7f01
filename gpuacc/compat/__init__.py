"""Stand-ins for the Python interfaces of ONNX Runtime and LiteRT."""

from gpuacc.compat.compiled_model import CompiledModel
from gpuacc.compat.interpreter import Interpreter
from gpuacc.compat.modules import install
from gpuacc.compat.session import InferenceSession

__all__ = ["CompiledModel", "InferenceSession", "Interpreter", "install"]
