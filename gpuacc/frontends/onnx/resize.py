"""Resize and Upsample.

Nearest and linear resizing of images is one layer. Every other mode goes axis by axis, as a
weighted sum of gathered cells.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from gpuacc import layers
from gpuacc.builder.rounding import rounded
from gpuacc.errors import ModelError
from gpuacc.frontends.onnx.operation import Converter, OnnxOperation, from_front
from gpuacc.graph import Tensor
from gpuacc.graph.sizes import current, map_sizes, maximum, same, scaled, varies
from gpuacc.layers.resize import ONNX_TIE_MARGIN, ROUNDINGS, Coordinates

_LAYER_COORDINATES: dict[str, Coordinates] = {
    "half_pixel": "half_pixel",
    "pytorch_half_pixel": "half_pixel",
    "asymmetric": "asymmetric",
    "align_corners": "align_corners",
    "tf_half_pixel_for_nn": "half_pixel_forward",
}


@dataclass(frozen=True)
class Axis:
    length: int
    size: int
    scale: float | None
    """The scale, or `None` to mean `size / length`, so that those can stay symbolic."""
    start: float = 0.0
    end: float = 1.0
    """`start` and `end` bound the region that tf_crop_and_resize reads."""

    @property
    def is_kept(self) -> bool:
        is_whole = (self.start, self.end) == (0, 1) and same(self.size, self.length)
        return is_whole and self.scale in (None, 1)

    @property
    def shrinks(self) -> bool:
        return self.size < self.length if self.scale is None else self.scale < 1

    @property
    def factor(self) -> float:
        """The scale as a number."""
        if self.scale is not None:
            return self.scale
        return float(np.float32(self.size / self.length)) if self.length else 1.0


def resize(op: OnnxOperation) -> Tensor:
    # These attributes matter only in some modes, which read them later.
    op.ignore("cubic_coeff_a", "exclude_outside", "extrapolation_value", "keep_aspect_ratio_policy")
    x, mode = op[0], op.choice("mode", "nearest", "linear", "cubic")
    coordinates, rounding = "asymmetric", "floor"
    if op.opset >= 11:
        others = ("half_pixel_symmetric", "tf_crop_and_resize")
        coordinates = op.choice("coordinate_transformation_mode", *_LAYER_COORDINATES, *others)
        rounding = op.choice("nearest_mode", "round_prefer_floor", *ROUNDINGS)
    axes = _axes(op, coordinates)
    antialias = bool(op.get("antialias", 0)) and any(axis.shrinks for axis in axes)
    rounds_up = op.opset < 11 and any(axis.shrinks for axis in axes)
    if not all(axis.is_kept or axis.size for axis in axes):
        return Tensor.of(np.empty([axis.size for axis in axes], x.info.dtype))
    is_plain = x.info.is_float and not antialias if mode == "linear" else mode == "nearest"
    is_plain &= coordinates in _LAYER_COORDINATES and not rounds_up
    if is_plain and (y := _as_image(op, axes, mode, coordinates, rounding)):
        return y

    y = x if mode == "nearest" else op.cast(x, np.promote_types(x.info.dtype, np.float32))
    # Axes that shrink go first, so that the others have less to do.
    for at, axis in sorted(enumerate(axes), key=lambda pair: map_sizes(pair[1], current).factor):
        if axis.is_kept:
            continue
        positions, last = _positions(op, axis, coordinates), axis.length - 1
        if mode == "nearest":
            # Opset 10 does not specify how shrinking rounds. ONNX Runtime rounds up.
            way = "ceil" if rounds_up and axis.shrinks else rounding
            whole = rounded(op, positions, way, ONNX_TIE_MARGIN)
            y = op.gather(y, op.cast(op.clamped(whole, 0, last), np.int32), at)
        else:
            wide = op.cast(positions, y.info.dtype)
            y = _blended(op, y, at, *_taps(op, axis, wide, mode, antialias and axis.shrinks))
        if coordinates == "tf_crop_and_resize":
            before, after = op.math("less", positions, 0), op.math("greater", positions, last)
            outside = op.along(op.math("or", before, after), at, y)
            y = op.where(outside, op.get("extrapolation_value", 0.0), y)
    return op.cast(op.math("round", y) if y.info.is_float > x.info.is_float else y, x.info.dtype)


def _axes(op: OnnxOperation, coordinates: str) -> list[Axis]:
    """Returns the resizing of each axis, from whichever of sizes and scales is given."""
    shape = op[0].shape
    chosen = [from_front(axis, len(shape)) for axis in op.get("axes", range(len(shape)))]
    lengths = [shape[axis] for axis in chosen]
    regions = [[0.0, 1.0]] * len(chosen)
    if coordinates == "tf_crop_and_resize" and op.filled(1):
        regions = op.value(1).astype(np.float32).reshape(2, -1).T.tolist()
    scales: list[float | None]
    if op.filled(3):
        sizes = list(op.extents(3))
        for position, (at, size, length) in enumerate(zip(chosen, sizes, lengths, strict=True)):
            # A batch and its channels seldom change. This mode would shift an axis that stays.
            if (at < 2 or coordinates == "tf_half_pixel_for_nn") and size == length:
                sizes[position] = length
        scales = [*map(_ratio, sizes, lengths)]
        policy = op.choice("keep_aspect_ratio_policy", "stretch", "not_larger", "not_smaller")
        if policy != "stretch":
            ratios = (Axis(n, size, None).factor for size, n in zip(sizes, lengths, strict=True))
            scales = [common := (min if policy == "not_larger" else max)(ratios)] * len(sizes)
            sizes = [int(np.floor(np.float32(n) * np.float32(common) + 0.5)) for n in lengths]
    else:
        given = op.get("scales", None) or op.value(2 if op.opset >= 11 else 1)
        scales = (factors := np.asarray(given, np.float32).tolist())
        if not all(0 <= factor < math.inf for factor in factors):
            raise ModelError(f"cannot resize by {factors}")
        sizes = [*map(scaled, lengths, factors)]
    if not all(size >= 0 for size in sizes):
        raise ModelError(f"cannot resize to {sizes}")
    axes = [Axis(length, length, 1.0) for length in shape]
    for at, size, scale, region in zip(chosen, sizes, scales, regions, strict=True):
        axes[at] = Axis(shape[at], size, scale, *region)
    return axes


def _ratio(size: int, length: int) -> float | None:
    if same(size, length):
        return 1.0
    return None if varies(size, length) else Axis(length, size, None).factor


def _as_image(
    op: OnnxOperation, axes: list[Axis], mode: str, coordinates: str, rounding: str
) -> Tensor | None:
    """Applies the `Resize` layer if only the height and width change, and else returns `None`."""
    changed = {at for at, axis in enumerate(axes) if not axis.is_kept}
    is_nchw = changed <= {2, 3}
    if not (len(axes) in (3, 4) and is_nchw) and not (len(axes) == 4 and changed <= {1, 2}):
        return None
    spatial = [Axis(1, 1, 1.0), *axes[2:]][-2:] if is_nchw else axes[1:3]
    # In pytorch_half_pixel a single output reads cell 0, as it does at scale 1.
    single = 1 if coordinates == "pytorch_half_pixel" else 0
    rows, columns = (replace(a, scale=1.0) if a.size == single else a for a in spatial)
    if coordinates == "tf_half_pixel_for_nn" and (rows.is_kept or columns.is_kept):
        return None  # The layer would shift the axis that is to stay.
    layer = layers.Resize(
        "bilinear" if mode == "linear" else "nearest",
        (rows.size, columns.size),
        coordinates=_LAYER_COORDINATES[coordinates],
        rounding=rounding,
        scales=(rows.scale, columns.scale),
        layout="NCHW" if is_nchw else "NHWC",
    )
    x = op[0]
    image = op.reshaped(x, (*x.shape[:2], rows.length, columns.length)) if is_nchw else x
    return op.reshaped(op.add(layer, image), [axis.size for axis in axes])


def _positions(op: OnnxOperation, axis: Axis, coordinates: str) -> Tensor:
    """Returns each output's position in the input, in float32 to match ONNX Runtime's ties."""
    cells, factor = op.arange(axis.size, np.float32), _factor(op, axis)
    if coordinates in ("align_corners", "tf_crop_and_resize"):
        start, end = np.float32(axis.start), np.float32(axis.end)
        last = op.like(cells, axis.length - 1)
        if coordinates == "tf_crop_and_resize" and axis.size == 1:
            return op.math("add", cells, op.math("mul", last, (start + end) / 2))
        spread = op.math("mul", op.math("mul", cells, end - start), last)
        steps = op.math("div", spread, maximum(axis.size - 1, 1))
        return op.math("add", op.math("mul", last, start), steps)
    if coordinates == "asymmetric" or (coordinates == "pytorch_half_pixel" and axis.size == 1):
        return op.math("div", cells, factor)
    offset = op.like(cells, 0.0 if coordinates == "tf_half_pixel_for_nn" else -0.5)
    if coordinates == "half_pixel_symmetric":
        unused = op.math("sub", axis.length, op.math("div", axis.size, factor))
        offset = op.math("add", offset, op.math("mul", unused, 0.5))
    return op.math("add", op.math("div", op.math("add", cells, 0.5), factor), offset)


def _factor(op: OnnxOperation, axis: Axis) -> Tensor:
    if axis.scale is not None:
        return Tensor.of(np.float32(axis.scale))
    return op.math("div", op.size(axis.size, np.float32), axis.length)


def _taps(
    op: OnnxOperation, axis: Axis, positions: Tensor, mode: str, antialias: bool
) -> tuple[Tensor, Tensor]:
    """Returns the cells that each output blends, and their weights, as [taps, outputs]."""
    reach, dtype = 1 if mode == "linear" else 2, positions.info.dtype
    if antialias and axis.scale is None:
        reach = (reach * axis.length + axis.size - 1) // axis.size
    elif antialias:
        reach = math.ceil(reach / axis.factor)
    steps = op.expanded(op.math("add", op.arange(2 * reach, dtype), 1 - reach), 1)
    cells = op.math("add", op.math("floor", positions), steps)
    distance = op.math("abs", op.math("sub", cells, positions))
    if antialias:
        distance = op.math("mul", distance, op.cast(_factor(op, axis), dtype))
    if mode == "linear":
        weights = op.math("max", op.math("sub", 1, distance), 0)
    else:
        coefficients = cubic_polynomials(op.get("cubic_coeff_a", -0.75))
        near, far = (polynomial(op, each, distance) for each in coefficients)
        far = op.where(op.math("less", distance, 2), far, 0)
        weights = op.where(op.math("less_equal", distance, 1), near, far)
    inside = op.clamped(cells, 0, axis.length - 1)
    if op.get("exclude_outside", 0):
        weights = op.where(op.math("equal", cells, inside), weights, 0)
    totals = op.reduce("sum", weights, [0])
    totals = op.where(op.math("equal", totals, 0), 1, totals)
    return op.cast(inside, np.int32), op.math("div", weights, totals)


def polynomial(op: OnnxOperation, coefficients: Sequence[float], x: Tensor) -> Tensor:
    """Evaluates a polynomial, whose highest power comes first, at each element."""
    total = op.like(x, coefficients[0])
    for coefficient in coefficients[1:]:
        total = op.math("add", op.math("mul", total, x), coefficient)
    return total


def cubic_polynomials(a: float) -> tuple[list[float], list[float]]:
    """Returns Keys' cubic weights for distances 0 to 1 and 1 to 2, highest power first."""
    return [a + 2, -a - 3, 0, 1], [a, -5 * a, 8 * a, -4 * a]


def _blended(op: OnnxOperation, x: Tensor, axis: int, cells: Tensor, weights: Tensor) -> Tensor:
    shares = op.reshaped(weights, weights.shape + (1,) * (x.info.rank - axis - 1))
    return op.reduce("sum", op.math("mul", op.gather(x, cells, axis), shares), [axis])


CONVERTERS: dict[str, Converter] = {"Resize": resize, "Upsample": resize}
