"""A device's capabilities as plain data: all that planning and support checks may know."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Callable
from dataclasses import MISSING, asdict, dataclass, fields, replace
from enum import StrEnum
from typing import Any

from gpuacc.devices.calibration import Calibration
from gpuacc.errors import InputError

FORMAT_VERSION = 2
"""Version 1 lacks `cpu_features` and `calibration`, whose defaults then hold."""
_DOT_PRODUCTS = ("cl_khr_integer_dot_product", "cl_arm_integer_dot_product", "cl_qcom_dot_product8")
_POSITIVE = ("compute_units", "max_parameter_size", "max_work_group_size")
_LIMITS = (
    *("max_work_group_size", "max_parameter_size", "local_memory", "global_memory"),
    *("max_allocation", "float16", "float64", "int64", "exact_division", "images"),
)


class DeviceType(StrEnum):
    CPU = "CPU"
    GPU = "GPU"
    ACCELERATOR = "ACCELERATOR"


@dataclass(frozen=True, kw_only=True)
class DeviceProfile:
    """What a device can do. Sizes of memory are in bytes."""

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
    """Whether the device computes in float16. Every device can store it."""
    float64: bool
    int64: bool
    exact_division: bool
    """Whether float32 division and square root can be rounded correctly."""
    images: bool
    extensions: tuple[str, ...]
    cpu_features: tuple[str, ...] = ()
    """The sets of vector instructions that a CPU has, as `processor.py` names them."""
    source: str = "the driver"
    """Where the values come from."""
    assumed: tuple[str, ...] = ()
    """The fields that the source did not show."""
    calibration: Calibration | None = None
    """What timing a GPU's kernels on the device found. Without it, the vendor table is believed."""

    def factor(self, name: str) -> float:
        """Returns the calibration's correction to the cost model's constant or trait `name`."""
        return self.calibration.by_name.get(name, 1.0) if self.calibration else 1.0

    @property
    def integer_dot_product(self) -> bool:
        return any(name.startswith(_DOT_PRODUCTS) for name in self.extensions)

    @property
    def sub_groups(self) -> bool:
        return any(name in ("cl_khr_subgroups", "cl_intel_subgroups") for name in self.extensions)

    def to_dict(self) -> dict[str, Any]:
        return asdict(self) | {"calibration": self.calibration and self.calibration.to_dict()}

    def to_json(self) -> str:
        return json.dumps({"format_version": FORMAT_VERSION} | self.to_dict(), indent=2) + "\n"

    @staticmethod
    def from_json(text: str | bytes) -> DeviceProfile:
        try:
            stored = json.loads(text, object_pairs_hook=_without_repeats)
        except (ValueError, RecursionError) as error:
            raise InputError(f"not a device profile, since it is not JSON: {error}") from None
        if not isinstance(stored, dict) or "format_version" not in stored:
            raise InputError("not a device profile: `gpuacc devices --save FILE` writes one")
        if (version := stored.pop("format_version")) not in range(1, FORMAT_VERSION + 1):
            raise InputError(
                f"this gpuacc reads profiles up to version {FORMAT_VERSION}, "
                f"not version {version!r}"
            )
        known = {field.name: field for field in fields(DeviceProfile)}
        faults = [f"{name!r} is not a field" for name in stored if name not in known]
        for name, field in known.items():
            wanted, accepts = _FIELD_TYPES[str(field.type)]
            if name not in stored and field.default is MISSING:
                faults.append(f"{name} is missing")
            elif name in stored and not accepts(stored[name]):
                faults.append(f"{name} is {json.dumps(stored[name])}, not {wanted}")
        faults += [f"{name} is 0" for name in _POSITIVE if stored.get(name) == 0]
        if faults:
            raise InputError(f"not a valid device profile: {'; '.join(faults)}")
        values: dict[str, Any] = {n: tuple(v) if type(v) is list else v for n, v in stored.items()}
        values["type"] = DeviceType(values["type"])
        if values.get("calibration"):
            values["calibration"] = Calibration.from_dict(values["calibration"])
        return DeviceProfile(**values)

    def within(self, device: DeviceProfile) -> DeviceProfile:
        """Returns this profile, less whatever the device that stands in for it cannot do."""
        common: dict[str, Any] = {n: min(getattr(self, n), getattr(device, n)) for n in _LIMITS}
        axes = tuple(map(min, self.max_work_item_sizes, device.max_work_item_sizes))
        extensions = tuple(name for name in self.extensions if name in device.extensions)
        common["cpu_features"] = tuple(n for n in self.cpu_features if n in device.cpu_features)
        return replace(self, max_work_item_sizes=axes, extensions=extensions, **common)

    def fits(self, work_group: tuple[int, ...], local_bytes: int = 0) -> bool:
        """Whether a work-group of this shape, using this much local memory, can launch."""
        items = 1
        for size, limit in zip(work_group, self.max_work_item_sizes, strict=False):
            if size > limit:
                return False
            items *= size
        return items <= self.max_work_group_size and local_bytes <= self.local_memory


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if repeated := [name for name, n in Counter(name for name, _ in pairs).items() if n > 1]:
        raise InputError(f"not a valid device profile: {repeated[0]!r} is given twice")
    return dict(pairs)


def _is_count(value: object) -> bool:
    return type(value) is int and 0 <= value < 2**64


_FIELD_TYPES: dict[str, tuple[str, Callable[[Any], bool]]] = {
    "str": ("text", lambda value: isinstance(value, str)),
    "int": ("a whole number", _is_count),
    "bool": ("true or false", lambda value: isinstance(value, bool)),
    "DeviceType": (" or ".join(DeviceType), lambda value: value in list(DeviceType)),
    "Calibration | None": (
        "null, or the positive rates and factors that `gpuacc calibrate` finds",
        lambda value: value is None or Calibration.is_valid(value),
    ),
    "tuple[int, ...]": (
        "a list of three whole numbers",
        lambda value: isinstance(value, list) and len(value) >= 3 and all(map(_is_count, value)),
    ),
    "tuple[str, ...]": (
        "a list of names",
        lambda value: isinstance(value, list) and all(isinstance(item, str) for item in value),
    ),
}
