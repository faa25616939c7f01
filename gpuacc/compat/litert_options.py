"""The options of LiteRT's `CompiledModel`. They steer its accelerators, and do nothing here."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import IntEnum, IntFlag
from types import SimpleNamespace
from typing import Self


class HardwareAccelerator(IntFlag):
    CPU = 1
    GPU = 2
    NPU = 4


class CpuKernelMode(IntEnum):
    DELEGATE = 0
    REFERENCE = 1
    BUILTIN = 2


class CpuOptions(SimpleNamespace): ...


class GpuOptions(SimpleNamespace): ...


class QualcommOptions(SimpleNamespace): ...


class IntelOpenVinoOptions(SimpleNamespace): ...


class EnvironmentOptions(SimpleNamespace): ...


@dataclass
class Options:
    hardware_accelerators: HardwareAccelerator = HardwareAccelerator.CPU
    cpu_options: CpuOptions = field(default_factory=CpuOptions)
    gpu_options: GpuOptions = field(default_factory=GpuOptions)
    qualcomm_options: QualcommOptions = field(default_factory=QualcommOptions)
    intel_openvino_options: IntelOpenVinoOptions = field(default_factory=IntelOpenVinoOptions)

    @classmethod
    def create(cls) -> Self:
        return cls()


@dataclass
class Environment:
    options: object

    @classmethod
    def create(cls, options: object = None, **paths: str | None) -> Self:
        return cls(options or EnvironmentOptions(**paths))

    def close(self) -> None:
        """An environment holds nothing to release."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()
