"""The anchor op of a tiled GEMM, and the packing of its weights."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from gpuacc.backends.opencl.compiler.codegen import KernelSpec, c
from gpuacc.backends.opencl.compiler.families.gemm import int8
from gpuacc.backends.opencl.compiler.families.gemm.cpu import (
    LONGEST_ON_STACK,
    CpuTiles,
    cpu_schedules,
    in_runs,
)
from gpuacc.backends.opencl.compiler.families.gemm.gpu import GpuTiles, WaveTiles
from gpuacc.backends.opencl.compiler.families.gemm.gpu_ranking import (
    estimator_of,
    every_gpu_schedule,
    gpu_schedules,
)
from gpuacc.backends.opencl.compiler.families.gemm.instructions import BYTE_DOTS
from gpuacc.backends.opencl.compiler.families.gemm.matrix_units import BLOCK, has_matrix_units
from gpuacc.backends.opencl.compiler.families.gemm.panels import in_blocks, in_panels, in_words
from gpuacc.backends.opencl.compiler.families.gemm.problem import Gemm, Operands
from gpuacc.backends.opencl.compiler.families.gemm.words import Words
from gpuacc.backends.opencl.compiler.families.texels import ImageShape, image_shape
from gpuacc.backends.opencl.compiler.families.weighted import (
    are_halves,
    centring,
    halves_weights,
    narrowed,
    plain_weights,
    sum_dtype,
)
from gpuacc.backends.opencl.compiler.lowering import AnchorOp
from gpuacc.backends.opencl.compiler.target import Target
from gpuacc.errors import UnsupportedError
from gpuacc.graph import Quantization, Tensor, TensorInfo
from gpuacc.graph.sizes import divides, same, typical, varies
from gpuacc.layers import Cast, Pad, Reshape, Transpose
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
        """Returns what every template of a tiled GEMM is given."""
        return {
            "p": self.gemm,
            "window": self.window,
            "is_pointwise": self.window == POINTWISE,
            "gathers": self.schedule.gathers,
            "in_runs": self.schedule.in_runs,
            "sum_dtype": sum_dtype(x),
            "is_padded": any(map(any, self.window.padding)),
            "zero": centring(x),
            "sign_shift": self.sign_shift,
        }

    def kernel_spec(self, inputs: Sequence[TensorInfo], target: Target) -> KernelSpec:
        x, s = inputs[0], self.schedule
        label = f"{self.label}_{c.stored(x.dtype)}_{s.rows}x{s.vectors * s.width}"
        p, gpu = self.gemm, target.architecture
        names = self.names(x) | {
            "norm": None,
            "summary": None,
            "steps_pointers": gpu.steps_pointers,
        }
        image = _input_image(x, p, target)
        names["Words"] = partial(Words, p=p, sign_shift=self.sign_shift, gpu=gpu, image=image)
        if s.in_runs:
            p = in_runs(p, self.window.output_size(x.shape[1:3])[1], s.rows)
        return KernelSpec(f"convolution/{s.template}", label, s, s.items(p), names)


def _input_image(x: TensorInfo, p: Gemm, target: Target) -> ImageShape | None:
    """Returns the image through which a GPU could read the input, four words to a texel."""
    elements = 16 if p.operands == "bytes" else 4
    is_whole = p.operands != "plain" and divides(elements, p.k_per_tap)
    return image_shape(x, elements, x.shape[-1], target) if is_whole else None


def _run_breadth(x: Tensor, weights: Tensor, window: Window, p: Gemm) -> int | None:
    """Returns the length of the output's rows, if neighbouring windows overlap in whole pixels."""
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
    """Returns the sums of a convolution, as [pixel, filter]."""
    if x.info.is_empty:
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
    if image := _input_image(x.info, p, target):
        p = replace(p, view=image.dimensions)
    target.require_steps(p.k)
    schedule: CpuTiles | GpuTiles
    if target.for_cpu:
        is_float16 = bool(target.halves and target.halves.holds(graph.network, x))
        is_narrow = is_float16 or x.info.dtype.itemsize < 4
        schedules = cpu_schedules(p, target, _run_breadth(x, weights, window, p), is_narrow)
        schedule = target.choose(p.problem(), schedules)
    else:
        others = partial(every_gpu_schedule, p, target)
        schedule = target.choose(p.problem(), gpu_schedules(p, target), others, estimator_of(p))
    if p.operands != "bytes" or schedule.together == 1:
        plain = plain_weights(graph, weights, target)
        is_rounded = halves_weights(weights, graph.origins, target)
        is_table = weights.info.rank == 2 and weights.info.is_float and not is_rounded
        if weights.info.is_bfloat16 and schedule.in_image:  # No image holds that type.
            plain = graph.cast(plain, np.float32)
        elif window == POINTWISE and p.waits_for_weights(target) and not schedule.in_image:
            plain = narrowed(graph, plain)
        elif target.for_cpu and weights.info.dtype == np.float16 and p.reuses_weights(target):
            plain = graph.cast(plain, np.float32)  # Widening them takes the multipliers' ports.
        packed = packed_weights(graph, plain, p, schedule)
        if is_table and not schedule.in_image and schedule.together == 1:
            graph.network.note_repacked(weights, packed)
        return graph.add(TiledGemm(window, p, schedule, None), x, packed)
    if not target.for_cpu and p.k_per_tap % schedule.together:
        x, weights = _filling_words(graph, x, groups), _filling_words(graph, weights, 1)
        p = replace(p, k_per_tap=weights.shape[-1])
    if target.for_cpu:
        is_signed = BYTE_DOTS[schedule.dot].is_signed
    else:
        is_signed = int8.takes_signed_input(schedule.dot, target.profile)
    sign_shift = int8.SignShift.of(x.info, weights.info, is_signed)
    signed = graph.add(int8.SignedBytes(), weights)
    anchor = TiledGemm(window, p, schedule, sign_shift)
    if schedule.in_runs:  # Each row of the window starts a word.
        lines = graph.reshaped(signed, (p.n, window.size[0], -1))
        lines = graph.padded(lines, [(0, 0), (0, 0), (0, -lines.shape[2] % schedule.together)])
        matrix = graph.reshaped(lines, (1, p.n, -1))
        packed = in_panels(graph, matrix, schedule.panel, schedule.together)
    else:
        packed = packed_weights(graph, signed, p, schedule)
    sums = graph.add(anchor, x, packed)
    if not sign_shift.input_zero:
        return sums
    return graph.math("add", sums, graph.add(int8.ConstantTerm(sign_shift), signed))


def _filling_words(graph: Rewriter, x: Tensor, groups: int) -> Tensor:
    """Pads each group's channels to a multiple of four, with the value that stands for 0."""
    channels = x.shape[-1] // groups
    qparams = Quantization(1, x.info.qparams.zero_points[0])
    rows = graph.add(Reshape((-1, channels)), graph.add(Cast(x.info.dtype, qparams), x))
    padded = graph.add(Pad(((0, 0), (0, -channels % 4))), rows)
    return graph.add(Reshape((*x.shape[:-1], groups * padded.shape[1])), padded)


def _operands(graph: Rewriter, x: Tensor, weights: Tensor, target: Target) -> Operands:
    if x.info.quantization:
        may_pack = weights.is_constant or target.for_cpu
        return "bytes" if may_pack and int8.are_bytes(x, weights) else "plain"
    if not weights.is_constant or x.info.dtype != np.float32:
        return "plain"
    has_units = has_matrix_units(target.profile)
    if target.for_cpu or not (target.halves and (target.profile.float16 or has_units)):
        return "floats"
    is_halved = are_halves(graph, x, plain_weights(graph, weights, target), target)
    is_usable = is_halved and (has_units or target.allows("half_arithmetic"))
    return "halves" if is_usable else "floats"


def packed_weights(graph: Rewriter, weights: Tensor, p: Gemm, s: CpuTiles | GpuTiles) -> Tensor:
    """Packs weights as [group, panel, word, column in panel], or for an image [word, column].

    Intel's and AMD's matrix units have the words of a panel in blocks.
    """
    matrices = graph.add(Reshape((p.groups, p.n, p.k)), weights)
    if isinstance(s, WaveTiles):  # Float16 values keep their type, for a fused kernel to repack.
        panels = in_panels(graph, matrices, s.panel, 4 if s.dot else 1)
        return in_blocks(graph, panels, 4 * BLOCK // panels.info.dtype.itemsize)
    if not s.in_image:
        return in_panels(graph, matrices, s.panel, s.together)
    words = in_words(graph, matrices, s.panel, s.together)
    return graph.add(Transpose((1, 0)), graph.add(Reshape((-1, words.shape[2])), words))
