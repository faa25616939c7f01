"""Turns a network into rendered kernels and a layout of memory. No device is needed."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from gpuacc.backends.opencl.compiler.codegen import KernelSpec
from gpuacc.backends.opencl.compiler.codegen.arguments import Arguments, Part
from gpuacc.backends.opencl.compiler.codegen.writer import (
    Kernel,
    KernelWriter,
    rendered,
    when_launched,
)
from gpuacc.backends.opencl.compiler.families.gemm.panels import gather_from_panels
from gpuacc.backends.opencl.compiler.families.maps import map_spec
from gpuacc.backends.opencl.compiler.families.pairs import may_pair, paired_spec
from gpuacc.backends.opencl.compiler.families.sequences import loops_in_kernel
from gpuacc.backends.opencl.compiler.fusion import Group, fuse, pair
from gpuacc.backends.opencl.compiler.lowering import AnchorOp, lower_network
from gpuacc.backends.opencl.compiler.memory import Pool, share_buffers
from gpuacc.backends.opencl.compiler.merging import inline_scalars, merge_kernels
from gpuacc.backends.opencl.compiler.parts import write_in_parts
from gpuacc.backends.opencl.compiler.siblings import wants_joined
from gpuacc.backends.opencl.compiler.state import grow_in_place
from gpuacc.backends.opencl.compiler.target import Target
from gpuacc.backends.opencl.compiler.transposes import store_transposed
from gpuacc.devices.vendors import quirks_of
from gpuacc.graph import Network, Node, Tensor
from gpuacc.graph.sizes import typical
from gpuacc.passes import optimize
from gpuacc.passes.caches import growing_caches, keep_caches_narrow
from gpuacc.passes.large_weights import split_large_weights
from gpuacc.passes.precision import Halves
from gpuacc.passes.sibling_convolutions import join_convolutions

_LENT_BYTES = 2**18


class LoweredGraph:
    """A network lowered, fused and scheduled: enough to tell whether it fits a device."""

    def __init__(self, network: Network, target: Target) -> None:
        optimized = optimize(network, keeps=partial(loops_in_kernel, target=target))
        optimized = split_large_weights(optimized, target.profile.max_allocation)
        if target.half_storage:
            optimized = keep_caches_narrow(optimized)
        if caches := growing_caches(optimized):
            optimized = grow_in_place(optimized, caches)
        if target.half_storage:
            target = replace(target, halves=Halves.of(network, optimized, target.keep_float32))
        if not target.for_cpu:
            wants = partial(wants_joined, network=optimized, target=target)
            optimized = join_convolutions(optimized, wants)
        self.target = target
        self.network = gather_from_panels(lower_network(optimized, target))
        inputs, outputs = self.network.inputs, self.network.outputs
        self._owners = {inputs[cache.past]: outputs[cache.present] for cache in caches}
        self.states = set(self._owners.values())
        """The outputs that grow in their inputs' memory."""
        room, groups = target.profile.max_parameter_size, []
        fused = pair(fuse(self.network, room), self.network, room, may_pair)
        for group in fused if target.for_cpu else inline_scalars(fused, self.network, target):
            if source := group.view_of:
                self._owners[group.output] = self.owner(source)
            elif not group.output.info.is_empty:
                groups.append(group)
        groups = write_in_parts(groups, self.network, self.owner, self.storage, target)
        groups = store_transposed(groups, self.network, self.owner, target)
        if not target.for_cpu:
            groups = merge_kernels(groups, self.network, self.owner, self.storage, target)
        self.groups = groups
        self.specs = [group.spec or self._kernel_spec(group) for group in self.groups]

    def owner(self, tensor: Tensor) -> Tensor:
        """Returns the tensor whose memory `tensor` is a view of, or itself."""
        return self._owners.get(tensor, tensor)

    def parts_of(self, whole: Tensor) -> list[Part]:
        """Returns the parts from which kernels put this tensor together."""
        parts = (part for group in self.groups for part in group.parts)
        return [part for part in parts if part.whole is whole and part.held is not whole]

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

    def writer(self, group: Group, spec: KernelSpec) -> KernelWriter:
        arguments = Arguments(self.storage, self.is_lent)
        quirks = quirks_of(self.target.profile)
        return KernelWriter(group.nodes, group.anchors, group.destinations, arguments, spec, quirks)

    def _kernel_spec(self, group: Group) -> KernelSpec:
        with when_launched(group.nodes):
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
        kernels = rendered([*map(lowered.writer, lowered.groups, lowered.specs)], target)
        inputs, outputs = lowered.network.inputs.values(), lowered.network.outputs.values()
        steps = [
            [t for t in map(lowered.owner, tensors) if not (t.is_static or t in lowered.states)]
            for tensors in (inputs, *(kernel.tensors for kernel in kernels), outputs)
        ]
        return Plan(lowered, kernels, share_buffers(steps, lowered.nbytes))
