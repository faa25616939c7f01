"""3x3 convolution by Winograd's F(4x4, 3x3), which needs a quarter of the multiplications.

Patches of 6x6 pixels are transformed, multiplied as 36 matrix products, and transformed back.
Transformed filters are four times as large as plain ones, so every run makes them anew.

The 16 pixels of a tile share one rounding error, which follows the largest of them. The last
kernel keeps a pixel only where that is small against the pixel's own terms.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpuacc.backends.opencl.compiler import costs
from gpuacc.backends.opencl.compiler.choices import Fused, choose_fusion
from gpuacc.backends.opencl.compiler.codegen import KernelSpec, Site, emit, unravel
from gpuacc.backends.opencl.compiler.families.gemm.cpu import cpu_paths, tile_rows
from gpuacc.backends.opencl.compiler.families.gemm.gpu_ranking import best_cycles
from gpuacc.backends.opencl.compiler.families.gemm.problem import Gemm
from gpuacc.backends.opencl.compiler.families.gemm.tiled import POINTWISE, tiled
from gpuacc.backends.opencl.compiler.families.grid import grid_spec
from gpuacc.backends.opencl.compiler.families.weighted import as_published, sum_dtype
from gpuacc.backends.opencl.compiler.lowering import AnchorOp, Primitive
from gpuacc.backends.opencl.compiler.target import (
    MOST_STACK_BYTES,
    Target,
    Times,
    ceil_div,
    paths,
    round_up,
)
from gpuacc.graph import Array, Shape, Tensor, TensorInfo
from gpuacc.graph.sizes import typical, varies
from gpuacc.layers import StridedSlice
from gpuacc.layers.spatial import Window
from gpuacc.passes.rewrite import Rewriter

PATCH, TILE = 6, 4
_FEWEST_CHANNELS_ON_CPU, _FEWEST_CHANNELS_ON_GPU = 32, 64
_FEWEST_TILES = 4
"""With fewer tiles, transforming the filters costs a CPU more than is saved."""
_PATCH_SLOTS, _RESULT_SLOTS = 700, 900
"""What transforming one channel of a patch takes on a GPU, and one filter's products."""
_MORE_LAUNCHES = 4
_FEW_TILES, _MOST_TILES_IN_BLOCK = 12, 64
_LEAST_SHARE = 2**-9
"""A pixel's terms must reach this share of its tile's products. Halving the share doubles the
worst error, which is about 1e-4 of those terms, and saves ResNet-50 under 1% of its time."""
_FLOOR = 2**-22
"""Products may cancel, so terms must also reach this share of patch's peak times filter's norm."""


@dataclass(frozen=True, eq=False)
class Transforms:
    """The matrices that transform one axis of the patches, the filters and the results."""

    patches: Array
    filters: Array
    results: Array

    @staticmethod
    def at(*points: float) -> Transforms:
        """Interpolates at these points and infinity. The filters' matrix has the divisions."""

        def evaluation(terms: int) -> Array:
            return np.vstack([np.vander(points, terms, increasing=True), np.eye(terms)[-1]])

        products = [np.append(np.poly(np.delete(points, i))[::-1], 0) for i in range(len(points))]
        patches = np.vstack([*products, np.poly(points)[::-1]])
        divisors = np.diag(patches @ evaluation(PATCH).T)
        return Transforms(patches, evaluation(3) / divisors[:, None], evaluation(TILE).T)


_TRANSFORMS = Transforms.at(0, 0.625, -0.625, 1.5, -1.5)
"""These points round less than 0, +-1 and +-2 do."""


def tiles_of(x: Shape, window: Window) -> Shape:
    """Returns the count of images, and those of the tiles down and across each."""
    return (x[0], *(ceil_div(n, TILE) for n in window.output_size(x[1:3])))


def pays(
    graph: Rewriter, x: Tensor, weights: Tensor, window: Window, groups: int, target: Target
) -> bool:
    # A CPU computes on a file's float16 values in float32.
    is_float = x.info.dtype == np.float32 or (x.info.dtype == np.float16 and target.for_cpu)
    if not is_float or target.half_storage or not suits(x, weights, window, groups, target):
        return False
    if not np.isfinite(np.asarray(weights.data)).all():
        return False
    return target.for_cpu or _wins_on_gpu(graph, x, weights, window, target)


def _wins_on_gpu(
    graph: Rewriter, x: Tensor, weights: Tensor, window: Window, target: Target
) -> bool:
    """Weighs the multiplications that are saved against more launches and more memory traffic."""
    profile, (filters, _, _, channels) = target.profile, weights.shape
    tiles = typical(math.prod(tiles_of(x.shape, window)))
    pixels = typical(x.shape[0] * math.prod(window.output_size(x.shape[1:3])))
    direct = Gemm(pixels, filters, channels, 9, 1, 4, "floats")
    cycles = best_cycles(Gemm(tiles, filters, channels, 1, PATCH**2, 4), target)
    cycles += costs.grid_cycles(profile, tiles * channels, _PATCH_SLOTS, PATCH)
    cycles += costs.grid_cycles(profile, tiles * filters, _RESULT_SLOTS, PATCH)
    for count in (tiles * channels, tiles * filters, filters * channels):
        cycles += 2 * costs.traffic_cycles(profile, 4 * PATCH**2 * count)
    launch = costs.launch_cycles(profile)
    times = Times(best_cycles(direct, target) + launch, cycles + (1 + _MORE_LAUNCHES) * launch)
    problem = direct.problem("winograd")
    return bool(choose_fusion(target, problem, [Fused("winograd")], times, graph.origins))


def suits(x: Tensor, weights: Tensor, window: Window, groups: int, target: Target) -> bool:
    """Whether the convolution has a shape that gains by Winograd, whatever its type."""
    if groups > 1 or window != Window((3, 3), padding=window.padding) or not weights.is_constant:
        return False
    filters, _, _, channels = weights.shape
    tiles = math.prod(tiles_of(x.shape, window))
    pixels = x.shape[0] * math.prod(window.output_size(x.shape[1:3]))
    # A GPU writes the transformed filters to memory, so they should not outweigh the patches.
    is_enough = typical(tiles) >= (_FEWEST_TILES if target.for_cpu else filters)
    is_dense = varies(tiles) or 2 * pixels > tiles * TILE**2
    largest = PATCH**2 * 4 * tiles * max(filters, channels)
    if not target.for_cpu:  # A varying count of tiles may be far below its typical one.
        largest = max(largest, PATCH**2 * 4 * filters * channels)
    fits = largest < min(target.profile.max_allocation, 2**28)
    fewest = _FEWEST_CHANNELS_ON_CPU if target.for_cpu else _FEWEST_CHANNELS_ON_GPU
    return min(filters, channels) >= fewest and is_enough and is_dense and fits


def packed_filters(graph: Rewriter, weights: Tensor, panel: int) -> Tensor:
    """Returns the weights as [panel, channel, tap, filter in panel]."""
    filters, _, _, channels = weights.shape
    taps = graph.reshaped(weights, (filters, 9, channels))
    padded = graph.padded(taps, ((0, -filters % panel), (0, 0), (0, 0)))
    return graph.transposed(graph.reshaped(padded, (-1, panel, 9, channels)), (0, 3, 2, 1))


def sums(graph: Rewriter, x: Tensor, weights: Tensor, window: Window, target: Target) -> Tensor:
    (filters, _, _, channels), weights = weights.shape, graph.cast(weights, np.float32)
    patches = graph.add(PatchTransform(window, _TRANSFORMS), x)
    panel = Chunks.vectors * target.vector_width if target.for_cpu else filters
    packed = packed_filters(graph, as_published(graph, weights, target), panel)
    if target.for_cpu:
        products = graph.add(CpuGemm(filters, _TRANSFORMS), patches, packed)
    else:
        transformed = graph.add(FilterTransform(), packed)
        products = tiled(graph, patches, transformed, POINTWISE, PATCH**2, target)
    corners = graph.reshaped(patches, (patches.shape[2], PATCH, PATCH, channels))
    for axis in (1, 2):  # Each pixel of a patch goes into one of its corners.
        corners = graph.add(StridedSlice.along(axis, 4, 0, PATCH, PATCH - 1), corners)
    peaks = graph.reduce("max", graph.math("abs", corners), (1, 2, 3))
    norms = graph.reduce("sum", graph.math("abs", weights), (1, 2, 3))
    floors = graph.math("mul", norms, _FLOOR)
    return graph.add(ResultTransform(window), products, x, packed, peaks, floors)


def tile_kernel(
    template: str, x: Shape, window: Window, channels: int, target: Target, **names: Any
) -> KernelSpec:
    names |= {"window": window, "tiles": tiles_of(x, window)}
    size, label = (math.prod(names["tiles"]), channels), f"winograd_{template}"
    widest = 16 if target.for_cpu else 1  # A GPU has no registers for 36 vectors of four.
    return grid_spec(f"winograd/{template}", label, size, target, names, effort=36, widest=widest)


@dataclass(frozen=True)
class PatchTransform(AnchorOp):
    """Transforms the patches of NHWC images, and gives [1, 1, tile, 36 x channel]."""

    window: Window
    transforms: Transforms

    def infer(self, inputs: Sequence[TensorInfo]) -> TensorInfo:
        x, dtype = inputs[0].shape, np.int16 if inputs[0].quantization else np.float32
        return TensorInfo((1, 1, math.prod(tiles_of(x, self.window)), PATCH**2 * x[3]), dtype)

    def kernel_spec(self, inputs: Sequence[TensorInfo], target: Target) -> KernelSpec:
        x = inputs[0].shape
        return tile_kernel("patches", x, self.window, x[3], target, matrix=self.transforms.patches)


@dataclass(frozen=True)
class ResultTransform(AnchorOp):
    """Inputs: products as [tile, 36 x filter]; the images; the packed filters; the largest size in
    each transformed patch; and each filter's factor from that to the least size of a pixel's terms.
    """

    window: Window

    def infer(self, inputs: Sequence[TensorInfo]) -> TensorInfo:
        products, x, *_ = inputs
        filters = products.shape[1] // PATCH**2
        return TensorInfo((x.shape[0], *self.window.output_size(x.shape[1:3]), filters))

    def kernel_spec(self, inputs: Sequence[TensorInfo], target: Target) -> KernelSpec:
        x, filters = inputs[1].shape, self.infer(inputs).shape[3]
        run = 16 if target.for_cpu else 4  # The channels between two tests of a direct sum.
        names = {"matrix": _TRANSFORMS.results, "least_share": _LEAST_SHARE, "run": run}
        return tile_kernel("results", x, self.window, filters, target, **names)


@dataclass(frozen=True)
class FilterTransform(Primitive):
    """Transforms filters [1, channel, tap, filter] to those of a 1x1 convolution in 36 groups."""

    def infer(self, inputs: Sequence[TensorInfo]) -> TensorInfo:
        _, channels, _, filters = inputs[0].shape
        return TensorInfo((PATCH**2 * filters, 1, 1, channels))


@emit.register
def _(layer: FilterTransform, site: Site) -> str:
    _, channels, taps, filters = site.node.inputs[0].shape
    place, column, channel = unravel(site.index, (PATCH**2, filters, channels))
    factors = site.table("factors", np.kron(*[_TRANSFORMS.filters] * 2).astype(np.float32))
    return " + ".join(
        f"{site.block.value(factors, place * taps + tap, site.width)}"
        f" * {site.read(0, (channel * taps + tap) * filters + column)}"
        for tap in range(taps)
    )


@dataclass(frozen=True)
class Chunks:
    """A work-item multiplies `block` patches by one panel, `chunk` channels at a time."""

    rows: int
    """The patches whose sums are in registers together."""
    width: int
    block: int
    chunk: int
    lines: int
    """How many of a patch's six lines a work-item takes."""
    kind = "chunks"
    vectors = 2
    work_group = (1, 1, 1)
    local_bytes = 0
    fast_paths = paths()

    @property
    def has_room_for_sums(self) -> bool:
        """Whether the stack holds a block's sums beside a chunk's transformed filters."""
        vectors = PATCH * (self.chunk + self.lines * self.block) * self.vectors
        return vectors * self.width * 4 <= MOST_STACK_BYTES


@dataclass(frozen=True)
class PairChunks(Chunks):
    """The schedule where each channel is a pair of 16-bit integers."""

    fast_paths = cpu_paths("pmaddwd")


@dataclass(frozen=True)
class CpuGemm(AnchorOp):
    """Inputs: transformed patches, and `packed_filters` of floats or of pairs of signed bytes."""

    owns_output = True

    filters: int
    transforms: Transforms
    weights_zero: int = 0

    def infer(self, inputs: Sequence[TensorInfo]) -> TensorInfo:
        return TensorInfo((inputs[0].shape[2], PATCH**2 * self.filters), sum_dtype(inputs[0]))

    def kernel_spec(self, inputs: Sequence[TensorInfo], target: Target) -> KernelSpec:
        tiles, (panels, channels, _, _) = inputs[0].shape[2], inputs[1].shape
        in_pairs = inputs[0].dtype == np.int16
        p = Gemm(tiles, self.filters, channels, 1, PATCH**2, 4, "bytes" if in_pairs else "plain")
        chunks = _chunks(typical(tiles), channels, panels, in_pairs, target)
        s = target.choose(p.problem("winograd"), chunks)
        names = {
            "p": p,
            "sum_dtype": sum_dtype(inputs[0]),
            "matrix": self.transforms.filters,
            "weights_zero": self.weights_zero,
        }
        items = (PATCH // s.lines, ceil_div(tiles, s.block), panels)
        return KernelSpec("winograd/cpu_gemm", "winograd_gemm", s, items, names)


def _chunks(tiles: int, channels: int, panels: int, in_pairs: bool, target: Target) -> list[Chunks]:
    width, kind = target.vector_width, PairChunks if in_pairs else Chunks
    rows = tile_rows(tiles, Chunks.vectors, target, "pmaddwd" if in_pairs else "")
    blocks = ceil_div(tiles, _MOST_TILES_IN_BLOCK)
    block = round_up(ceil_div(tiles, blocks), rows)
    lines = next((n for n in (6, 3, 2) if PATCH * panels * blocks >= n * target.busy_items), 1)
    # Filters that serve few patches are cheap only while they stay in the first cache.
    sizes = (16, 32, 8, 128) if block <= _FEW_TILES else (128, 64, 32, 16)
    return [kind(rows, width, block, min(chunk, channels), lines) for chunk in sizes]
