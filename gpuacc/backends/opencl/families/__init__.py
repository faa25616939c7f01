"""How each family of layers becomes kernels. Importing a family registers its layers."""

from gpuacc.backends.opencl.families import (
    depthwise,
    elementwise,
    gemm,
    indexing,
    layout,
    logic,
    matmul,
    ordering,
    pooling,
    quantized,
    quantized_rows,
    recurrent,
    reduction,
    regions,
    resize,
    sequences,
    splitting,
)
from gpuacc.backends.opencl.families.gemm.bands import may_pair, paired_spec
from gpuacc.backends.opencl.families.grid import map_spec

__all__ = [
    "depthwise",
    "elementwise",
    "gemm",
    "indexing",
    "layout",
    "logic",
    "map_spec",
    "matmul",
    "may_pair",
    "ordering",
    "paired_spec",
    "pooling",
    "quantized",
    "quantized_rows",
    "recurrent",
    "reduction",
    "regions",
    "resize",
    "sequences",
    "splitting",
]
