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


@dataclass(eq=False)
class Upload:
    """Lives as long as a plan holds it."""

    buffer: Any
    views: dict[Hashable, weakref.ref[Array]] = field(default_factory=dict)
    """The host arrays that it is known to equal."""


class Weights:
    def __init__(self, device: Device) -> None:
        self._device = device
        self._uploads: weakref.WeakValueDictionary[Hashable, Upload] = weakref.WeakValueDictionary()

    def upload(self, values: Array) -> Upload:
        # Packed weights are mostly views of the model's own, and then need no copy or hash.
        owner = values
        while isinstance(owner.base, np.ndarray):
            owner = owner.base
        view = (values.ctypes.data, values.shape, values.strides, values.dtype)
        known = self._uploads.get(view)
        if known and (seen := known.views.get(view)) and seen() is owner:
            return known
        upload = self._uploads[view] = self._by_content(values)
        for stale in [key for key, seen in upload.views.items() if seen() is None]:
            del upload.views[stale]
            if stale != view and self._uploads.get(stale) is upload:
                del self._uploads[stale]
        upload.views[view] = weakref.ref(owner)
        return upload

    def _by_content(self, values: Array) -> Upload:
        raw = np.ascontiguousarray(values).view(np.uint8) if values.size else np.zeros(8, np.uint8)
        digest = hashlib.sha256(raw.data).digest()
        upload = self._uploads.get(digest)
        if upload is None:
            cl = opencl()
            flags = cl.mem_flags.READ_ONLY | cl.mem_flags.COPY_HOST_PTR
            upload = Upload(cl.Buffer(self._device.context, flags, hostbuf=raw))
            self._uploads[digest] = upload
        return upload
