"""The protocol that every backend follows."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias

import numpy as np

from gpuacc.devices import Device
from gpuacc.errors import DeviceError
from gpuacc.graph import Array, Layer, Network, Shape, TensorInfo
from gpuacc.layers.opaque import Opaque
from gpuacc.module.constants import Keep
from gpuacc.module.format import HostLayers
from gpuacc.module.kernels import Kernels

Progress: TypeAlias = Callable[[int, int], None]
"""A callback that gets the number of kernels that are ready, and the total number."""


class LayersRefused(DeviceError):
    """The driver could not build some layers' kernels. The backend now refuses `count` more."""

    def __init__(self, message: str, count: int = 0) -> None:
        super().__init__(message)
        self.count = count


class StaleCommand(DeviceError):
    """A command from the cache cannot be used, so the model must be compiled again."""


@dataclass(frozen=True)
class Support:
    """A backend's answer about a layer. It is true if there is no reason to refuse the layer."""

    reasons: tuple[str, ...]

    def __bool__(self) -> bool:
        return not self.reasons


class DeviceArray:  # Not an ABC, which would slow each run's many `isinstance` calls.
    """A result that stays where it was computed. It never changes.

    Any model takes it as an input, and `numpy.asarray` copies it to the host.
    """

    def __init__(self, shape: Shape, dtype: np.dtype[Any]) -> None:
        self.shape, self.dtype = shape, dtype

    @abstractmethod
    def read(self) -> Array:
        """Returns a copy of the array in host memory."""

    def prefix(self, axis: int, length: int) -> DeviceArray:
        """Returns the first `length` entries along an axis."""
        return HostArray(self.read().take(range(length), axis))

    def withdraw(self, count: int) -> None:
        """Gives up this array for good, so that its last `count` rows may be written anew."""

    def stacked_with(self, others: Sequence[Value]) -> Value:
        """Stacks this array and `others` along a new first axis."""
        return np.stack([self, *others])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError("a DeviceArray cannot be seen from the host without a copy")
        return np.asarray(self.read(), dtype)

    def __repr__(self) -> str:
        return f"DeviceArray({self.dtype.name}{list(self.shape)})"


class HostArray(DeviceArray):
    """A host array that stands in for a result that the caller asked to keep on the device."""

    def __init__(self, values: Array) -> None:
        super().__init__(values.shape, values.dtype)
        self._values = values

    def read(self) -> Array:
        return self._values.copy()


Value: TypeAlias = Array | DeviceArray
Collector: TypeAlias = Callable[[Sequence[Value]], list[Array]]
Check: TypeAlias = Callable[[], None]
"""Waits for a run's kernels, and raises if they met invalid data."""
deferred_checks: ContextVar[list[Check] | None] = ContextVar("deferred_checks", default=None)
"""While this holds a list, a run whose results are all kept leaves its check there, and returns."""


class Executable(ABC):
    """A command that is ready to run."""

    command: Kernels | HostLayers
    launches: int = 0
    """The number of kernels that one run launches."""

    @abstractmethod
    def run(
        self, inputs: Sequence[Value], sizes: Sequence[int] | None = None, kept: Sequence[bool] = ()
    ) -> list[Any]:
        """Runs on contiguous arrays of the inputs' exact types. Safe to call from several threads.

        `sizes` are the symbols' values, by default those that the command was prepared for. An
        output whose flag in `kept` is set may stay on the device, and need not be finished until
        `Backend.wait` returns.
        """

    def memory(self) -> dict[object, int]:
        """Returns the size in bytes of each piece of device memory that the last run used.

        Executables that share a piece give it the same key.
        """
        return {}


class Stager(Protocol):
    """Moves the inputs and results of one run while a device works on another."""

    def send(self, array: Array) -> DeviceArray:
        """Returns a copy on the device, which the caller holds until its run is finished."""

    def collector(self) -> Collector:
        """Returns a function that waits for the work started so far, and then fetches results."""


class Backend(ABC):
    name: str
    device: Device | None = None

    def is_supported(self, layer: Layer, input_infos: Sequence[TensorInfo]) -> Support:
        """Whether the layer compiles and runs with these inputs, and every reason if not."""
        return Support(tuple(layer.problems(input_infos) + self.refusals(layer, input_infos)))

    def refusals(self, layer: Layer, inputs: Sequence[TensorInfo]) -> list[str]:
        """Returns this backend's own reasons to refuse a layer, which may also be invalid."""
        return layer.refusals(self.name, self.device) if isinstance(layer, Opaque) else []

    def weights_to_plan(self, layer: Layer, inputs: Sequence[TensorInfo]) -> Sequence[TensorInfo]:
        """Returns the inputs to ask `refusals` about, for a layer whose weights are constant."""
        return inputs

    def memory_refusals(self, needed: int) -> list[str]:
        """Returns the reasons why the device cannot hold `needed` bytes at once."""
        return []

    def needs_loop(self, layer: Layer, inputs: Sequence[TensorInfo]) -> bool:
        """Whether this backend runs a supported layer only as a loop of simpler layers."""
        return False

    @abstractmethod
    def prepare(
        self, network: Network, progress: Progress | None = None, keep: Keep | None = None
    ) -> Executable:
        """Compiles a network that has no control layer, and loads it."""

    def compile(self, network: Network, keep: Keep) -> Kernels | HostLayers:
        """Compiles such a network for `load` in another process."""
        return self.prepare(network).command

    @abstractmethod
    def load(self, command: Any, sizes: Sequence[int], progress: Progress | None) -> Executable:
        """Loads the `command` of an executable that `prepare` made, in this process or another."""

    def wait(self) -> None:  # noqa: B027
        """Waits until all work that this backend has started is finished."""

    def stager(self) -> Stager | None:
        """Returns a new stager, if this backend's runs gain by one."""
        return None

    def identity(self) -> object:
        """Returns a cache key of everything that affects compiled code, or `None` if unknown."""
        return self.name
