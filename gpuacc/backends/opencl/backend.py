"""The backend that runs layers in OpenCL kernels."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial

from gpuacc.backends.base import Backend, Executable, Progress
from gpuacc.backends.opencl.compiler import driver_errors
from gpuacc.backends.opencl.executor import Executor, WorkGroupTooLarge
from gpuacc.backends.opencl.fallbacks import Fallbacks
from gpuacc.backends.opencl.plan import Plan
from gpuacc.backends.opencl.support import device_refusals, unrolled_layers
from gpuacc.backends.opencl.target import Target, any_path
from gpuacc.backends.opencl.tuned import TunedSchedules
from gpuacc.backends.opencl.tuner import Effort, Tuner, Tuning
from gpuacc.backends.opencl.weights import Weights
from gpuacc.backends.selftest import SelfTest
from gpuacc.devices import Device, DeviceProfile
from gpuacc.devices.vendors import quirks_of
from gpuacc.devices.verdicts import verdicts_of
from gpuacc.errors import DeviceError
from gpuacc.graph import Array, Layer, Network, TensorInfo
from gpuacc.layers.opaque import Opaque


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
        self.fallbacks = Fallbacks(selftest)
        self.target = Target(
            profile,
            for_cpu=name == "CpuAcc" and not quirks_of(profile).most_loop_steps,
            half_storage=precision == "fp16",
            chooser=self._tuned,
            keep_float32=frozenset(keep_float32),
            allows=selftest.passes if selftest else any_path,
        )
        self._weights = device and Weights(device)

    def refusals(self, layer: Layer, inputs: Sequence[TensorInfo]) -> list[str]:
        if isinstance(layer, Opaque):
            return super().refusals(layer, inputs)
        return self.fallbacks.refusals(layer, inputs) or device_refusals(layer, inputs, self.target)

    def memory_refusals(self, needed: int) -> list[str]:
        memory = self.target.profile.global_memory
        if needed <= memory:
            return []
        return [f"the model would need {needed:,} bytes, over the device's memory of {memory:,}"]

    def unrolled_layers(self, layer: Layer, inputs: Sequence[TensorInfo]) -> int:
        return unrolled_layers(layer, inputs, self.target)

    def prepare(self, network: Network, progress: Progress | None = None) -> Executable:
        return self.bind(network, progress)[1]

    def tune(self, network: Network, inputs: Sequence[Array], effort: Effort) -> Tuning:
        bind = partial(self._bind_for, network, None)
        verdicts = verdicts_of((self.device or self.target).profile)
        return Tuner(bind, self.target, self._tuned, network, inputs, effort, verdicts).search()

    def bind(self, network: Network, progress: Progress | None = None) -> tuple[Plan, Executor]:
        """What `prepare` gives, and the plan that it follows."""
        return self.fallbacks.bind(network, self.target, partial(self._bind_for, network, progress))

    def _bind_for(
        self, network: Network, progress: Progress | None, target: Target
    ) -> tuple[Plan, Executor]:
        if not (self.device and self._weights):
            raise DeviceError(f"{self.target.profile.name} is a profile, and cannot run a model")
        while True:
            try:
                with driver_errors(self.device, "to prepare the model"):
                    plan = Plan.of(network, target)
                    return plan, Executor(plan, self.device, self._weights, progress)
            except WorkGroupTooLarge as error:
                smaller = replace(target.profile, max_work_group_size=error.limit)
                target = replace(target, profile=smaller)
