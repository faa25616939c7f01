"""The calls that users of other runtimes already write."""

from gpuacc.compat.interpreter import Interpreter

__all__ = ["Interpreter"]
