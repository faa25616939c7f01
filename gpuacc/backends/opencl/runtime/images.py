"""Makes the images that kernels read: of constants, and as views of buffers."""

from __future__ import annotations

from typing import Any

import numpy as np

from gpuacc.devices import Device
from gpuacc.devices.discovery import opencl
from gpuacc.module.constants import Constant
from gpuacc.module.kernels import ImageView

CHANNEL_TYPES = {
    "float32": "FLOAT",
    "float16": "HALF_FLOAT",
    "uint32": "UNSIGNED_INT32",
    "uint8": "UNSIGNED_INT8",
    "int8": "SIGNED_INT8",
}


def constant_image(device: Device, constant: Constant) -> Any:
    """Returns a 2D image with a copy of a matrix, four columns to a texel."""
    cl, (height, width) = opencl(), constant.shape
    flags = cl.mem_flags.READ_ONLY | cl.mem_flags.COPY_HOST_PTR
    raw, size = np.frombuffer(constant.raw, np.uint8), (width // 4, height)
    return cl.create_image(device.context, flags, _format(constant.dtype.name), size, hostbuf=raw)


def viewing_image(device: Device, buffer: Any, view: ImageView) -> Any:
    """Returns an image that shares a buffer's memory."""
    cl = opencl()
    description, kinds = cl.ImageDescriptor(), cl.mem_object_type
    description.image_type = kinds.IMAGE2D if view.height else kinds.IMAGE1D_BUFFER
    description.shape = (view.width, view.height) if view.height else (view.width,)
    description.pitches = (view.row_bytes, 0)
    description.num_mip_levels = description.num_samples = 0
    description.buffer = buffer
    return cl.Image(device.context, cl.mem_flags.READ_ONLY, _format(view.channel), desc=description)


def _format(channel: str) -> Any:
    cl = opencl()
    return cl.ImageFormat(cl.channel_order.RGBA, getattr(cl.channel_type, CHANNEL_TYPES[channel]))
