"""Two anchor ops that one kernel serves, when the second alone reads the first."""

from __future__ import annotations

from dataclasses import replace

from gpuacc.backends.opencl.compiler.codegen import KernelSpec
from gpuacc.backends.opencl.compiler.families.blocks import BlockGemm
from gpuacc.backends.opencl.compiler.families.gemm import bands
from gpuacc.backends.opencl.compiler.families.gemm.tiled import TiledGemm
from gpuacc.backends.opencl.compiler.families.reduction import RowStandardization
from gpuacc.backends.opencl.compiler.target import Target
from gpuacc.graph import Node
from gpuacc.graph.sizes import same_shape


def may_pair(feeder: Node, core: Node) -> bool:
    if not isinstance(feeder.layer, RowStandardization):
        return bands.may_pair(feeder, core)
    is_gemv = isinstance(core.layer, BlockGemm | TiledGemm) and core.layer.inlines(0, False)
    row = feeder.output.info
    return is_gemv and same_shape(row.shape, (1, core.infos[0].size)) and row.dtype.itemsize == 4


def paired_spec(feeder: Node, core: Node, target: Target) -> KernelSpec:
    if not isinstance(core.layer, BlockGemm | TiledGemm):
        return bands.paired_spec(feeder, core, target)
    spec = core.layer.kernel_spec(core.infos, target)
    return replace(spec, label=f"norm_{spec.label}", names={**spec.names, "norm": feeder.layer})
