"""Convolutions and fully connected layers, as tiled products over packed weights."""

from gpuacc.backends.opencl.families.products import lowering

__all__ = ["lowering"]
