"""GEMMs whose weights stay packed in any `WeightFormat`, and are unpacked in registers."""

from gpuacc.backends.opencl.compiler.families.blocks.lowering import BlockGemm

__all__ = ["BlockGemm"]
