"""The routine of a tiled product, and the packing of its weights."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from gpuacc.backends.opencl.codegen import c
from gpuacc.backends.opencl.codegen.writer import Recipe
from gpuacc.backends.opencl.families.products import codes
from gpuacc.backends.opencl.families.products.cells import Cells
from gpuacc.backends.opencl.families.products.cpu import CpuTiles, cpu_schedules
from gpuacc.backends.opencl.families.products.gpu import CHUNK, GpuTiles, gpu_schedules
from gpuacc.backends.opencl.families.products.problem import Operands, Product
from gpuacc.backends.opencl.families.weighted import plain_weights, sum_dtype, zero_point
from gpuacc.backends.opencl.lowering import Primitive, Routine
from gpuacc.backends.opencl.target import Target, ceil_div
from gpuacc.errors import UnsupportedError
from gpuacc.graph import Array, Tensor, TensorInfo
from gpuacc.layers import ElementwiseBinary, Pad, Reshape, Transpose
from gpuacc.layers.spatial import Window
from gpuacc.passes.rewrite import Rewriter

POINTWISE = Window((1, 1))


@dataclass(frozen=True)
class TiledProduct(Routine):
    """Inputs: NHWC images, and weights as `_packed` leaves them."""

    window: Window
    product: Product
    schedule: CpuTiles | GpuTiles
    recoding: codes.Recoding | None

    def infer(self, inputs: Sequence[TensorInfo]) -> TensorInfo:
        p = self.product
        return TensorInfo((p.rows, p.groups * p.columns), sum_dtype(inputs[0]))

    @property
    def label(self) -> str:
        return "product" if self.window == POINTWISE else "conv{}x{}".format(*self.window.size)

    def names(self, x: TensorInfo) -> dict[str, Any]:
        """For the templates."""
        return {
            "p": self.product,
            "window": self.window,
            "is_pointwise": self.window == POINTWISE,
            "gathers": isinstance(self.schedule, CpuTiles) and self.schedule.gathers,
            "sum_dtype": sum_dtype(x),
            "zero": zero_point(x),
            "recoding": self.recoding,
            "Cells": partial(Cells, p=self.product, recoding=self.recoding),
            "CHUNK": CHUNK,
        }

    def recipe(self, inputs: Sequence[TensorInfo], target: Target) -> Recipe:
        x, s = inputs[0], self.schedule
        label = f"{self.label}_{c.stored(x.dtype)}_{s.rows}x{s.vectors * s.width}"
        return Recipe(f"convolution/{s.template}", label, s, s.items(self.product), self.names(x))


def tiled(
    graph: Rewriter, x: Tensor, weights: Tensor, window: Window, groups: int, target: Target
) -> Tensor:
    """The sums of a convolution, as [pixel, filter]."""
    if not x.info.size:
        raise UnsupportedError("the input is empty, but the output is not")
    p = Product(
        rows=x.shape[0] * math.prod(window.output_size(x.shape[1:3])),
        columns=weights.shape[0] // groups,
        depth=weights.shape[-1],
        taps=math.prod(window.size),
        groups=groups,
        sum_bytes=sum_dtype(x.info).itemsize,
        operands=_operands(graph, x, weights, target),
    )
    target.require_steps(p.length)
    candidates: Sequence[CpuTiles | GpuTiles] = (
        cpu_schedules(p, target) if target.for_cpu else gpu_schedules(p, target)
    )
    schedule = target.choose(p, candidates)
    if p.operands != "bytes" or schedule.together == 1:
        packed = _packed(graph, plain_weights(graph, weights, target), p, schedule)
        return graph.add(TiledProduct(window, p, schedule, None), x, packed)
    # Arm's instruction takes operands of one sign.
    recoding = codes.Recoding.of(x.info, weights.info, signed_input=schedule.dot == "arm")
    signed = graph.add(codes.SignedBytes(), weights)
    routine = TiledProduct(window, p, schedule, recoding)
    sums = graph.add(routine, x, _packed(graph, signed, p, schedule))
    if not recoding.input_zero:
        return sums
    return graph.add(
        ElementwiseBinary("add"), sums, graph.add(codes.ConstantTerm(recoding), signed)
    )


def _operands(graph: Rewriter, x: Tensor, weights: Tensor, target: Target) -> Operands:
    if weights.data is None:
        return "plain"
    if x.info.quantization:
        return "bytes" if codes.are_bytes(x, weights) else "plain"
    if x.info.dtype != np.float32:
        return "plain"
    return "halves" if graph.origins in target.wholly_halved else "floats"


def _packed(graph: Rewriter, weights: Tensor, p: Product, s: CpuTiles | GpuTiles) -> Tensor:
    """As [group, panel, cell, column in panel], or for an image as [cell, all columns]."""
    panels = ceil_div(p.columns, s.panel)
    packed = graph.add(Reshape((p.groups, p.columns, p.length)), weights)
    spare = ((0, 0), (0, panels * s.panel - p.columns), (0, -p.length % s.together))
    if np.any(spare):
        packed = graph.add(Pad(spare), packed)
    if s.together > 1:
        packed = graph.add(Words(s.together), packed)
    if s.in_image:
        return graph.add(Transpose((1, 0)), graph.add(Reshape((-1, packed.shape[2])), packed))
    packed = graph.add(Reshape((p.groups, panels, s.panel, -1)), packed)
    return graph.add(Transpose((0, 1, 3, 2)), packed)


@dataclass(frozen=True)
class Words(Primitive):
    """Joins each `count` neighbours of a constant into one unsigned integer."""

    folds = True

    count: int

    def infer(self, inputs: Sequence[TensorInfo]) -> TensorInfo:
        (x,) = inputs
        shape = (*x.shape[:-1], x.shape[-1] // self.count)
        return TensorInfo(shape, f"u{self.count * x.dtype.itemsize}")

    def compute(self, arrays: Sequence[Array], inputs: Sequence[TensorInfo]) -> Array:
        return np.ascontiguousarray(arrays[0]).view(self.infer(inputs).dtype)
