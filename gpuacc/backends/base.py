"""The protocol that every backend follows."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from gpuacc.devices import Device
from gpuacc.errors import DeviceError
from gpuacc.graph import Array, Layer, Network, TensorInfo
from gpuacc.layers.opaque import Opaque

Progress: TypeAlias = Callable[[int, int], None]
"""Called with the kernels that are ready, and their total."""


class LayersRefused(DeviceError):
    """A driver built no kernel for some layers. Its backend now refuses `count` more."""

    def __init__(self, message: str, count: int = 0) -> None:
        super().__init__(message)
        self.count = count


@dataclass(frozen=True)
class Support:
    """True if there is no reason against it."""

    reasons: tuple[str, ...]

    def __bool__(self) -> bool:
        return not self.reasons


class Executable(ABC):
    """A network that is ready to run."""

    launches: int = 0
    """The kernels in one run."""
    device_bytes: int = 0

    @abstractmethod
    def run(self, inputs: Sequence[Array]) -> list[Array]:
        """Takes contiguous arrays of the inputs' exact types. Safe to call from several threads."""

    def rest(self) -> None:  # noqa: B027
        """Frees the memory that it works in, until the next run."""


class Backend(ABC):
    name: str
    device: Device | None = None

    def is_supported(self, layer: Layer, input_infos: Sequence[TensorInfo]) -> Support:
        """Whether the layer compiles and runs with these inputs, and every reason if not."""
        return Support(tuple(layer.problems(input_infos) + self.refusals(layer, input_infos)))

    def refusals(self, layer: Layer, inputs: Sequence[TensorInfo]) -> list[str]:
        """The reasons that are this backend's own. The layer may be invalid as well."""
        return layer.refusals(self.name, self.device) if isinstance(layer, Opaque) else []

    def memory_refusals(self, needed: int) -> list[str]:
        """The reasons against holding this many bytes at once."""
        return []

    def unrolled_layers(self, layer: Layer, inputs: Sequence[TensorInfo]) -> int:
        """How many layers the backend makes of the steps of one that it supports."""
        return 0

    @abstractmethod
    def prepare(self, network: Network, progress: Progress | None = None) -> Executable: ...
