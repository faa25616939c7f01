"""Groups kernels into units whose results are tensors of the model, and so can be checked."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gpuacc.backends.opencl.compiler.codegen.writer import Kernel
from gpuacc.diagnose.differences import Tolerance
from gpuacc.diagnose.dissection import DevicePart, heaviest_origin
from gpuacc.graph import Array, Node, Tensor
from gpuacc.passes.provenance import Provenance, provenance_of
from gpuacc.runtime.partition import Partition
from gpuacc.runtime.placement import is_copied

_TOLERANCES = {
    "float64": 1e-10,
    "float32": 1e-4,
    "float16": 1e-2,
    "bfloat16": 5e-2,
    "rounded input": 5e-2,
}


@dataclass(eq=False)
class Unit:
    """The smallest group of kernels that computes one of the model's tensors. Usually just one."""

    leader: Node
    nodes: list[Node]
    """The model's layers that the unit computes."""
    tensor: Tensor
    """The model's tensor that the unit produces."""
    backend: str
    provenance: Provenance
    storage: np.dtype[Any]
    part: DevicePart | None = None
    kernels: list[Kernel] = field(default_factory=list)
    """The last kernel writes the result. Any others write tensors that the model does not have."""
    result: Tensor | None = None
    """The plan's tensor that the last kernel computes."""
    sources: dict[Tensor, Unit] = field(default_factory=dict)
    """The units whose results this unit reads, keyed by the plan's tensor."""

    def as_stored(self, values: Array) -> Array:
        with np.errstate(over="ignore"):
            return self.provenance.as_held(values).astype(self.storage)

    def as_in_model(self, stored: Array) -> Array:
        return self.provenance.as_in_model(stored, self.tensor.shape)

    @property
    def is_halved(self) -> bool:
        """Whether `precision="fp16"` stores a tensor that the unit reads or writes as float16."""
        if not (self.part and self.part.plan.lowered.target.half_storage):
            return False
        plan, ids = self.part.plan, set(map(id, self.kernels))
        own = [
            pair
            for pair in zip(plan.kernels, plan.lowered.groups, strict=True)
            if id(pair[0]) in ids
        ]
        tensors = (t for kernel, group in own for t in (*kernel.tensors, *group.handed))
        return any(plan.lowered.storage(t) == np.float16 for t in tensors)

    def tolerance(self, relative: float | None, steps: int | None) -> Tolerance:
        """Returns the tolerance for the result, by default that of the unit's coarsest type."""
        types = {t.info.dtype.name for n in self.nodes for t in (*n.inputs, *n.outputs)}
        types |= {"float16"} if self.is_halved else set()
        if any(kernel.rounds_input for kernel in self.kernels):
            types.add("rounded input")
        if relative is None:
            relative = max(_TOLERANCES.get(name, 0) for name in types)
        if steps is not None:
            return Tolerance(relative, steps, self._flip() if self.tensor.info.is_float else 0)
        return Tolerance(relative, 0, self._flip())

    def _flip(self) -> float:
        """Returns one quantization step if the unit quantizes inexact floats, and otherwise 0."""
        exact = not self.part or self.part.plan.lowered.target.profile.exact_division
        rounded = [
            y.info
            for node in self.nodes
            for x in node.inputs
            if x.info.is_float and not x.is_static
            if x.producer in self.nodes or self.is_halved or not exact
            for y in node.outputs
            if y.info.quantization
        ]
        if rounded and not self.tensor.info.is_float:
            return 1
        return max((1.01 * max(info.qparams.scales) for info in rounded), default=0)


def device_units(part: DevicePart, layers: Mapping[str, Node]) -> dict[Tensor, Unit]:
    """Returns the units of a device part, keyed by the plan's tensor that each computes."""
    lowered, kernels = part.plan.lowered, part.plan.kernels
    units: dict[Tensor, Unit] = {}
    unnamed: dict[Tensor, int] = {}
    counted: set[str] = set()
    results = ((at, x) for at, group in enumerate(lowered.groups) for x in group.results)
    for position, output in results:
        kernel, known = kernels[position], provenance_of(lowered.network, output)
        if not known:
            unnamed[output] = position
            continue
        members, sources, pending = {position}, {}, lowered.groups[position].reads
        while pending:
            tensor = lowered.owner(pending.pop())
            pending += [each.held for each in lowered.parts_of(tensor)]
            if tensor in units:
                sources[tensor] = units[tensor]
            elif tensor in unnamed and unnamed[tensor] not in members:
                members.add(unnamed[tensor])
                pending += lowered.groups[unnamed[tensor]].reads
        own = [kernels[member] for member in sorted(members)]
        provenance = next((p for p in known if p.layer in kernel.origins), known[0])
        earlier = [name for k in own[:-1] for name in k.origins if name not in counted]
        names = dict.fromkeys([*earlier, *kernel.origins, provenance.layer])
        counted.update(names)
        units[output] = Unit(
            _leader(part, position, output, layers),
            [layers[name] for name in names],
            layers[provenance.layer].outputs[provenance.position],
            part.partition.backend,
            provenance,
            lowered.storage(output),
            part,
            own,
            output,
            sources,
        )
    return units


def handed_units(part: DevicePart, layers: Mapping[str, Node]) -> list[Unit]:
    """Returns a unit for each of the model's tensors that a merged kernel keeps to itself."""
    lowered, units = part.plan.lowered, []
    for kernel, group in zip(part.plan.kernels, lowered.groups, strict=True):
        for x in group.handed:
            for held in provenance_of(lowered.network, x)[:1]:
                node, backend = layers[held.layer], part.partition.backend
                described = node, [node], node.outputs[held.position], backend, held
                units.append(Unit(*described, lowered.storage(x), part, [kernel]))
    return units


def _leader(part: DevicePart, position: int, result: Tensor, layers: Mapping[str, Node]) -> Node:
    """A slice of joined convolutions is named after its own, and any other after its kernel."""
    group = part.plan.lowered.groups[position]
    if result is not group.output and result.producer:
        own = heaviest_origin([result.producer], layers)
        if any(own.name in anchor.origins for anchor in group.anchors):
            return own
    return part.leading_layer(position, layers)


def host_units(part: Partition, layers: Mapping[str, Node]) -> Iterator[Unit]:
    for node in (layers[copy.name] for copy in part.network.live_nodes() if not is_copied(copy)):
        for position, tensor in enumerate(node.outputs):
            provenance = Provenance(node.name, position)
            yield Unit(node, [node], tensor, part.backend, provenance, tensor.info.dtype)
