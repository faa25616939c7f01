"""The backend that runs layers in OpenCL kernels.

The planner is imported on first use, since a start from the cache needs none of it.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from gpuacc.backends.base import Backend, Executable, Progress, StaleCommand
from gpuacc.backends.opencl.compiler.target import Target, any_path
from gpuacc.backends.opencl.fallbacks import Fallbacks, PlanRefused
from gpuacc.backends.opencl.runtime.context import Context
from gpuacc.backends.opencl.runtime.executor import Executor, WorkGroupTooLarge
from gpuacc.backends.opencl.runtime.launchers import chains
from gpuacc.backends.opencl.runtime.programs import KernelRefused, driver_errors
from gpuacc.backends.opencl.selftest import SelfTest
from gpuacc.backends.opencl.tuning.results import TunedSchedules
from gpuacc.devices import Device, DeviceProfile
from gpuacc.devices.vendors import quirks_of
from gpuacc.devices.verdicts import failed_paths, is_trusted, verdicts_of
from gpuacc.errors import DeviceError
from gpuacc.graph import Array, Layer, Network, TensorInfo
from gpuacc.layers.opaque import Opaque
from gpuacc.module.format import Kernels

if TYPE_CHECKING:
    from gpuacc.backends.opencl.compiler.plan import Plan
    from gpuacc.backends.opencl.tuning.tuner import Effort, Tuning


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
        self._context = Context(device) if device else None

    def refusals(self, layer: Layer, inputs: Sequence[TensorInfo]) -> list[str]:
        from gpuacc.backends.opencl.compiler.support import device_refusals

        if isinstance(layer, Opaque):
            return super().refusals(layer, inputs)
        return self.fallbacks.refusals(layer, inputs) or device_refusals(layer, inputs, self.target)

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
        context = self._running()
        try:
            with driver_errors(context.device, "to prepare the model"):
                return self._executor(command, sizes, progress, may_chain=True, is_known=True)
        except (KernelRefused, WorkGroupTooLarge) as error:
            raise StaleCommand(str(error)) from error

    def wait(self) -> None:
        if self._context and self._context.pending:
            with driver_errors(self._context.device, "to run the model"):
                self._context.wait()

    def prepare(self, network: Network, progress: Progress | None = None) -> Executable:
        return self.bind(network, progress, may_chain=True)[1]

    def tune(self, network: Network, inputs: Sequence[Array], effort: Effort) -> Tuning:
        from gpuacc.backends.opencl.tuning.tuner import Tuner

        bind = partial(self._bind_for, network, None, False)
        verdicts = verdicts_of((self.device or self.target).profile)
        return Tuner(bind, self.target, self._tuned, network, inputs, effort, verdicts).search()

    def bind(
        self, network: Network, progress: Progress | None = None, may_chain: bool = False
    ) -> tuple[Plan, Executor]:
        """What `prepare` gives, and its plan. By default each kernel has a launch of its own."""
        attempt = partial(self._bind_for, network, progress, may_chain)
        return self.fallbacks.bind(network, self.target, attempt)

    def _running(self) -> Context:
        if self._context is None:
            raise DeviceError(f"{self.target.profile.name} is a profile, and cannot run a model")
        return self._context

    def _executor(
        self,
        command: Kernels,
        sizes: Sequence[int],
        progress: Progress | None,
        may_chain: bool,
        is_known: bool = False,
    ) -> Executor:
        executor = partial(Executor, command, self._running(), sizes, progress, is_known)
        may_chain = may_chain and chains.are_offered(self.name, self._running().device.profile)
        if may_chain and chains.pay(command.dispatches) and self.target.allows(chains.PATH):
            with suppress(KernelRefused):  # One by one, they show which of them is to blame.
                return executor(is_chained=True)
        return executor()

    def _bind_for(
        self, network: Network, progress: Progress | None, may_chain: bool, target: Target
    ) -> tuple[Plan, Executor]:
        from gpuacc.backends.opencl.compiler.linking import link
        from gpuacc.backends.opencl.compiler.plan import Plan

        context, sizes = self._running(), network.symbols.values if network.symbols else ()
        while True:
            try:
                with driver_errors(context.device, "to prepare the model"):
                    plan = Plan.of(network, target)
                    return plan, self._executor(link(plan, self.name), sizes, progress, may_chain)
            except KernelRefused as error:
                kernels = [kernel for kernel in plan.kernels if kernel.name in error.names]
                raise PlanRefused(error, kernels) from error
            except WorkGroupTooLarge as error:
                smaller = replace(target.profile, max_work_group_size=error.limit)
                target = replace(target, profile=smaller)
