"""The graph builder, through which front ends and passes add layers."""

from gpuacc.builder.builder import Builder, Operand

__all__ = ["Builder", "Operand"]
