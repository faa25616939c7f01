"""How each family of layers becomes kernels. Importing a family registers its layers."""

from gpuacc.backends.opencl.families import (
    code_rows,
    depthwise,
    elementwise,
    indexing,
    layout,
    logic,
    matmul,
    ordering,
    pooling,
    products,
    quantized,
    recurrent,
    reduction,
    regions,
    resize,
)
from gpuacc.backends.opencl.families.products.bands import may_pair, paired_recipe
from gpuacc.backends.opencl.families.sweep import map_recipe

__all__ = [
    "code_rows",
    "depthwise",
    "elementwise",
    "indexing",
    "layout",
    "logic",
    "map_recipe",
    "matmul",
    "may_pair",
    "ordering",
    "paired_recipe",
    "pooling",
    "products",
    "quantized",
    "recurrent",
    "reduction",
    "regions",
    "resize",
]
