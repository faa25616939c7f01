"""A device's capabilities as plain data: all that planning and support checks may know."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass
from enum import StrEnum
from typing import Any

from gpuacc.errors import InputError

FORMAT_VERSION = 1
_DOT_PRODUCTS = ("cl_khr_integer_dot_product", "cl_arm_integer_dot_product", "cl_qcom_dot_product8")


class DeviceType(StrEnum):
    CPU = "CPU"
    GPU = "GPU"
    ACCELERATOR = "ACCELERATOR"


@dataclass(frozen=True, kw_only=True)
class DeviceProfile:
    """Sizes of memory are in bytes."""

    name: str
    vendor: str
    platform: str
    driver_version: str
    opencl_version: str
    type: DeviceType
    compute_units: int
    clock_mhz: int
    vector_width: int
    """The floats in one native vector."""
    max_work_group_size: int
    max_work_item_sizes: tuple[int, ...]
    max_parameter_size: int
    local_memory: int
    dedicated_local_memory: bool
    """False where local memory is ordinary memory, so that staging tiles in it gains nothing."""
    global_memory: int
    max_allocation: int
    shares_host_memory: bool
    float16: bool
    """Arithmetic in float16. Every device can store it."""
    float64: bool
    int64: bool
    exact_division: bool
    """Whether float32 division and square root can be rounded correctly."""
    images: bool
    extensions: tuple[str, ...]

    @property
    def integer_dot_product(self) -> bool:
        return any(name.startswith(_DOT_PRODUCTS) for name in self.extensions)

    @property
    def sub_groups(self) -> bool:
        return any(name in ("cl_khr_subgroups", "cl_intel_subgroups") for name in self.extensions)

    def to_json(self) -> str:
        return json.dumps({"format_version": FORMAT_VERSION} | asdict(self), indent=2) + "\n"

    @staticmethod
    def from_json(text: str | bytes) -> DeviceProfile:
        try:
            stored: dict[str, Any] = dict(json.loads(text))
            if (version := stored.pop("format_version")) != FORMAT_VERSION:
                raise InputError(f"a profile of format version {version!r} needs a newer gpuacc")
            fields: dict[str, Any] = {
                name: tuple(value) if isinstance(value, list) else value
                for name, value in stored.items()
            }
            fields["type"] = DeviceType(fields["type"])
            return DeviceProfile(**fields)
        except (ValueError, TypeError, KeyError) as error:
            raise InputError(f"not a device profile: {error!r}") from None

    def fits(self, work_group: tuple[int, ...], local_bytes: int = 0) -> bool:
        """Whether a work-group of this shape, using this much local memory, can launch."""
        items = 1
        for size, limit in zip(work_group, self.max_work_item_sizes, strict=False):
            if size > limit:
                return False
            items *= size
        return items <= self.max_work_group_size and local_bytes <= self.local_memory
