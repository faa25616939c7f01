"""What the fused kernels that hold a GEMM have in common."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

from gpuacc.backends.opencl.compiler import costs
from gpuacc.backends.opencl.compiler.families.fused.offers import Kernels
from gpuacc.backends.opencl.compiler.families.gemm.gpu import GpuTiles, MatrixTiles, WaveTiles
from gpuacc.backends.opencl.compiler.families.gemm.gpu_ranking import gemm_cycles, is_roomy
from gpuacc.backends.opencl.compiler.families.gemm.problem import Gemm
from gpuacc.backends.opencl.compiler.families.gemm.tiled import TiledGemm
from gpuacc.backends.opencl.compiler.families.gemm.words import Words
from gpuacc.backends.opencl.compiler.fusion import Group
from gpuacc.backends.opencl.compiler.target import Estimator, Target, paths
from gpuacc.devices import DeviceProfile
from gpuacc.graph import Layer, Node, Tensor
from gpuacc.graph.evaluate import folded
from gpuacc.graph.sizes import at_most, map_sizes, typical
from gpuacc.layers import Pad, Reshape, StridedSlice, Transpose

_MOST_RANKED = 8
_MOST_PADDING = 8
"""Wider panels make the packed weights up to this many times as large."""
_MOST_REPEATS = 16
"""A fused kernel's work-item loops up to this many times as long as the GEMM's own."""


@dataclass(frozen=True)
class FusedTiles(GpuTiles):
    """A GEMM's tiles, in a kernel that does more than the GEMM."""

    path: str = ""
    """The name of the fusion, as a fast path."""
    depthwise_halves: bool = False
    """Whether the kernel's depthwise convolution multiplies in float16."""

    @property
    def fast_paths(self) -> frozenset[str]:
        return super().fast_paths | paths(
            **{self.path: True}, half_arithmetic=self.depthwise_halves
        )


T = TypeVar("T", bound=FusedTiles)


@dataclass(frozen=True)
class FusableGemm:
    """A group's tiled GEMM of constant weights, which a fused kernel may pack in its own way."""

    node: Node
    layer: TiledGemm
    schedule: GpuTiles

    @staticmethod
    def of(group: Group, kernels: Kernels) -> FusableGemm | None:
        match group.anchors:
            case [Node(layer=TiledGemm(schedule=GpuTiles() as s) as layer) as node]:
                p = layer.gemm
                is_plain = p.groups == 1 and p.sum_bytes == 4 and not isinstance(s, MatrixTiles)
                # Weights that other layers or other variants share would be held twice.
                weights = node.inputs[1]
                is_tied = kernels.uses[weights] > 1
                is_own = weights.is_constant and not (is_tied or p.packed_as(kernels.target))
                fits = _MOST_PADDING * weights.info.nbytes <= kernels.target.profile.max_allocation
                is_short = at_most(_MOST_REPEATS * p.k, kernels.target.most_steps)
                return (
                    FusableGemm(node, layer, s) if all((is_plain, is_own, fits, is_short)) else None
                )
        return None

    @property
    def problem(self) -> Gemm:
        """The GEMM at typical sizes."""
        return map_sizes(self.layer.gemm, typical)

    def cycles(self, profile: DeviceProfile) -> float:
        """Returns the time of the GEMM's own kernel."""
        return gemm_cycles(self.problem, profile, self.schedule)

    @property
    def arithmetic(self) -> dict[str, Any]:
        """The fields that a fused kernel's schedule takes over from the GEMM's."""
        return {name: getattr(self.schedule, name) for name in ("dot", "halves", "in_image")}

    @property
    def matrix(self) -> Tensor:
        """The weights as [word, column]."""
        packed = self.node.inputs[1]
        if isinstance(self.schedule, WaveTiles):
            _, _, blocks, _, length = packed.shape
            words = StridedSlice.along(
                0, 2, 0, self.layer.gemm.k // (4 if self.schedule.dot else 1)
            )
            rows = Transpose((0, 2, 4, 1, 3)), Reshape((blocks * length, -1))
            packed = _folded(packed, *rows, words)
        elif not self.schedule.in_image:
            packed = _folded(packed, Transpose((0, 2, 1, 3)), Reshape((packed.shape[2], -1)))
        return _folded(packed, StridedSlice.along(1, 2, 0, self.layer.gemm.n))

    def packed(self, s: FusedTiles) -> Tensor:
        """Returns the weights packed for `s`, as `packed_weights` has them for a plain GEMM."""
        is_alike = (s.panel, s.in_image) == (self.schedule.panel, self.schedule.in_image)
        if is_alike and not isinstance(self.schedule, WaveTiles):
            return self.node.inputs[1]
        padded = _folded(self.matrix, Pad(((0, 0), (0, -self.layer.gemm.n % s.panel))))
        panels = Reshape((1, padded.shape[0], -1, s.panel)), Transpose((0, 2, 1, 3))
        return padded if s.in_image else _folded(padded, *panels)

    def names(self, s: FusedTiles, target: Target) -> dict[str, Any]:
        """Returns what a template needs for the GEMM."""
        x, gpu = self.node.inputs[0], target.architecture
        operands = x, self.packed(s)
        words = partial(Words, p=self.layer.gemm, sign_shift=self.layer.sign_shift, gpu=gpu)
        return self.layer.names(x.info) | {
            "Words": partial(words, operands=operands),
            "operands": operands,
            "steps_pointers": gpu.steps_pointers,
        }


def _folded(constant: Tensor, *layers: Layer) -> Tensor:
    for layer in layers:
        (constant,) = folded(layer, [constant])
    return constant


def ranked(
    schedules: Iterable[T], estimator: Estimator, profile: DeviceProfile
) -> list[tuple[T, float]]:
    """Returns the schedules that are worth trying, with their cycles. None of them spills."""
    fitting = (s for s in schedules if profile.fits(s.work_group, s.local_bytes))
    roomy = (s for s in fitting if is_roomy(profile, s))
    timed = [(s, costs.corrected(profile, estimator(profile, s))) for s in roomy]
    timed.sort(key=lambda pair: pair[1])
    # The model is rough, so the tuner gets the best of each tile and work-group.
    unlike: dict[object, tuple[T, float]] = {}
    for s, time in timed:
        unlike.setdefault((s.rows, s.vectors, s.work_group), (s, time))
    # The last needs no more fast paths than it must.
    plain = min(timed, key=lambda pair: bool(pair[0].local_bytes), default=None)
    fallbacks = [(replace(plain[0], in_image=False), plain[1])] if plain else []
    return [*unlike.values()][:_MOST_RANKED] + fallbacks
