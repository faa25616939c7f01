"""The anchor op of a tiled GEMM, and the packing of its weights."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Protocol

import numpy as np

from gpuacc.backends.opencl.compiler.codegen import c
from gpuacc.backends.opencl.compiler.codegen.block import Site, emit
from gpuacc.backends.opencl.compiler.codegen.writer import KernelSpec
from gpuacc.backends.opencl.compiler.families.elementwise import combine
from gpuacc.backends.opencl.compiler.families.gemm import int8
from gpuacc.backends.opencl.compiler.families.gemm.cpu import (
    LONGEST_ON_STACK,
    CpuTiles,
    cpu_schedules,
    in_runs,
)
from gpuacc.backends.opencl.compiler.families.gemm.gpu import CHUNK, GpuTiles
from gpuacc.backends.opencl.compiler.families.gemm.gpu_ranking import (
    every_gpu_schedule,
    gpu_schedules,
)
from gpuacc.backends.opencl.compiler.families.gemm.problem import Gemm, Operands
from gpuacc.backends.opencl.compiler.families.gemm.words import Words
from gpuacc.backends.opencl.compiler.families.weighted import (
    are_halves,
    narrowed,
    plain_weights,
    sum_dtype,
    zero_point,
)
from gpuacc.backends.opencl.compiler.lowering import AnchorOp, Primitive
from gpuacc.backends.opencl.compiler.target import Target, ceil_div
from gpuacc.devices.vendors import quirks_of
from gpuacc.errors import UnsupportedError
from gpuacc.graph import Array, Quantization, Tensor, TensorInfo
from gpuacc.graph.sizes import may_be_nonzero, same, typical, varies
from gpuacc.layers import Cast, ElementwiseBinary, Pad, Reshape, Transpose
from gpuacc.layers.spatial import Window
from gpuacc.passes.rewrite import Rewriter

POINTWISE = Window((1, 1))
_SHORTEST_RUN = 5


@dataclass(frozen=True)
class TiledGemm(AnchorOp):
    """Inputs: NHWC images, and weights as `packed_weights` leaves them."""

    window: Window
    gemm: Gemm
    schedule: CpuTiles | GpuTiles
    sign_shift: int8.SignShift | None

    def infer(self, inputs: Sequence[TensorInfo]) -> TensorInfo:
        p = self.gemm
        return TensorInfo((p.m, p.groups * p.n), sum_dtype(inputs[0]))

    def inlines(self, position: int, is_view: bool) -> bool:
        p, s = self.gemm, self.schedule
        is_gemv = self.window == POINTWISE and same(p.m, 1) and p.groups == 1 and not varies(p.k)
        is_plain = isinstance(s, CpuTiles) and p.operands == "floats"
        return not position and is_gemv and is_plain and p.k <= LONGEST_ON_STACK

    @property
    def label(self) -> str:
        return "gemm" if self.window == POINTWISE else "conv{}x{}".format(*self.window.size)

    def names(self, x: TensorInfo) -> dict[str, Any]:
        """For the templates."""
        return {
            "p": self.gemm,
            "window": self.window,
            "is_pointwise": self.window == POINTWISE,
            "gathers": isinstance(self.schedule, CpuTiles) and self.schedule.gathers,
            "in_runs": _is_in_runs(self.schedule),
            "sum_dtype": sum_dtype(x),
            "zero": zero_point(x),
            "sign_shift": self.sign_shift,
        }

    def kernel_spec(self, inputs: Sequence[TensorInfo], target: Target) -> KernelSpec:
        x, s = inputs[0], self.schedule
        label = f"{self.label}_{c.stored(x.dtype)}_{s.rows}x{s.vectors * s.width}"
        names = self.names(x) | {
            "Words": partial(
                Words, p=self.gemm, sign_shift=self.sign_shift, gpu=target.architecture
            ),
            "CHUNK": CHUNK,
            "norm": None,
            "combine": combine,
            "steps_pointers": target.architecture.steps_pointers,
        }
        p = self.gemm
        if _is_in_runs(s):
            p = in_runs(p, self.window.output_size(x.shape[1:3])[1], s.rows)
        return KernelSpec(f"convolution/{s.template}", label, s, s.items(p), names)


def _is_in_runs(schedule: Packing) -> bool:
    return isinstance(schedule, CpuTiles) and schedule.in_runs


def _run_breadth(x: Tensor, weights: Tensor, window: Window, p: Gemm) -> int | None:
    """The length of the output's rows, if neighbouring windows overlap in whole pixels."""
    if varies(p.k) or p.groups > 1 or window.dilation[1] > 1 or window.stride[1] >= window.size[1]:
        return None
    # The weights' zero point needs each window's total.
    if p.operands == "bytes" and int8.SignShift.of(x.info, weights.info, False).weights_zero:
        return None
    breadth = window.output_size(x.shape[1:3])[1]
    return breadth if typical(breadth) >= _SHORTEST_RUN else None


def tiled(
    graph: Rewriter, x: Tensor, weights: Tensor, window: Window, groups: int, target: Target
) -> Tensor:
    """The sums of a convolution, as [pixel, filter]."""
    if not x.info.size:
        raise UnsupportedError("the input is empty, but the output is not")
    p = Gemm(
        m=x.shape[0] * math.prod(window.output_size(x.shape[1:3])),
        n=weights.shape[0] // groups,
        k_per_tap=weights.shape[-1],
        taps=math.prod(window.size),
        groups=groups,
        sum_bytes=sum_dtype(x.info).itemsize,
        operands=_operands(graph, x, weights, target),
    )
    target.require_steps(p.k)
    schedule: CpuTiles | GpuTiles
    if target.for_cpu:
        is_narrow = x.info.dtype.itemsize < 4 or bool(
            target.halves and target.halves.holds(graph.network, x)
        )
        schedules = cpu_schedules(p, target, _run_breadth(x, weights, window, p), is_narrow)
        schedule = target.choose(p.problem(), schedules)
    else:
        others = partial(every_gpu_schedule, p, target)
        schedule = target.choose(p.problem(), gpu_schedules(p, target), others)
    if p.operands != "bytes" or schedule.together == 1:
        plain = plain_weights(graph, weights, target)
        if window == POINTWISE and p.waits_for_weights(target) and not schedule.in_image:
            plain = narrowed(graph, plain)
        elif target.for_cpu and weights.info.dtype == np.float16 and p.reuses_weights(target):
            plain = graph.cast(plain, np.float32)  # Widening them takes the multipliers' ports.
        packed = packed_weights(graph, plain, p, schedule)
        return graph.add(TiledGemm(window, p, schedule, None), x, packed)
    if not target.for_cpu and p.k_per_tap % schedule.together:
        x, weights = _filling_words(graph, x, groups), _filling_words(graph, weights, 1)
        p = replace(p, k_per_tap=weights.shape[-1])
    is_signed = int8.takes_signed_input(schedule.dot, target.profile)
    sign_shift = int8.SignShift.of(x.info, weights.info, is_signed)
    signed = graph.add(int8.SignedBytes(), weights)
    anchor = TiledGemm(window, p, schedule, sign_shift)
    if _is_in_runs(schedule):  # Each row of the window starts a word.
        lines = graph.reshaped(signed, (p.n, window.size[0], -1))
        lines = graph.padded(lines, [(0, 0), (0, 0), (0, -lines.shape[2] % schedule.together)])
        packed = in_panels(
            graph, graph.reshaped(lines, (1, p.n, -1)), schedule.panel, schedule.together
        )
    else:
        packed = packed_weights(graph, signed, p, schedule)
    sums = graph.add(anchor, x, packed)
    if not sign_shift.input_zero:
        return sums
    return graph.add(
        ElementwiseBinary("add"), sums, graph.add(int8.ConstantTerm(sign_shift), signed)
    )


def _filling_words(graph: Rewriter, x: Tensor, groups: int) -> Tensor:
    """Pads each group's channels to a multiple of four, with the value that stands for 0."""
    channels = x.shape[-1] // groups
    qparams = Quantization(1, x.info.qparams.zero_points[0])
    rows = graph.add(Reshape((-1, channels)), graph.add(Cast(x.info.dtype, qparams), x))
    padded = graph.add(Pad(((0, 0), (0, -channels % 4))), rows)
    return graph.add(Reshape((*x.shape[:-1], groups * padded.shape[1])), padded)


def _operands(graph: Rewriter, x: Tensor, weights: Tensor, target: Target) -> Operands:
    if x.info.quantization:
        may_pack = weights.data is not None or target.for_cpu
        return "bytes" if may_pack and int8.are_bytes(x, weights) else "plain"
    if weights.data is None or x.info.dtype != np.float32:
        return "plain"
    may_multiply = target.profile.float16 or quirks_of(target.profile).inline_ptx
    if target.for_cpu or not (target.halves and may_multiply):
        return "floats"
    plain = plain_weights(graph, weights, target)
    return "halves" if are_halves(graph, x, plain, target) else "floats"


class Packing(Protocol):
    """What a schedule says about the layout of its weights."""

    @property
    def panel(self) -> int: ...
    @property
    def together(self) -> int: ...
    @property
    def in_image(self) -> bool: ...


def packed_weights(graph: Rewriter, weights: Tensor, p: Gemm, s: Packing) -> Tensor:
    """As [group, panel, word, column in panel], or for an image as [word, all columns]."""
    matrices = graph.add(Reshape((p.groups, p.n, p.k)), weights)
    if not s.in_image:
        return in_panels(graph, matrices, s.panel, s.together)
    words = _in_words(graph, matrices, s.panel, s.together)
    return graph.add(Transpose((1, 0)), graph.add(Reshape((-1, words.shape[2])), words))


def in_panels(graph: Rewriter, matrices: Tensor, panel: int, together: int = 1) -> Tensor:
    """From [group, column, term] to [group, panel, word, column in panel]."""
    words = _in_words(graph, matrices, panel, together)
    groups, columns, count = words.shape
    return graph.moved(graph.add(Reshape((groups, columns // panel, panel, count)), words), 2, 3)


def _in_words(graph: Rewriter, matrices: Tensor, panel: int, together: int) -> Tensor:
    _, n, k = matrices.shape
    spare = ((0, 0), (0, ceil_div(n, panel) * panel - n), (0, -k % together))
    has_spare = any(may_be_nonzero(after) for _, after in spare)
    padded = graph.add(Pad(spare), matrices) if has_spare else matrices
    return graph.add(PackWords(together), padded) if together > 1 else padded


@dataclass(frozen=True)
class PackWords(Primitive):
    """Joins each `count` neighbours into one unsigned integer."""

    folds = True

    count: int

    def infer(self, inputs: Sequence[TensorInfo]) -> TensorInfo:
        (x,) = inputs
        shape = (*x.shape[:-1], x.shape[-1] // self.count)
        return TensorInfo(shape, f"u{self.count * x.dtype.itemsize}")

    def compute(self, arrays: Sequence[Array], inputs: Sequence[TensorInfo]) -> Array:
        return np.ascontiguousarray(arrays[0]).view(self.infer(inputs).dtype)


@emit.register
def _(layer: PackWords, site: Site) -> str:
    bits = 8 * site.node.inputs[0].info.dtype.itemsize
    parts = (site.read(0, site.index * layer.count + n) for n in range(layer.count))
    word, mask = c.register(site.node.output.info.dtype, site.width), 2**bits - 1
    return " | ".join(f"as_{word}({part} & {mask}) << {n * bits}" for n, part in enumerate(parts))
