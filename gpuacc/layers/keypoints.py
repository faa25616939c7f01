"""Keypoints from heatmaps."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gpuacc.graph import Array, Layer, TensorInfo, rules

LONGEST_STEP = 1.5
"""How far the peak may lie from the largest cell, in cells."""


@dataclass(frozen=True, kw_only=True)
class HeatmapMaxKeypoint(Layer):
    """Finds the peak of a quadratic that is fitted around each heatmap's first largest cell.

    Inputs: heatmaps [boxes, side, side, keypoints], and the boxes that they cover, [boxes, 4] as
    (x1, y1, x2, y2).
    Outputs: scores [boxes, keypoints], and places [boxes, keypoints, 2] as (x, y).
    """

    arity = (2, 2)

    tolerance: float = 1e-5
    """A quadratic whose determinant is 0 within this, absolute plus relative, has no peak."""

    def check(self, inputs: Sequence[TensorInfo]) -> list[str]:
        heatmaps, boxes = inputs
        return rules.type_is("float32", heatmaps=heatmaps, boxes=boxes) + (
            rules.rank_is(4, heatmaps=heatmaps)
            or rules.shape_is((heatmaps.shape[0], 4), boxes=boxes)
            + rules.holds(
                heatmaps.shape[1] == heatmaps.shape[2] > 1,
                f"heatmaps {heatmaps} are not squares of at least 2 by 2",
            )
        )

    def infer(self, inputs: Sequence[TensorInfo]) -> tuple[TensorInfo, ...]:
        count, _, _, keypoints = inputs[0].shape
        return TensorInfo((count, keypoints)), TensorInfo((count, keypoints, 2))

    def compute(self, arrays: Sequence[Array], inputs: Sequence[TensorInfo]) -> tuple[Array, ...]:
        heatmaps, boxes = (array.astype(np.float64) for array in arrays)
        count, side, _, keypoints = heatmaps.shape
        y, x = np.divmod(np.fmax(heatmaps, -np.inf).reshape(count, -1, keypoints).argmax(1), side)
        mirrored = np.pad(heatmaps, ((0, 0), (1, 1), (1, 1), (0, 0)), "reflect")
        box, keypoint = np.indices(y.shape)

        def near(down: int, across: int) -> Array:
            return np.asarray(mirrored[box, y + 1 + down, x + 1 + across, keypoint])

        dx, dy = (near(0, 1) - near(0, -1)) / 2, (near(1, 0) - near(-1, 0)) / 2
        xx = near(0, -1) - 2 * near(0, 0) + near(0, 1)
        yy = near(-1, 0) - 2 * near(0, 0) + near(1, 0)
        xy = (near(1, 1) - near(1, -1) - near(-1, 1) + near(-1, -1)) / 4
        determinant = xx * yy - xy * xy
        steps = np.stack([xy * dy - yy * dx, xy * dx - xx * dy]) / determinant
        steps[:, abs(determinant) < self.tolerance * (1 + xx * yy)] = 0
        u, v = steps * (LONGEST_STEP / np.maximum(abs(steps).max(0), LONGEST_STEP))
        scores = near(0, 0) + dx * u + dy * v + (xx * u * u + 2 * xy * u * v + yy * v * v) / 2
        low, high = boxes[:, None, :2], boxes[:, None, 2:]
        return scores, low + (np.stack([x + u, y + v], -1) + 0.5) / side * (high - low)
