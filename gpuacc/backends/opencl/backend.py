"""The backend that runs layers in OpenCL kernels.

The compiler is imported on first use, since a start from the cache needs none of it.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from gpuacc.backends.base import Backend, Executable, Progress, Stager, StaleCommand
from gpuacc.backends.opencl import calibration
from gpuacc.backends.opencl.compiler.target import Target, any_path
from gpuacc.backends.opencl.fallbacks import Fallbacks
from gpuacc.backends.opencl.runtime.context import Context
from gpuacc.backends.opencl.runtime.errors import KernelRefused, WorkGroupTooLarge, driver_errors
from gpuacc.backends.opencl.runtime.executor import Executor, compile_step, load_step
from gpuacc.backends.opencl.runtime.launchers import default_launchers
from gpuacc.backends.opencl.runtime.staging import Staging
from gpuacc.backends.opencl.selftest import SelfTest
from gpuacc.backends.opencl.tuning.results import TunedSchedules
from gpuacc.devices import Device, DeviceProfile, devices
from gpuacc.devices.verdicts import failed_paths, is_trusted, verdicts_of
from gpuacc.errors import DeviceError
from gpuacc.graph import Array, Layer, Network, TensorInfo
from gpuacc.graph.sizes import typical
from gpuacc.layers.opaque import Opaque
from gpuacc.module.constants import Keep
from gpuacc.module.kernels import Kernels

if TYPE_CHECKING:
    from gpuacc.backends.opencl.compiler.plan import Plan
    from gpuacc.backends.opencl.tuning.tuner import Effort, Tuning

_FEWEST_CALIBRATED_ELEMENTS = 2**21


class OpenClBackend(Backend):
    """With a profile alone it checks support and plans; with a device it also runs."""

    def __init__(
        self,
        name: str,
        profile: DeviceProfile,
        device: Device | None = None,
        precision: str = "fp32",
        keep_float32: Collection[str] = (),
    ) -> None:
        self.name, self.device = name, device
        self._tuned = TunedSchedules(profile, name, precision)
        selftest = SelfTest(device, name, profile) if device else None
        self.fallbacks = Fallbacks(selftest.finds_fault if selftest else None)
        target = Target.of(name, profile, precision)
        self._calibrates = bool(device and profile == device.profile and not target.for_cpu)
        """Whether the plans are for the device itself, and not for one that it stands in for."""
        self.target = replace(
            target,
            profile=calibration.with_stored(device) if device and self._calibrates else profile,
            chooser=self._tuned,
            keep_float32=frozenset(keep_float32),
            allows=selftest.passes if selftest else any_path,
        )
        self._context = Context(device) if device else None
        own = device and (self.target.profile if self._calibrates else device.profile)
        self.launchers = default_launchers(name, own) if own else frozenset()
        """The fast paths of the launchers that it uses, if they pass their self-tests."""

    def __reduce__(self) -> tuple[object, ...]:
        """Has a helper process open the same backend, and refuse a device that is not the same."""
        assert self.device is not None
        target = self.target
        options = "fp16" if target.half_storage else "fp32", target.keep_float32
        device = self.device.index, self.device.profile
        return _reopened, (self.name, target.profile, *device, *options)

    def refusals(self, layer: Layer, inputs: Sequence[TensorInfo]) -> list[str]:
        from gpuacc.backends.opencl.compiler.support import device_refusals

        if isinstance(layer, Opaque):
            return super().refusals(layer, inputs)
        unbuilt = self.fallbacks.refusals(layer, inputs)
        return unbuilt or device_refusals(layer, inputs, self.target)

    def weights_to_plan(self, layer: Layer, inputs: Sequence[TensorInfo]) -> Sequence[TensorInfo]:
        from gpuacc.passes.large_weights import first_piece

        return first_piece(layer, inputs, self.target.profile.max_allocation)

    def memory_refusals(self, needed: int) -> list[str]:
        memory = self.target.profile.global_memory
        if needed <= memory:
            return []
        return [f"the model would need {needed:,} bytes, over the device's memory of {memory:,}"]

    def needs_loop(self, layer: Layer, inputs: Sequence[TensorInfo]) -> bool:
        from gpuacc.backends.opencl.compiler.support import needs_loop

        return needs_loop(layer, inputs, self.target)

    def identity(self) -> object:
        target = self.target
        if not self.device or target.chooser is not self._tuned or self.fallbacks.were_needed:
            return None
        options = target.half_storage, sorted(target.keep_float32), self._tuned.results
        verdicts = is_trusted(), sorted(failed_paths(self.device.profile))
        return self.name, self.device.profile, target.profile, options, verdicts

    def load(self, command: Kernels, sizes: Sequence[int], progress: Progress | None) -> Executable:
        try:
            may_launch = self._may_launch
            return load_step(command, self._running(), sizes, may_launch, progress, is_known=True)
        except (KernelRefused, WorkGroupTooLarge) as error:
            raise StaleCommand(str(error)) from error

    def wait(self) -> None:
        if self._context and self._context.pending:
            with driver_errors(self._context.device, "to run the model"):
                self._context.wait()

    def stager(self) -> Stager | None:
        """A CPU's kernels take the cores that would do the overlapping work."""
        return None if self.target.for_cpu else Staging(self._running())

    def prepare(
        self, network: Network, progress: Progress | None = None, keep: Keep | None = None
    ) -> Executable:
        return self.bind(network, progress, is_plain=False, keep=keep)[1]

    def compile(self, network: Network, keep: Keep) -> Kernels:
        from gpuacc.backends.opencl.compiler.linking import link
        from gpuacc.backends.opencl.compiler.plan import Plan

        command = link(Plan.of(network, self.target), self.name, keep)
        compile_step(command, self._running(), self._may_launch)
        return command

    def tune(self, network: Network, inputs: Sequence[Array], effort: Effort) -> Tuning:
        from gpuacc.backends.opencl.loading import plan_and_load
        from gpuacc.backends.opencl.tuning.tuner import Tuner

        context = self._running()
        self._calibrate_for(network, effort.progress)
        bind = partial(plan_and_load, network, self.name, context)
        verdicts = verdicts_of(context.device.profile)
        return Tuner(bind, self.target, self._tuned, network, inputs, effort, verdicts).search()

    def bind(
        self,
        network: Network,
        progress: Progress | None = None,
        is_plain: bool = True,
        keep: Keep | None = None,
    ) -> tuple[Plan, Executor]:
        """Returns what `prepare` does, and its plan. A plain launcher lets kernels be watched."""
        from gpuacc.backends.opencl.loading import plan_and_load

        self._calibrate_for(network, progress)
        attempt = partial(plan_and_load, network, self.name, self._running(), progress=progress)
        may_launch = None if is_plain else self._may_launch
        attempt = partial(attempt, may_launch=may_launch, keep=keep)
        return self.fallbacks.bind(network, self.target, attempt)

    def _may_launch(self, path: str) -> bool:
        return path in self.launchers and self.target.allows(path)

    def _calibrate_for(self, network: Network, progress: Progress | None) -> None:
        """Calibrates the device, unless the network is too small to repay the wait."""
        if self.device and self._calibrates and not self.target.profile.calibration:
            tensors = {x for node in network.nodes for x in (*node.inputs, *node.outputs)}
            if sum(typical(x.info.size) for x in tensors) >= _FEWEST_CALIBRATED_ELEMENTS:
                profile = calibration.calibrated(self.device, progress)
                self.target = replace(self.target, profile=profile)
                self.launchers |= default_launchers(self.name, profile)

    def _running(self) -> Context:
        if self._context is None:
            raise DeviceError(f"{self.target.profile.name} is a profile, and cannot run a model")
        return self._context


def _reopened(
    name: str,
    profile: DeviceProfile,
    index: int,
    own_profile: DeviceProfile,
    precision: str,
    keep_float32: Collection[str],
) -> OpenClBackend:
    if (device := devices()[index]).profile != own_profile:
        raise DeviceError(f"device {index} is not {own_profile.name} in this process")
    return OpenClBackend(name, profile, device, precision, keep_float32)
