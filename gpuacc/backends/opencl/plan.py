"""From a network to rendered kernels and a layout of memory. No device is needed."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpuacc.backends.opencl.codegen.writer import Kernel, KernelWriter, Recipe
from gpuacc.backends.opencl.families import map_recipe, may_pair, paired_recipe
from gpuacc.backends.opencl.fusion import Group, fuse, pair
from gpuacc.backends.opencl.lowering import Routine, lowered
from gpuacc.backends.opencl.memory import Pool, share_buffers
from gpuacc.backends.opencl.precision import halved_tensors
from gpuacc.backends.opencl.target import Target
from gpuacc.devices.vendors import quirks_of
from gpuacc.graph import Network, Node, Tensor
from gpuacc.passes import optimize


class Outline:
    """A network lowered, fused and scheduled: enough to tell whether it fits a device."""

    def __init__(self, network: Network, target: Target) -> None:
        self.target = target
        self.network = lowered(optimize(network), target)
        self.groups: list[Group] = []
        self._owners: dict[Tensor, Tensor] = {}
        room = target.profile.max_parameter_size
        for group in pair(fuse(self.network, room), self.network, room, may_pair):
            if source := group.view_of:
                self._owners[group.output] = self.owner(source)
            else:
                self.groups.append(group)
        self.recipes = [self._recipe(group) for group in self.groups]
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

    def nbytes(self, tensor: Tensor) -> int:
        return tensor.info.size * self.storage(tensor).itemsize

    def wholly_halved(self) -> frozenset[tuple[str, ...]]:
        """The origins of which every routine reads and writes only float16."""
        verdicts: dict[tuple[str, ...], bool] = {}
        for group in self.groups:
            for core in group.routines:
                types = {self.storage(tensor).name for tensor in (*core.inputs, group.output)}
                verdicts[core.origins] = verdicts.get(core.origins, True) and types == {"float16"}
        return frozenset(origins for origins, is_halved in verdicts.items() if is_halved)

    def _recipe(self, group: Group) -> Recipe:
        match group.routines:
            case [feeder, core]:
                return paired_recipe(feeder, core, self.target)
            case [Node(layer=Routine() as routine) as core]:
                return routine.recipe(core.infos, self.target)
        return map_recipe(group.nodes, self.target)


@dataclass(frozen=True)
class Plan:
    outline: Outline
    kernels: tuple[Kernel, ...]
    pool: Pool

    @staticmethod
    def of(network: Network, target: Target) -> Plan:
        outline = Outline(network, target)
        quirks = quirks_of(target.profile)
        may_multiply_halves = not target.for_cpu and (target.profile.float16 or quirks.inline_ptx)
        if target.half_storage and may_multiply_halves and (halved := outline.wholly_halved()):
            # What is halved is known only after fusion, and it decides how weights are packed.
            outline = Outline(network, replace(target, wholly_halved=halved))
        kernels = tuple(
            KernelWriter(group.nodes, group.routines, group.output, outline.storage).render(
                recipe, quirks
            )
            for group, recipe in zip(outline.groups, outline.recipes, strict=True)
        )
        inputs, outputs = outline.network.inputs.values(), outline.network.outputs.values()
        steps = [
            [outline.owner(tensor) for tensor in tensors if not tensor.is_static]
            for tensors in (inputs, *(kernel.tensors for kernel in kernels), outputs)
        ]
        return Plan(outline, kernels, share_buffers(steps, outline.nbytes))
