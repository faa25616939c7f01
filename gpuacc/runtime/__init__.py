"""Loading a model, placing its layers on backends, and running it."""

from gpuacc.module.format import Placed
from gpuacc.runtime.model import Model, load
from gpuacc.runtime.precompile import precompile

__all__ = ["Model", "Placed", "load", "precompile"]
