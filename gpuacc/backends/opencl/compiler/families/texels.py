"""Reads a tensor through an image that views its buffer, which takes a GPU's texture cache.

The tensor stays dense, and no buffer is padded. So a 2D image serves only where whole rows of an
allowed pitch cover the tensor exactly, and a 1D image serves other tensors if it can be so long.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from gpuacc.backends.opencl.compiler.codegen.index import Index
from gpuacc.backends.opencl.compiler.codegen.writer import KernelWriter
from gpuacc.backends.opencl.compiler.target import Target
from gpuacc.devices.vendors import quirks_of
from gpuacc.graph import Tensor, TensorInfo
from gpuacc.graph.sizes import varies
from gpuacc.module.kernels import ImageView

LARGEST_IMAGE = 8192
"""The side of a 2D image that OpenCL 1.2 promises."""
_PITCH_TEXELS = 64
"""Adreno and Mali want rows of a multiple of this. A driver that wants more fails its self-test."""


class ImageShape(NamedTuple):
    width: int
    height: int
    """0 for a 1D image."""
    elements: int
    """The tensor's elements in each texel of four channels."""

    @property
    def dimensions(self) -> int:
        return 2 if self.height else 1


def view_path(dimensions: int) -> str:
    """Returns the fast path of kernels that read through such an image."""
    return f"image_views_{dimensions}d"


def image_shape(x: TensorInfo, elements: int, run: int, target: Target) -> ImageShape | None:
    """Returns the image that can view `x`, if any. No `run` of elements crosses its rows.

    Sizes that vary get none, since a kernel must be right at every size and an image has limits.
    """
    profile = target.profile
    if target.for_cpu or not (profile.images and target.architecture.image_load_share):
        return None
    if varies(*x.shape) or x.is_empty or run % elements:
        return None
    texels, step = x.size // elements, math.lcm(_PITCH_TEXELS, run // elements)
    if "cl_khr_image2d_from_buffer" in profile.extensions:
        for width in range(step, LARGEST_IMAGE + 1, step):
            if texels % width == 0 and texels // width <= LARGEST_IMAGE:
                return ImageShape(width, texels // width, elements)
    return ImageShape(texels, 0, elements) if texels <= quirks_of(profile).longest_image else None


class Texels:
    """Declares a kernel's `input` as an image, and writes its reads. Templates are given this.

    A sampler's border could give the padding, but costs Mesa more instructions than selecting it.
    """

    def __init__(self, k: KernelWriter, x: Tensor, shape: ImageShape, in_halves: bool) -> None:
        """With `in_halves`, float16 is read as it is stored. Four bytes may be read as one word."""
        channel: np.dtype[Any] = k.storage(x) if shape.elements == 4 else np.dtype(np.uint32)
        k.view(x, "input", ImageView(channel.name, shape.width, shape.height))
        self._k, self._shape = k, shape
        suffix = "h" if in_halves else {"f": "f", "i": "i", "u": "ui"}[channel.kind]
        self._function = f"read_image{suffix}"
        self.place_type = "int2" if shape.height else "int"

    def place(self, start: Index) -> str:
        """Returns C for the place of the texel that holds an element."""
        texel = start // self._shape.elements
        if not self._shape.height:
            return self._k.first(texel)
        y, x = map(self._k.first, divmod(texel, self._shape.width))
        return f"(int2)({x}, {y})"

    def read(self, place: str, offset: str) -> str:
        """Returns C for the texel that lies `offset` texels after a place, within its run."""
        step = f"(int2)({offset}, 0)" if self._shape.height else offset
        return f"{self._function}(input, {place} + {step})"
