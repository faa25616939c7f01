"""From a network to rendered kernels and a layout of memory. No device is needed."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from gpuacc.backends.opencl.codegen.writer import Kernel, KernelSpec, KernelWriter
from gpuacc.backends.opencl.families import map_spec, may_pair, paired_spec
from gpuacc.backends.opencl.families.sequences import loops_in_kernel
from gpuacc.backends.opencl.fusion import Group, fuse, pair
from gpuacc.backends.opencl.lowering import AnchorOp, lower_network
from gpuacc.backends.opencl.memory import Pool, share_buffers
from gpuacc.backends.opencl.precision import halved_tensors
from gpuacc.backends.opencl.target import Target
from gpuacc.devices.vendors import quirks_of
from gpuacc.graph import Network, Node, Tensor
from gpuacc.graph.sizes import typical
from gpuacc.passes import optimize

_LENT_BYTES = 2**18


class LoweredGraph:
    """A network lowered, fused and scheduled: enough to tell whether it fits a device."""

    def __init__(self, network: Network, target: Target) -> None:
        self.target = target
        optimized = optimize(network, keeps=partial(loops_in_kernel, target=target))
        self.network = lower_network(optimized, target)
        self.groups: list[Group] = []
        self._owners: dict[Tensor, Tensor] = {}
        room = target.profile.max_parameter_size
        for group in pair(fuse(self.network, room), self.network, room, may_pair):
            if source := group.view_of:
                self._owners[group.output] = self.owner(source)
            else:
                self.groups.append(group)
        self.specs = [self._kernel_spec(group) for group in self.groups]
        self._halved: set[Tensor] = set()
        if target.half_storage:
            kept = target.keep_float32
            self._halved = halved_tensors(network, self.network, self.groups, self.owner, kept)

    def owner(self, tensor: Tensor) -> Tensor:
        """The tensor whose memory `tensor` is a view of, or itself."""
        return self._owners.get(tensor, tensor)

    def storage(self, tensor: Tensor) -> np.dtype[Any]:
        owner = self.owner(tensor)
        return np.dtype(np.float16) if owner in self._halved else owner.info.dtype

    def is_lent(self, tensor: Tensor) -> bool:
        """A CPU loads any address as fast, so a large input is not worth a copy that aligns it."""
        is_input = self.owner(tensor) in self.network.inputs.values()
        return self.target.for_cpu and is_input and typical(self.nbytes(tensor)) >= _LENT_BYTES

    def nbytes(self, tensor: Tensor) -> int:
        return tensor.info.size * self.storage(tensor).itemsize

    def wholly_halved(self) -> frozenset[tuple[str, ...]]:
        """The origins of which every anchor op reads and writes only float16."""
        verdicts: dict[tuple[str, ...], bool] = {}
        for group in self.groups:
            for core in group.anchors:
                types = {self.storage(tensor).name for tensor in (*core.inputs, group.output)}
                verdicts[core.origins] = verdicts.get(core.origins, True) and types == {"float16"}
        return frozenset(origins for origins, is_halved in verdicts.items() if is_halved)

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
        quirks = quirks_of(target.profile)
        may_multiply_halves = not target.for_cpu and (target.profile.float16 or quirks.inline_ptx)
        if target.half_storage and may_multiply_halves and (halved := lowered.wholly_halved()):
            # What is halved is known only after fusion, and it decides how weights are packed.
            lowered = LoweredGraph(network, replace(target, wholly_halved=halved))
        kernels = tuple(
            KernelWriter(
                group.nodes, group.anchors, group.output, lowered.storage, lowered.is_lent
            ).render(spec, quirks)
            for group, spec in zip(lowered.groups, lowered.specs, strict=True)
        )
        inputs, outputs = lowered.network.inputs.values(), lowered.network.outputs.values()
        steps = [
            [lowered.owner(tensor) for tensor in tensors if not tensor.is_static]
            for tensors in (inputs, *(kernel.tensors for kernel in kernels), outputs)
        ]
        return Plan(lowered, kernels, share_buffers(steps, lowered.nbytes))
