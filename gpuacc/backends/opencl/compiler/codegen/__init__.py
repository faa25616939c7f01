"""Writes OpenCL C for a group of fused layers. These are the names that families use."""

from gpuacc.backends.opencl.compiler.codegen.block import Site, emit
from gpuacc.backends.opencl.compiler.codegen.index import Index, lanes, ravel, strided, unravel
from gpuacc.backends.opencl.compiler.codegen.writer import KernelSpec

__all__ = ["Index", "KernelSpec", "Site", "emit", "lanes", "ravel", "strided", "unravel"]
