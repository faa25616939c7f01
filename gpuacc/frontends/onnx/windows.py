"""The attributes by which ONNX slides a window over any number of spatial axes."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpuacc.errors import ModelError, UnsupportedError
from gpuacc.frontends.onnx.operation import OnnxOperation
from gpuacc.graph import Array, Shape, Tensor


@dataclass(frozen=True)
class Windows:
    image: Shape
    size: Shape
    strides: Shape
    dilations: Shape
    pads: tuple[tuple[int, int], ...]
    auto_pad: str
    ceil_mode: bool

    @staticmethod
    def of(op: OnnxOperation, shape: Shape, size: Shape, ceil_mode: bool = False) -> Windows:
        """For an input of `shape`, whose first two axes are the batch and the channels."""
        image, ones = shape[2:], (1,) * (len(shape) - 2)
        strides, dilations = op.get("strides", ()) or ones, op.get("dilations", ()) or ones
        flat = op.get("pads", ()) or (0, 0) * len(ones)
        if not image or {len(size), len(strides), len(dilations), len(flat) / 2} != {len(image)}:
            raise ModelError(f"the window's attributes do not fit {len(image)} spatial axes")
        if min(*size, *strides, *dilations) < 1:
            raise ModelError("the window's size, strides and dilations must be positive")
        mode = op.choice("auto_pad", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER", "") or "NOTSET"
        pads = tuple(zip(flat[: len(image)], flat[len(image) :], strict=True))
        if mode != "NOTSET":
            axes = zip(image, size, strides, dilations, strict=True)
            totals = [(k - 1) * d + 1 - (n % stride or stride) for n, k, stride, d in axes]
            pads = tuple(halves(0 if mode == "VALID" else max(total, 0), mode) for total in totals)
        return Windows(image, size, strides, dilations, pads, mode, ceil_mode and mode == "NOTSET")

    @property
    def spans(self) -> Shape:
        return tuple((n - 1) * step + 1 for n, step in zip(self.size, self.dilations, strict=True))

    @property
    def output(self) -> Shape:
        def along(length: int, span: int, stride: int, pad: tuple[int, int]) -> int:
            travel = length + sum(pad) - span
            if not self.ceil_mode:
                return travel // stride + 1
            last = -(-travel // stride)
            return last + (last * stride < length + pad[0])

        return tuple(map(along, self.image, self.spans, self.strides, self.pads))

    def coordinates(self) -> Array:
        """Where each tap of each window lies in the image, as [axis, window, tap]."""
        rank = len(self.image)
        windows, taps = (
            np.indices(shape).reshape(rank, -1).T for shape in (self.output, self.size)
        )
        starts = windows * self.strides - [before for before, _ in self.pads]
        return np.moveaxis(np.asarray(starts[:, None] + taps * self.dilations), 2, 0)

    def cells(self) -> Array:
        """The flat index of each tap of each window. In the padding it is the image's size."""
        places = self.coordinates()
        inside = ((places >= 0) & (places < np.reshape(self.image, (-1, 1, 1)))).all(0)
        flat = np.ravel_multi_index(tuple(places), self.image, mode="clip")
        return np.where(inside, flat, math.prod(self.image))

    def options(self) -> dict[str, Any]:
        """For a layer. Signals run as images one pixel high."""
        return {
            "stride": raised(self.strides, 1),
            "dilation": raised(self.dilations, 1),
            "padding": raised(self.pads, (0, 0)),
        }


def halves(total: int, auto_pad: str) -> tuple[int, int]:
    less, more = total // 2, total - total // 2
    return (less, more) if auto_pad == "SAME_UPPER" else (more, less)


def raised(values: tuple[Any, ...], fill: Any) -> Any:
    """What a signal has for its one axis, for an image one pixel high."""
    return (fill,) * (2 - len(values)) + tuple(values)


def as_image(op: OnnxOperation, x: Tensor) -> Tensor:
    if x.info.rank not in (3, 4, 5):
        raise UnsupportedError(f"{x.info.rank - 2} spatial dimensions are unsupported")
    return op.reshaped(x, (*x.shape[:2], *raised(x.shape[2:], 1)))


def like(op: OnnxOperation, image: Tensor, x: Tensor) -> Tensor:
    """Undoes `as_image`, for a result computed from `x`."""
    return op.reshaped(image, (*image.shape[:2], *image.shape[2 - x.info.rank :]))
