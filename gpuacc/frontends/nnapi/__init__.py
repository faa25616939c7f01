"""The front end of Android's Neural Networks API."""

from gpuacc.frontends.nnapi.model import Model
from gpuacc.frontends.nnapi.operands import Operand, OperandType, Operation
from gpuacc.frontends.nnapi.source import NnapiSource

__all__ = ["Model", "NnapiSource", "Operand", "OperandType", "Operation"]
