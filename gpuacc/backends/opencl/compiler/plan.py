"""From a network to rendered kernels and a layout of memory. No device is needed."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from gpuacc.backends.opencl.compiler.codegen.writer import (
    Kernel,
    KernelSpec,
    KernelWriter,
    rendered,
)
from gpuacc.backends.opencl.compiler.families import map_spec, may_pair, paired_spec
from gpuacc.backends.opencl.compiler.families.sequences import loops_in_kernel
from gpuacc.backends.opencl.compiler.fusion import Group, fuse, pair
from gpuacc.backends.opencl.compiler.kv_caches import grow_caches_in_place
from gpuacc.backends.opencl.compiler.lowering import AnchorOp, lower_network
from gpuacc.backends.opencl.compiler.memory import Pool, share_buffers
from gpuacc.backends.opencl.compiler.precision import Halves
from gpuacc.backends.opencl.compiler.target import Target
from gpuacc.backends.opencl.compiler.tying import tie_tables
from gpuacc.graph import Network, Node, Tensor
from gpuacc.graph.sizes import typical
from gpuacc.passes import optimize

_LENT_BYTES = 2**18


class LoweredGraph:
    """A network lowered, fused and scheduled: enough to tell whether it fits a device."""

    def __init__(self, network: Network, target: Target) -> None:
        optimized = optimize(network, keeps=partial(loops_in_kernel, target=target))
        optimized, names = (
            grow_caches_in_place(optimized) if target.grows_caches else (optimized, {})
        )
        if target.half_storage:
            target = replace(target, halves=Halves.of(network, optimized, target.keep_float32))
        self.target = target
        self.network = tie_tables(lower_network(optimized, target))
        self.groups: list[Group] = []
        self._owners: dict[Tensor, Tensor] = {}
        for past, present in names.items():
            self._owners[self.network.inputs[past]] = self.network.outputs[present]
        self.caches = set(self._owners.values())
        """The outputs that grow in their inputs' memory."""
        room = target.profile.max_parameter_size
        for group in pair(fuse(self.network, room), self.network, room, may_pair):
            if not (source := group.view_of):
                self.groups.append(group)
            elif self.owner(source) is not group.output:
                self._owners[group.output] = self.owner(source)
        self.specs = [self._kernel_spec(group) for group in self.groups]

    def owner(self, tensor: Tensor) -> Tensor:
        """The tensor whose memory `tensor` is a view of, or itself."""
        return self._owners.get(tensor, tensor)

    def storage(self, tensor: Tensor) -> np.dtype[Any]:
        halves = self.target.halves
        is_halved = halves and halves.holds(self.network, tensor)
        return np.dtype(np.float16) if is_halved else tensor.info.dtype

    def is_lent(self, tensor: Tensor) -> bool:
        """A CPU loads any address as fast, so a large input is not worth a copy that aligns it."""
        is_input = self.owner(tensor) in self.network.inputs.values()
        return self.target.for_cpu and is_input and typical(self.nbytes(tensor)) >= _LENT_BYTES

    def nbytes(self, tensor: Tensor) -> int:
        return tensor.info.size * self.storage(tensor).itemsize

    def _kernel_spec(self, group: Group) -> KernelSpec:
        match group.anchors:
            case [feeder, core]:
                return paired_spec(feeder, core, self.target)
            case [Node(layer=AnchorOp() as anchor) as core]:
                return anchor.kernel_spec(core.infos, self.target)
        return map_spec(group.nodes, self.target)


@dataclass(frozen=True)
class Plan:
    lowered: LoweredGraph
    kernels: tuple[Kernel, ...]
    pool: Pool

    @staticmethod
    def of(network: Network, target: Target) -> Plan:
        target = replace(target, shares_weights=network.shares_weights)
        lowered = LoweredGraph(network, target)
        writers = [
            KernelWriter(group.nodes, group.anchors, group.output, lowered.storage, lowered.is_lent)
            for group in lowered.groups
        ]
        kernels = rendered(writers, lowered.specs, target)
        inputs, outputs = lowered.network.inputs.values(), lowered.network.outputs.values()
        steps = [
            [t for t in map(lowered.owner, tensors) if not (t.is_static or t in lowered.caches)]
            for tensors in (inputs, *(kernel.tensors for kernel in kernels), outputs)
        ]
        return Plan(lowered, kernels, share_buffers(steps, lowered.nbytes))
