"""3x3 convolution by Winograd's F(4x4, 3x3), which needs a quarter of the multiplications.

Patches of 6x6 pixels are transformed, multiplied as 36 matrix products, and transformed back.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gpuacc.backends.opencl.codegen.writer import Recipe
from gpuacc.backends.opencl.families.sweep import choose_sweep
from gpuacc.backends.opencl.lowering import Routine
from gpuacc.backends.opencl.target import Target, ceil_div
from gpuacc.graph import Array, Shape, Tensor, TensorInfo
from gpuacc.graph.sizes import varies
from gpuacc.layers.spatial import Window

PATCH, TILE = 6, 4
_FEWEST_CHANNELS = 64
_FEWEST_TILES = 16
"""With fewer, reading weights that are four times as large costs more than is saved."""

# Toom-Cook interpolation at these points and at infinity. They round less than 0, +-1, +-2 do.
_POINTS = np.array([0, 0.625, -0.625, 1.5, -1.5])


def _evaluation(terms: int) -> Array:
    """The values of a polynomial with this many terms, from its coefficients."""
    return np.vstack([np.vander(_POINTS, terms, increasing=True), np.eye(terms)[-1]])


def _transforms() -> tuple[Array, Array, Array]:
    """For patches, filters and results. The filters' takes the divisions, in float64."""
    products = [np.append(np.poly(np.delete(_POINTS, i))[::-1], 0) for i in range(len(_POINTS))]
    patches = np.vstack([*products, np.poly(_POINTS)[::-1]])
    divisors = np.diag(patches @ _evaluation(PATCH).T)
    return patches, _evaluation(3) / divisors[:, None], _evaluation(TILE).T


PATCH_TRANSFORM, FILTER_TRANSFORM, RESULT_TRANSFORM = _transforms()


def tiles_of(x: Shape, window: Window) -> Shape:
    """Images, and tiles down and across."""
    return (x[0], *(ceil_div(n, TILE) for n in window.output_size(x[1:3])))


def pays(x: Tensor, weights: Tensor, window: Window, groups: int, target: Target) -> bool:
    is_plain = groups == 1 and window == Window((3, 3), padding=window.padding)
    if not is_plain or weights.data is None or x.info.dtype != np.float32 or target.half_storage:
        return False
    tiles = math.prod(tiles_of(x.shape, window))
    if min(weights.shape[0], weights.shape[3]) < _FEWEST_CHANNELS:
        return False
    largest = PATCH**2 * 4 * max(tiles * max(weights.shape), weights.shape[0] * weights.shape[3])
    return (varies(tiles) or tiles >= _FEWEST_TILES) and largest < min(
        target.profile.max_allocation, 2**28
    )


def transformed_filters(weights: Array) -> Array:
    """From [filters, 3, 3, channels] to the weights of a 1x1 convolution in 36 groups."""
    filters, _, _, channels = weights.shape
    cells = weights.reshape(filters, 9, channels).swapaxes(0, 1).reshape(9, -1)
    transformed = np.kron(FILTER_TRANSFORM, FILTER_TRANSFORM) @ cells
    return np.asarray(transformed.astype(np.float32).reshape(-1, 1, 1, channels))


def _recipe(
    template: str, x: Shape, window: Window, channels: int, matrix: Array, target: Target
) -> Recipe:
    tiles = tiles_of(x, window)
    rows = math.prod(tiles)
    # A GPU has no registers for 36 vectors of four.
    schedule = choose_sweep(rows, channels, target, PATCH**2, widest=16 if target.for_cpu else 1)
    names = {"window": window, "tiles": tiles, "rows": rows, "matrix": matrix}
    return Recipe(
        f"convolution/{template}", template, schedule, schedule.items(rows, channels), names
    )


@dataclass(frozen=True)
class PatchTransform(Routine):
    """From NHWC images to [1, 1, tile, 36 x channel]."""

    window: Window

    def infer(self, inputs: Sequence[TensorInfo]) -> TensorInfo:
        x = inputs[0].shape
        return TensorInfo((1, 1, math.prod(tiles_of(x, self.window)), PATCH**2 * x[3]))

    def recipe(self, inputs: Sequence[TensorInfo], target: Target) -> Recipe:
        x = inputs[0].shape
        return _recipe("winograd_patches", x, self.window, x[3], PATCH_TRANSFORM, target)


@dataclass(frozen=True)
class ResultTransform(Routine):
    """Inputs: products as [tile, 36 x filter]; the images; and weights [3, 3, channel, filter]."""

    window: Window

    def infer(self, inputs: Sequence[TensorInfo]) -> TensorInfo:
        _, x, weights = inputs
        return TensorInfo((x.shape[0], *self.window.output_size(x.shape[1:3]), weights.shape[3]))

    def recipe(self, inputs: Sequence[TensorInfo], target: Target) -> Recipe:
        _, x, weights = inputs
        return _recipe(
            "winograd_results", x.shape, self.window, weights.shape[3], RESULT_TRANSFORM, target
        )
