"""An NNAPI driver, modelled on Arm NN's driver for Android."""

from __future__ import annotations

import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path

from gpuacc import runtime
from gpuacc.backends.base import Backend
from gpuacc.backends.opencl.tuning.tuner import Effort
from gpuacc.backends.policy import open_backends
from gpuacc.devices import Device, DeviceChoice, DeviceType, device_type_from_backends
from gpuacc.errors import InputError, UnsupportedError
from gpuacc.frontends.nnapi import Model, NnapiSource, Operand, OperandType
from gpuacc.nnapi import support
from gpuacc.nnapi.prepared import PreparedModel


@dataclass(frozen=True)
class Capabilities:
    """What a driver offers. It has no figures of speed or power, since none were measured."""

    device_type: DeviceType
    backends: tuple[str, ...]
    """The backends' names in order of preference, without those that have no device."""
    devices: tuple[str, ...]
    """The names of the backends' OpenCL devices."""
    operand_types: tuple[OperandType, ...]
    relaxes_float32: bool
    """Whether a model that allows it runs in float16."""


class Driver:
    """Checks and compiles NNAPI models. `backends` and `device` are as for `gpuacc.load`.

    `precision="fp16"` applies only to models that allow relaxed computation.
    `unsupported_operations` has indices that are refused in every model, to test a partitioner.
    With a `tuning_level`, a model whose input shapes are declared is tuned as it is compiled.
    `cache_folder` holds the compiled programs, in place of the user's cache folder.
    """

    def __init__(
        self,
        backends: Sequence[str] | None = None,
        device: DeviceChoice | None = None,
        *,
        precision: str = "fp32",
        unsupported_operations: Collection[int] = (),
        tuning_level: str | None = None,
        cache_folder: str | os.PathLike[str] | None = None,
    ) -> None:
        if tuning_level is not None:
            Effort.of(tuning_level, None, None)  # Refuses an unknown level.
        opened = open_backends(backends, device, precision)
        folder = None if cache_folder is None else Path(cache_folder).resolve()
        self._exact = [_reopened(backend, "fp32", folder) for backend in opened]
        self._relaxed = [_reopened(backend, precision, folder) for backend in opened]
        self._relaxes = precision == "fp16" and any(backend.device for backend in opened)
        self._warns_of_fallback = backends is None
        self._tuning_level = tuning_level
        self._forced = frozenset(unsupported_operations)

    @property
    def device_type(self) -> DeviceType:
        """The type of the first backend's device."""
        return device_type_from_backends([backend.name for backend in self._exact])

    def get_capabilities(self) -> Capabilities:
        samples = (
            Operand(kind, (1,) * kind.is_tensor, scale=1, channel_scales=(1,))
            for kind in OperandType
        )
        return Capabilities(
            self.device_type,
            tuple(backend.name for backend in self._exact),
            tuple(dict.fromkeys(backend.device.name for backend in self._exact if backend.device)),
            tuple(
                o.type
                for o in samples
                if o.type is OperandType.MODEL or support.holds(self._exact, o)
            ),
            self._relaxes,
        )

    def get_supported_operations(self, model: Model) -> list[bool]:
        """Returns whether each operation is supported, in the order in which they were added."""
        return [not reasons for reasons in self.get_refusals(model)]

    def get_refusals(self, model: Model) -> list[list[str]]:
        """Returns, for each operation, every reason why it is not supported."""
        if not isinstance(model, Model):
            raise InputError(f"the driver takes a gpuacc.nnapi.Model, not {type(model).__name__}")
        found = support.refusals(model.finish(), self._backends_for(model))
        forced = ["it is listed in unsupported_operations"]
        return [reasons + forced * (at in self._forced) for at, reasons in enumerate(found)]

    def prepare_model(self, model: Model) -> PreparedModel:
        """Checks a model, and compiles as much of it as is known without an execution's inputs."""
        refusals = enumerate(self.get_refusals(model))
        if lines := [f"{model.label(at)}: {why}" for at, reasons in refusals for why in reasons]:
            raise UnsupportedError("\n  ".join(["some operations are not supported:", *lines]))
        return PreparedModel(model, partial(self._load, self._backends_for(model)))

    def _load(self, backends: Sequence[Backend], source: NnapiSource) -> runtime.Model:
        loaded = runtime.Model(source, backends, {}, warn_of_fallback=self._warns_of_fallback)
        if self._tuning_level and not any(info.is_dynamic for info in source.inputs.values()):
            loaded.tune(self._tuning_level)
        return loaded

    def _backends_for(self, model: Model) -> list[Backend]:
        return self._relaxed if model.relaxed else self._exact


def _reopened(backend: Backend, precision: str, folder: Path | None) -> Backend:
    device = _caching_in(backend.device, folder) if backend.device and folder else backend.device
    return open_backends([backend.name], device, precision)[0]


@cache
def _caching_in(device: Device, folder: Path) -> Device:
    """Returns the device with its kernel cache in `folder`.

    The result is memoized, so drivers with the same folder share a context and its kernels.
    """
    return replace(device, cache=folder)
