"""Android's Neural Networks API: a model builder, and a driver that runs its models."""

from gpuacc.frontends.nnapi import Model, Operand, OperandType, Operation
from gpuacc.nnapi.driver import Capabilities, Driver
from gpuacc.nnapi.prepared import PreparedModel

__all__ = [
    "Capabilities",
    "Driver",
    "Model",
    "Operand",
    "OperandType",
    "Operation",
    "PreparedModel",
]
