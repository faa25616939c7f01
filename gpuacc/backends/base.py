"""The protocol that every backend follows."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from gpuacc.devices import Device
from gpuacc.errors import DeviceError
from gpuacc.graph import Array, Layer, Network, Shape, TensorInfo
from gpuacc.layers.opaque import Opaque
from gpuacc.module.format import HostLayers
from gpuacc.module.kernels import Kernels

Progress: TypeAlias = Callable[[int, int], None]
"""Called with the kernels that are ready, and their total."""


class LayersRefused(DeviceError):
    """A driver built no kernel for some layers. Its backend now refuses `count` more."""

    def __init__(self, message: str, count: int = 0) -> None:
        super().__init__(message)
        self.count = count


class StaleCommand(DeviceError):
    """What came from the cache cannot serve, so the model must be compiled anew."""


@dataclass(frozen=True)
class Support:
    """True if there is no reason against it."""

    reasons: tuple[str, ...]

    def __bool__(self) -> bool:
        return not self.reasons


class DeviceArray:  # No ABC, which would make each run's many `isinstance` slow.
    """A result that stays where it was computed. It never changes.

    Any model takes it as an input, and `numpy.asarray` copies it to the host.
    """

    def __init__(self, shape: Shape, dtype: np.dtype[Any]) -> None:
        self.shape, self.dtype = shape, dtype

    @abstractmethod
    def read(self) -> Array:
        """A copy on the host."""

    def prefix(self, axis: int, length: int) -> DeviceArray:
        """Its first `length` places along an axis."""
        return HostArray(self.read().take(range(length), axis))

    def stacked_with(self, others: Sequence[Value]) -> Value:
        """Itself and then the others, along a new first axis."""
        return np.stack([self, *others])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError("a DeviceArray cannot be seen from the host without a copy")
        return np.asarray(self.read(), dtype)

    def __repr__(self) -> str:
        return f"DeviceArray({self.dtype.name}{list(self.shape)})"


class HostArray(DeviceArray):
    """A result that was asked for on the device, and that CpuRef computed."""

    def __init__(self, values: Array) -> None:
        super().__init__(values.shape, values.dtype)
        self._values = values

    def read(self) -> Array:
        return self._values.copy()


Value: TypeAlias = Array | DeviceArray


class Executable(ABC):
    """A command that is ready to run."""

    command: Kernels | HostLayers
    launches: int = 0
    """The kernels in one run."""

    @abstractmethod
    def run(
        self, inputs: Sequence[Value], sizes: Sequence[int] | None = None, kept: Sequence[bool] = ()
    ) -> list[Any]:
        """Takes contiguous arrays of the inputs' exact types. Safe to call from several threads.

        `sizes` are the symbols' values, by default those that it was prepared for. The outputs that
        are `kept` may stay on the device, and need not be finished until `Backend.wait`.
        """

    def memory(self) -> dict[object, int]:
        """The bytes of each piece of device memory that the last run used. Others may share it."""
        return {}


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

    def needs_loop(self, layer: Layer, inputs: Sequence[TensorInfo]) -> bool:
        """Whether a layer that it supports must come to it as a loop of simpler ones."""
        return False

    @abstractmethod
    def prepare(self, network: Network, progress: Progress | None = None) -> Executable:
        """Compiles a network that has no control layer, and loads it."""

    @abstractmethod
    def load(self, command: Any, sizes: Sequence[int], progress: Progress | None) -> Executable:
        """Loads the `command` of what `prepare` gave, in this process or in another."""

    def wait(self) -> None:  # noqa: B027
        """Returns once all that was started has finished."""

    def identity(self) -> object:
        """Plain data about all that decides what it compiles, or `None` if that cannot be told."""
        return self.name
