"""The one graph builder, which the front ends and the passes add layers through."""

from gpuacc.builder.builder import Builder, Operand

__all__ = ["Builder", "Operand"]
