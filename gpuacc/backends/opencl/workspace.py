"""The memory and the queue that a bound plan works in. It can let them go between runs."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from gpuacc.backends.opencl.plan import Plan
from gpuacc.backends.opencl.transfers import Copied, Use, cheapest
from gpuacc.devices import Device
from gpuacc.devices.discovery import opencl
from gpuacc.graph import Tensor, TensorInfo


@dataclass(frozen=True)
class IoBinding:
    """An input or an output of the plan."""

    info: TensorInfo
    slot: int | None
    constant: Any
    """Its buffer, if it has no slot in the pool."""
    uses: Sequence[Use]
    """Empty if it is a constant, or if another binding is the same tensor."""


@dataclass(frozen=True)
class Bindings:
    """Which arguments of the driver's kernels are which buffers of the pool."""

    sizes: tuple[int, ...]
    uses: dict[int, list[Use]]
    written: list[int]
    """For each kernel."""
    io: list[IoBinding]
    vector_width: int

    @staticmethod
    def of(plan: Plan, instances: Sequence[Any], upload: Callable[[Tensor], Any]) -> Bindings:
        network, owner, slots = plan.lowered.network, plan.lowered.owner, plan.pool.slots
        by_tensor: defaultdict[Tensor, list[Use]] = defaultdict(list)
        by_slot: defaultdict[int, list[Use]] = defaultdict(list)
        for kernel, instance in zip(plan.kernels, instances, strict=True):
            for position, value in enumerate(kernel.arguments):
                if isinstance(value, Tensor) and not value.is_static:
                    by_tensor[owner(value)].append((instance, position))
                    by_slot[slots[owner(value)]].append((instance, position))
        facing = [*network.inputs.values(), *network.outputs.values()]
        counts = Counter(map(owner, facing))
        io = [
            IoBinding(t.info, None, upload(t), ())
            if t.is_static
            else IoBinding(
                t.info, slots[owner(t)], None, by_tensor[owner(t)] * (counts[owner(t)] == 1)
            )
            for t in facing
        ]
        written = [slots[kernel.tensors[0]] for kernel in plan.kernels]
        return Bindings(plan.pool.sizes, by_slot, written, io, plan.lowered.target.vector_width)


class Workspace:
    def __init__(self, sizes: Sequence[int], device: Device) -> None:
        cl, self._device = opencl(), device
        self.queue = cl.CommandQueue(device.context)
        self.pool = [cl.Buffer(device.context, cl.mem_flags.READ_WRITE, size) for size in sizes]
        self.copies: list[Copied] = []
        """For each binding, the transfer that goes through the pool."""
        self.transfers: list[Copied] = []
        """And the cheapest."""

    def connect(self, bindings: Bindings) -> Workspace:
        for slot, uses in bindings.uses.items():
            for kernel, position in uses:
                kernel.set_arg(position, self.pool[slot])
        for binding in bindings.io:
            copy = Copied(
                binding.info, binding.constant if binding.slot is None else self.pool[binding.slot]
            )
            self.copies.append(copy)
            self.transfers.append(
                cheapest(copy, binding.uses, self._device, self.queue, bindings.vector_width)
            )
        return self
