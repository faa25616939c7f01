"""Winograd's F(4x4, 3x3) on 8-bit values, exactly, for a CPU that multiplies pairs of 16 bits.

At the points 0, +-1 and +-2, transformed patches and filters are integers that fit 16 bits. The
divisions are left to the end, so the results are 24 * 24 times the sums, and wrap at 32 bits. Of
that factor, 9 has an inverse and 64 costs six bits: a sum that fits 26 bits comes back whole.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gpuacc.backends.opencl.compiler.codegen import KernelSpec
from gpuacc.backends.opencl.compiler.families.gemm import int8, winograd
from gpuacc.backends.opencl.compiler.families.gemm.instructions import BYTE_DOTS, offered
from gpuacc.backends.opencl.compiler.families.gemm.panels import PackWords
from gpuacc.backends.opencl.compiler.lowering import AnchorOp
from gpuacc.backends.opencl.compiler.target import Target
from gpuacc.graph import Shape, Tensor, TensorInfo
from gpuacc.layers.spatial import Window
from gpuacc.passes.rewrite import Rewriter
from gpuacc.quant.affine import centred

_FACTOR, _SHIFT = 24, 6
_LARGEST_SUM = 2 ** (31 - _SHIFT) - 1


def _whole_transforms() -> winograd.Transforms:
    plain = winograd.Transforms.at(0, 1, -1, 2, -2)
    divisions = plain.filters[:, 0] + np.eye(winograd.PATCH)[-1]
    scaled = plain.patches, plain.filters / divisions[:, None], plain.results * divisions * _FACTOR
    return winograd.Transforms(*(np.rint(matrix).astype(np.int16) for matrix in scaled))


_TRANSFORMS = _whole_transforms()


def pays(x: Tensor, weights: Tensor, window: Window, groups: int, target: Target) -> bool:
    """With AVX2 alone, 8-bit products are no faster than float32's, which have Winograd."""
    return (
        target.for_cpu
        and target.vector_width == 8
        and offered(BYTE_DOTS, target) == ["pmaddwd"]
        and int8.are_bytes(x, weights)
        and winograd.suits(x, weights, window, groups, target)
        and weights.shape[-1] % 2 == 0
        and _largest_sum(x.info, weights) <= _LARGEST_SUM
        and target.allows("pmaddwd")
    )


def _largest_sum(x: TensorInfo, weights: Tensor) -> int:
    limits, zero = np.iinfo(x.dtype), x.qparams.zero_point
    rows = centred(np.asarray(weights.data), weights.info).reshape(weights.shape[0], -1)
    signs = np.stack([rows.clip(min=0).sum(1), -rows.clip(max=0).sum(1)])
    return int(((limits.max - zero) * signs + (zero - limits.min) * signs[::-1]).max())


def sums(graph: Rewriter, x: Tensor, weights: Tensor, window: Window, target: Target) -> Tensor:
    patches = graph.add(winograd.PatchTransform(window, _TRANSFORMS), x)
    pairs = graph.add(PackWords(2), graph.add(int8.SignedBytes(), weights))
    packed = winograd.packed_filters(graph, pairs, winograd.Chunks.vectors * target.vector_width)
    zero = int8.SignShift.of(x.info, weights.info, False).weights_zero
    products = graph.add(winograd.CpuGemm(weights.shape[0], _TRANSFORMS, zero), patches, packed)
    return graph.add(ExactResults(window, x.shape), products)


@dataclass(frozen=True)
class ExactResults(AnchorOp):
    """Transforms products [tile, 36 x filter] back to the sums of the convolution of `images`."""

    window: Window
    images: Shape

    def infer(self, inputs: Sequence[TensorInfo]) -> TensorInfo:
        filters = inputs[0].shape[1] // winograd.PATCH**2
        size = self.window.output_size(self.images[1:3])
        return TensorInfo((self.images[0], *size, filters), np.int32)

    def kernel_spec(self, inputs: Sequence[TensorInfo], target: Target) -> KernelSpec:
        shape = self.infer(inputs).shape
        names = {
            "matrix": _TRANSFORMS.results,
            "shape": shape,
            "inverse": pow(_FACTOR**2 >> _SHIFT, -1, 2**32),
            "shift": _SHIFT,
        }
        return winograd.tile_kernel("sums", self.images, self.window, shape[3], target, **names)
