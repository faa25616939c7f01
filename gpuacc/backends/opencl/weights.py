"""Constants on the device, shared by the plans for every input shape."""

from __future__ import annotations

import hashlib
import weakref
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gpuacc.devices import Device
from gpuacc.devices.discovery import opencl
from gpuacc.graph import Array

CHANNEL_TYPES = {"float32": "FLOAT", "float16": "HALF_FLOAT", "uint32": "UNSIGNED_INT32"}


@dataclass(eq=False)
class Upload:
    """Lives as long as a plan holds it."""

    buffer: Any
    nbytes: int
    views: dict[Hashable, weakref.ref[Array]] = field(default_factory=dict)
    """The host arrays that it is known to equal."""


class Weights:
    def __init__(self, device: Device) -> None:
        self._device = device
        self._uploads: weakref.WeakValueDictionary[Hashable, Upload] = weakref.WeakValueDictionary()

    def upload(self, values: Array, as_image: bool = False) -> Upload:
        # Packed weights are mostly views of the model's own, and then need no copy or hash.
        owner = values
        while isinstance(owner.base, np.ndarray):
            owner = owner.base
        view = (values.ctypes.data, values.shape, values.strides, values.dtype, as_image)
        known = self._uploads.get(view)
        if known and (seen := known.views.get(view)) and seen() is owner:
            return known
        upload = self._uploads[view] = self._by_content(values, as_image)
        for stale in [key for key, seen in upload.views.items() if seen() is None]:
            del upload.views[stale]
            if stale != view and self._uploads.get(stale) is upload:
                del self._uploads[stale]
        upload.views[view] = weakref.ref(owner)
        return upload

    def _by_content(self, values: Array, as_image: bool) -> Upload:
        raw = np.ascontiguousarray(values).view(np.uint8) if values.size else np.zeros(8, np.uint8)
        key = hashlib.sha256(raw.data).digest(), as_image and (values.shape, values.dtype)
        upload = self._uploads.get(key)
        if upload is None:
            cl, context = opencl(), self._device.context
            flags = cl.mem_flags.READ_ONLY | cl.mem_flags.COPY_HOST_PTR
            if as_image:
                channel = getattr(cl.channel_type, CHANNEL_TYPES[values.dtype.name])
                texels = cl.ImageFormat(cl.channel_order.RGBA, channel)
                sides = values.shape[1] // 4, values.shape[0]
                memory = cl.create_image(context, flags, texels, sides, hostbuf=raw)
            else:
                memory = cl.Buffer(context, flags, hostbuf=raw)
            upload = self._uploads[key] = Upload(memory, raw.size)
        return upload
