"""Anchor ops with a box for each image: pooling over regions of interest, and keypoints."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from gpuacc.backends.opencl.compiler.codegen import KernelSpec, c
from gpuacc.backends.opencl.compiler.families.elementwise import combine
from gpuacc.backends.opencl.compiler.families.grid import grid_spec
from gpuacc.backends.opencl.compiler.lowering import AnchorOp, lower
from gpuacc.backends.opencl.compiler.target import Target, ceil_div
from gpuacc.graph import Tensor, TensorInfo
from gpuacc.layers import Reshape, Slice
from gpuacc.layers.keypoints import LONGEST_STEP, HeatmapMaxKeypoint
from gpuacc.layers.regions import FARTHEST, RegionPooling, RoiAlign, most_adaptive_samples
from gpuacc.passes.rewrite import Replacement, Rewriter

_USUAL_LOADS = 16


@dataclass(frozen=True)
class Bins(AnchorOp):
    layer: RegionPooling

    def infer(self, inputs: Sequence[TensorInfo]) -> TensorInfo:
        return TensorInfo(self.layer.infer(inputs).shape, c.register_dtype(inputs[0].dtype))

    def kernel_spec(self, inputs: Sequence[TensorInfo], target: Target) -> KernelSpec:
        layer, y = self.layer, self.infer(inputs)
        align = layer if isinstance(layer, RoiAlign) else None
        size = math.prod(y.shape[:3]), y.shape[3]
        # Loops are counted for a box that covers the image, since none takes much longer.
        pixels = map(ceil_div, inputs[0].shape[1:3], layer.size)
        asked = align.samples if align else (0, 0)
        target.require_steps(math.prod(n or most for n, most in zip(asked, pixels, strict=True)))
        operation = "add" if align and align.method == "average" else "max"
        names = {
            "y": y,
            "align": align,
            "scale": np.array(layer.scale, np.float32),
            "farthest": c.literal(FARTHEST, np.float32),
            "most_samples": [most_adaptive_samples(n) for n in inputs[0].shape[1:3]],
            "reduce": partial(combine, operation, y.dtype),
        }
        label = f"roi_{'align' if align else 'pool'}_{c.stored(inputs[0].dtype)}"
        return grid_spec("regions/bins", label, size, target, names, effort=_USUAL_LOADS)


@lower.register
def _(
    layer: RegionPooling, graph: Rewriter, inputs: Sequence[Tensor], target: Target
) -> Replacement:
    x, boxes, indices = inputs
    if boxes.info.dtype == np.float64:
        boxes = graph.cast(boxes, np.float32)
    return graph.cast(graph.add(Bins(layer), x, boxes, indices), x.info.dtype)


@dataclass(frozen=True)
class Keypoints(AnchorOp):
    """Gives [boxes, keypoints, 3]: a score, x and y."""

    tolerance: float

    def infer(self, inputs: Sequence[TensorInfo]) -> TensorInfo:
        count, _, _, keypoints = inputs[0].shape
        return TensorInfo((count, keypoints, 3))

    def kernel_spec(self, inputs: Sequence[TensorInfo], target: Target) -> KernelSpec:
        count, side, _, keypoints = inputs[0].shape
        names = {"tolerance": np.float32(self.tolerance), "longest": c.literal(LONGEST_STEP, "f")}
        size = count * keypoints, 1
        return grid_spec("regions/keypoints", "keypoints", size, target, names, effort=side * side)


@lower.register
def _(
    layer: HeatmapMaxKeypoint, graph: Rewriter, inputs: Sequence[Tensor], target: Target
) -> Replacement:
    found = graph.add(Keypoints(layer.tolerance), *inputs)
    scores, places = (graph.add(Slice((0, 0, at), (-1, -1, at + 1)), found) for at in (0, 1))
    return graph.add(Reshape(found.shape[:2]), scores), places
