"""Resizing images."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from gpuacc.graph import Array, TensorInfo, rules
from gpuacc.layers.spatial import Layout, Pair, Spatial
from gpuacc.quant.fixed_point import rounding_shift

ResizeMethod: TypeAlias = Literal["nearest", "bilinear"]
Coordinates: TypeAlias = Literal["asymmetric", "half_pixel", "half_pixel_forward", "align_corners"]

ROUNDINGS: dict[str, Callable[[Array, float], Array]] = {
    "floor": lambda position, margin: np.floor(position),
    "ceil": lambda position, margin: np.ceil(position),
    "round_prefer_floor": lambda position, margin: np.ceil(position - 0.5 - margin),
    "round_prefer_ceil": lambda position, margin: np.floor(position + 0.5 + margin),
}
ONNX_TIE_MARGIN = 2.0**-20
"""ONNX Runtime takes a position within 1e-6 of a half for a tie, which is about this far."""
FRACTION_BITS = 10
"""The fraction bits of the positions and weights when resizing signed quantized images."""


class Taps(NamedTuple):
    """For each output along an axis, the two inputs that it lies between."""

    low: Array
    high: Array
    weight: Array
    """The weight of `high`. That of `low` is the remainder."""


@dataclass(frozen=True)
class Resize(Spatial):
    """Resizes to `size`, which is (height, width).

    With `step` input cells for each output cell, output `i` reads from:

    - asymmetric: i * step
    - half_pixel: (i + 0.5) * step - 0.5
    - half_pixel_forward: (i + 0.5) * step
    - align_corners: i * (input size - 1) / (output size - 1)
    """

    method: ResizeMethod
    size: Pair
    _: KW_ONLY
    coordinates: Coordinates = "asymmetric"
    rounding: str = "floor"
    """One of `ROUNDINGS`: how "nearest" picks a cell."""
    scales: tuple[float | None, float | None] | None = None
    """ONNX's scales.

    Positions are divided by these, not multiplied by `step`, which rounds differently. A `None`
    among them means the output's size over the input's.
    """

    @property
    def tie_margin(self) -> float:
        return 0 if self.scales is None else ONNX_TIE_MARGIN

    def taps(self, axis: int, x: TensorInfo) -> Taps:
        """Returns the inputs that each output reads, along axis 0 (height) or 1 (width)."""
        length = self.nhwc_shape(x.shape)[1 + axis]
        if self.method == "bilinear" and x.dtype.kind == "i":
            one = 1 << FRACTION_BITS
            first, step = self.fixed_steps(axis, length)
            position = first + np.arange(self.size[axis]) * step
            low = np.clip(position // one, 0, length - 1)
            return Taps(low, np.clip(-(-position // one), 0, length - 1), position - low * one)
        position = self._positions(axis, length)
        if self.method == "nearest":
            position = ROUNDINGS[self.rounding](position.astype(np.float64), self.tie_margin)
        low, high = (np.clip(whole(position), 0, length - 1) for whole in (np.floor, np.ceil))
        return Taps(low.astype(np.int64), high.astype(np.int64), position - low)

    def spans(self, axis: int, length: int) -> Pair:
        """Returns the input's and the output's lengths whose ratio is the step."""
        aligned = self.coordinates == "align_corners" and self.size[axis] > 1
        return length - aligned, self.size[axis] - aligned

    def _positions(self, axis: int, length: int) -> Array:
        """Returns each output's position in the input, in float32 like LiteRT and ONNX Runtime."""
        source, target = (np.float32(span) for span in self.spans(axis, length))
        cells = np.arange(self.size[axis], dtype=np.float32)
        if self.coordinates.startswith("half_pixel"):
            cells += 0.5
        if self.scales is None:
            position = cells * (source / target)
        elif self.coordinates == "align_corners":
            position = cells * source / target
        else:
            position = cells / np.float32(self.scales[axis] or target / source)
        return np.asarray(position - (0.5 if self.coordinates == "half_pixel" else 0))

    def fixed_steps(self, axis: int, length: int) -> Pair:
        """Returns the first output's position and the step to each next one, in fixed point."""
        source, target = self.spans(axis, length)
        step = (source * 2**FRACTION_BITS + target // 2) // target
        half = 2 ** (FRACTION_BITS - 1)
        offsets = {"half_pixel": step // 2 - half, "half_pixel_forward": step // 2}
        return offsets.get(self.coordinates, 0), step

    def check(self, inputs: Sequence[TensorInfo]) -> list[str]:
        (x,) = inputs
        blendable = (*rules.FLOATS, *rules.QUANTIZED_8, "QSymmS16")
        reasons = (
            rules.option_in(ResizeMethod, method=self.method)
            + rules.option_in(Coordinates, coordinates=self.coordinates)
            + rules.option_in(ROUNDINGS, rounding=self.rounding)
            + rules.not_per_axis(input=x)
            + (rules.type_any_of(blendable, input=x) if self.method == "bilinear" else [])
            + rules.holds(
                len(self.size) == 2 and all(n > 0 for n in self.size),
                f"size {self.size} is not two positive numbers",
            )
        )
        shape = rules.rank_is(4, input=x) + rules.option_in(Layout, layout=self.layout)
        return reasons + (
            shape or rules.holds(all(self.nhwc_shape(x.shape)[1:3]), "the image has no pixels")
        )

    def infer(self, inputs: Sequence[TensorInfo]) -> TensorInfo:
        batch, _, _, channels = self.nhwc_shape(inputs[0].shape)
        return inputs[0].with_shape(self.own_shape((batch, *self.size, channels)))

    def compute(self, arrays: Sequence[Array], inputs: Sequence[TensorInfo]) -> Array:
        (x,), images = inputs, self.to_nhwc(arrays[0])
        rows, columns = self.taps(0, x), self.taps(1, x)
        if self.method == "nearest":
            return self.from_nhwc(images[:, rows.low][:, :, columns.low])
        # LiteRT blends uint8 in float32 and signed types in fixed point; the order of terms counts.
        images = images.astype({"f": np.float64, "u": np.float32, "i": np.int64}[x.dtype.kind])
        one = 1 << FRACTION_BITS if x.dtype.kind == "i" else 1
        blend = np.asarray(
            sum(
                images[:, row][:, :, column] * down[:, None, None] * across[:, None]
                for column, across in _shares(columns, one, images.dtype)
                for row, down in _shares(rows, one, images.dtype)
            )
        )
        if x.quantization:
            blend = blend + 0.5 if one == 1 else rounding_shift(blend, 2 * FRACTION_BITS)
        return self.from_nhwc(blend)


def _shares(taps: Taps, one: int, dtype: np.dtype[np.generic]) -> list[tuple[Array, Array]]:
    weight = taps.weight.astype(dtype)
    return [(taps.low, one - weight), (taps.high, weight)]
