"""ONNX Runtime's descriptions of devices and memory. They are accepted, and choose nothing."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import IntEnum

from gpuacc.compat.ort_errors import InvalidArgument


class OrtAllocatorType(IntEnum):
    INVALID = -1
    ORT_DEVICE_ALLOCATOR = 0
    ORT_ARENA_ALLOCATOR = 1


class OrtMemType(IntEnum):
    CPU_INPUT = -2
    CPU_OUTPUT = -1
    CPU = -1
    DEFAULT = 0


class OrtDeviceMemoryType(IntEnum):
    DEFAULT = 0
    HOST_ACCESSIBLE = 5


class OrtMemoryInfoDeviceType(IntEnum):
    CPU = 0
    GPU = 1
    FPGA = 2
    NPU = 3


class OrtHardwareDeviceType(IntEnum):
    CPU = 0
    GPU = 1
    NPU = 2


class OrtDeviceVendorId(IntEnum):
    NONE = 0
    AMD = 0x1002
    NVIDIA = 0x10DE
    ARM = 0x13B5
    MICROSOFT = 0x1414
    HUAWEI = 0x19E5
    QUALCOMM = 0x5143
    INTEL = 0x8086


class OrtExecutionProviderDevicePolicy(IntEnum):
    DEFAULT = 0
    PREFER_CPU = 1
    PREFER_NPU = 2
    PREFER_GPU = 3
    MAX_PERFORMANCE = 4
    MAX_EFFICIENCY = 5
    MIN_OVERALL_POWER = 6


PROVIDER = "CPUExecutionProvider"
"""The provider that the stand-ins report. Libraries pass plain NumPy arrays to this provider."""
_NAMED_DEVICES = {
    "cpu": (OrtMemoryInfoDeviceType.CPU, OrtDeviceVendorId.NONE),
    "gpu": (OrtMemoryInfoDeviceType.GPU, OrtDeviceVendorId.NONE),
    "webgpu": (OrtMemoryInfoDeviceType.GPU, OrtDeviceVendorId.NONE),
    "cuda": (OrtMemoryInfoDeviceType.GPU, OrtDeviceVendorId.NVIDIA),
    "dml": (OrtMemoryInfoDeviceType.GPU, OrtDeviceVendorId.MICROSOFT),
    "npu": (OrtMemoryInfoDeviceType.NPU, OrtDeviceVendorId.NONE),
    "cann": (OrtMemoryInfoDeviceType.NPU, OrtDeviceVendorId.HUAWEI),
}


class OrtDevice:
    """Stands in for the public `OrtDevice`, which `make` builds, and for that of `capi`."""

    def __init__(self, device_type: int, memory_type: int, *vendor_and_index: int) -> None:
        self._type, self._memory = int(device_type), int(memory_type)
        *_, self._vendor, self._index = 0, *map(int, vendor_and_index)

    @classmethod
    def make(cls, ort_device_name: str, device_id: int, vendor_id: int = -1) -> OrtDevice:
        if ort_device_name not in _NAMED_DEVICES:
            raise InvalidArgument(f"{ort_device_name!r} is not one of {list(_NAMED_DEVICES)}")
        kind, usual_vendor = _NAMED_DEVICES[ort_device_name]
        vendor = usual_vendor if vendor_id < 0 else vendor_id
        return cls(kind, cls.default_memory(), vendor, device_id)

    @staticmethod
    def cpu() -> int:
        return OrtMemoryInfoDeviceType.CPU.value

    @staticmethod
    def cuda() -> int:
        return OrtMemoryInfoDeviceType.GPU.value

    @staticmethod
    def default_memory() -> int:
        return OrtDeviceMemoryType.DEFAULT.value

    def device_id(self) -> int:
        return self._index

    def device_type(self) -> int:
        return self._type

    def device_vendor_id(self) -> int:
        return self._vendor

    def device_mem_type(self) -> int:
        return self._memory


@dataclass(frozen=True)
class OrtMemoryInfo:
    name: str = "Cpu"
    allocator_type: OrtAllocatorType = OrtAllocatorType.ORT_DEVICE_ALLOCATOR
    device_id: int = 0
    mem_type: OrtMemType = OrtMemType.DEFAULT
    device_mem_type: OrtDeviceMemoryType = OrtDeviceMemoryType.DEFAULT
    device_vendor_id: int = 0

    @classmethod
    def create_v2(
        cls,
        name: str,
        device_type: OrtMemoryInfoDeviceType,
        vendor_id: int,
        device_id: int,
        device_mem_type: OrtDeviceMemoryType,
        alignment: int,
        allocator_type: OrtAllocatorType,
    ) -> OrtMemoryInfo:
        return cls(name, allocator_type, device_id, OrtMemType.DEFAULT, device_mem_type, vendor_id)


class OrtArenaCfg:
    """Takes a dict of settings, or the first four as numbers. A setting of -1 is the default."""

    max_mem = 0
    arena_extend_strategy = initial_chunk_size_bytes = max_dead_bytes_per_chunk = -1
    initial_growth_chunk_size_bytes = max_power_of_two_extend_bytes = -1

    def __init__(self, first: dict[str, int] | int, *others: int) -> None:
        if isinstance(first, dict):
            vars(self).update(first)
        else:
            self.max_mem, self.arena_extend_strategy = first, others[0]
            self.initial_chunk_size_bytes, self.max_dead_bytes_per_chunk = others[1:]


@dataclass(frozen=True)
class OrtHardwareDevice:
    type: OrtHardwareDeviceType = OrtHardwareDeviceType.CPU
    vendor: str = "gpuacc"
    vendor_id: int = 0
    device_id: int = 0
    metadata: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class OrtEpDevice:
    """The only execution provider's device. It reports host memory, whichever device computes."""

    ep_name: str = PROVIDER
    ep_vendor: str = "gpuacc"
    ep_metadata: dict[str, str] = field(default_factory=dict)
    ep_options: dict[str, str] = field(default_factory=dict)
    device: OrtHardwareDevice = field(default_factory=OrtHardwareDevice)

    def memory_info(self, memory_type: OrtDeviceMemoryType) -> OrtMemoryInfo:
        return OrtMemoryInfo()
