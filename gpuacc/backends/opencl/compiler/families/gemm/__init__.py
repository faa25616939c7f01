"""Convolutions and fully connected layers, as tiled GEMMs over packed weights."""

from gpuacc.backends.opencl.compiler.families.gemm import lowering

__all__ = ["lowering"]
