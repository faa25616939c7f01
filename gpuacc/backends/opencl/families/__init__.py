"""How each family of layers becomes kernels. Importing a family registers its layers."""

from gpuacc.backends.opencl.families import (
    convolution,
    depthwise,
    elementwise,
    layout,
    pooling,
    quantized,
    reduction,
    regions,
    resize,
)
from gpuacc.backends.opencl.families.sweep import map_recipe

__all__ = [
    "convolution",
    "depthwise",
    "elementwise",
    "layout",
    "map_recipe",
    "pooling",
    "quantized",
    "reduction",
    "regions",
    "resize",
]
