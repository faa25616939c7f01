"""Renders a template around the layers that are fused with it."""

from __future__ import annotations

import hashlib
import math
import re
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpuacc.backends.opencl.compiler.codegen import c, index
from gpuacc.backends.opencl.compiler.codegen.arguments import Argument, Arguments, Image, Storage
from gpuacc.backends.opencl.compiler.codegen.block import Block
from gpuacc.backends.opencl.compiler.codegen.index import Index
from gpuacc.backends.opencl.compiler.codegen.sharing import MOST_SIZES, shared
from gpuacc.backends.opencl.compiler.codegen.templates import render_template
from gpuacc.backends.opencl.compiler.target import Schedule, Target, ceil_div, round_up
from gpuacc.backends.opencl.runtime.launchers.chains import WORK
from gpuacc.devices.vendors import Quirks, quirks_of
from gpuacc.graph import Node, Shape, Tensor
from gpuacc.graph.sizes import divides, may_be_nonzero, varies
from gpuacc.layers import Activation

_NAME = "@NAME@"


@dataclass(frozen=True)
class KernelSpec:
    """How to make one kernel from a template."""

    template: str
    label: str
    """Starts the kernel's name."""
    schedule: Schedule
    items: Shape
    """The work-items that have work. The launch rounds them up to whole work-groups."""
    names: Mapping[str, Any]
    """For the template."""
    rounds_input: bool = False
    """Whether it rounds floats to bytes, as its layer allows and the reference does not."""


@dataclass(frozen=True)
class Kernel:
    """A rendered kernel with all that its launch needs."""

    name: str
    source: str
    arguments: tuple[Argument, ...]
    """The first is the tensor that the kernel writes."""
    global_size: Shape
    schedule: Schedule
    origins: tuple[str, ...]
    """The model's own layers whose work it does."""
    aligned: frozenset[Tensor]
    """The tensors whose vectors it takes to be aligned."""
    rounds_input: bool

    @property
    def tensors(self) -> list[Tensor]:
        held = (a.tensor if isinstance(a, Image) else a for a in self.arguments)
        return [argument for argument in held if isinstance(argument, Tensor)]


class KernelWriter:
    """The `k` of templates: their sizes, and their load and store hooks."""

    signature = "@SIGNATURE@"
    """Replaced once the body has asked for all its arguments."""

    def __init__(
        self,
        nodes: Collection[Node],
        anchors: Sequence[Node],
        output: Tensor,
        storage: Storage,
        is_lent: Callable[[Tensor], bool],
    ):
        self.inputs = [tensor for anchor in anchors for tensor in anchor.inputs]
        self._nodes, self._anchors, self.output = nodes, anchors, output
        self._arguments = Arguments(output, storage, is_lent)
        self.arguments, self.storage = self._arguments, storage
        self.buffer, self.image = self._arguments.buffer, self._arguments.image
        self.name = self._arguments.name
        self.divides, self.may_be_nonzero, self.varies = divides, may_be_nonzero, varies
        self.size, self.table = self._arguments.size, self._arguments.table

    @property
    def has_long_store(self) -> bool:
        """Whether an activation is fused whose copies would only slow the compiler."""
        return any(isinstance(n.layer, Activation) and not n.layer.bounds for n in self._nodes)

    def sizes(self, **sizes: int) -> str:
        """Declares named sizes."""
        return f"const int {', '.join(f'{n} = {self.size(v)}' for n, v in sizes.items())};"

    def scalar(self, label: str, value: Any) -> str:
        return self._arguments.scalar(label, value, label)

    def is_fused(self, tensor: Tensor) -> bool:
        """Whether this kernel computes it, so that it lies in no memory."""
        return tensor.producer in self._nodes

    def source(self, view: Tensor) -> Tensor:
        """The tensor in memory of which this is a fused view."""
        while view.producer and self.is_fused(view):
            view = view.producer.inputs[0]
        return view

    def load(self, tensor: Tensor, at: Index, width: int = 1) -> str:
        """An expression for lanes of a tensor that lies in memory."""
        return self._block().load(tensor, at, width)

    def read(self, name: str, tensor: Tensor, at: Index, width: int) -> str:
        """Statements that declare `name` as lanes of a tensor, fused or in memory."""
        block = self._block()
        vector = c.register(tensor.info.dtype, width)
        if not self.is_fused(tensor):
            return f"const {vector} {name} = {block.load(tensor, at, width)};"
        block.lines.append(f"{name} = {block.value(tensor, at, width)};")
        return f"{vector} {name};\n{_braced(block)}"

    def fetch(self, tensor: Tensor, at: Index) -> str:
        """Statements that have a CPU prefetch an element of a tensor in memory, or of a view."""
        block = self._block()
        block.only_fetches = True
        block.value(tensor, at, 1)
        return _braced(block)

    def feed(self, name: str, value: str, at: Index, width: int) -> str:
        """Statements that take the first anchor op's result to `name`, as the second's input."""
        feeder, core = self._anchors
        block, fed = self._after(feeder, value, width), core.inputs[0]
        block.lines.append(f"{name} = {block.value(fed, at, width)};")
        return f"{c.register(fed.info.dtype, width)} {name};\n{_braced(block)}"

    def store(self, value: str | None, at: Index, width: int) -> str:
        """Statements that take the template's result through the fused layers to memory."""
        block = self._after(self._anchors[-1], value, width) if value else self._block()
        block.lines.append(self.write(block.value(self.output, at, width), at, width))
        return _braced(block)

    def write(self, result: str, at: Index, width: int) -> str:
        """A statement that stores finished lanes of the output."""
        first, dtype = at.at_lane(0), self.storage(self.output)
        place, is_aligned = first.render(self.size), first.is_multiple_of(width)
        return c.store(dtype, result, "output", place, width, is_aligned)

    def stored(self, at: Index, width: int) -> str:
        """An expression that reads the output back."""
        text = at.at_lane(0).render(self.size)
        return c.load(self.storage(self.output), "output", text, width)

    def body(self, spec: KernelSpec) -> str:
        helpers = {"c": c, "ix": index, "np": np, "ceil_div": ceil_div}
        return render_template(spec.template, k=self, s=spec.schedule, **helpers, **spec.names)

    def kernel(self, spec: KernelSpec, body: str, sizes: Sequence[int], quirks: Quirks) -> Kernel:
        """`body` and `sizes` are as `sharing` leaves them."""
        work_group = spec.schedule.work_group
        for position, size in enumerate(sizes):
            self.scalar(f"size_{position}", np.int32(size))
        shape = ", ".join(map(str, (*work_group, 1, 1)[:3]))
        attribute = f"__attribute__((reqd_work_group_size({shape})))\n" * quirks.declare_work_group
        parameters = ",\n    ".join(self._arguments.declarations)
        head = f"{attribute}__kernel void {_NAME}(\n    {parameters})"
        if quirks.copies_kernels and math.prod(work_group) == 1:
            source = self._out_of_line(body, head, parameters)
        else:
            source = body.replace(self.signature, head)
        # Named by content, so that identical kernels are compiled once.
        name = f"{spec.label}_{hashlib.sha256((shape + source).encode()).hexdigest()[:12]}"
        return Kernel(
            name,
            source.replace(_NAME, name),
            tuple(self._arguments.values),
            tuple(round_up(n, g) for n, g in zip(spec.items, work_group, strict=True)),
            spec.schedule,
            tuple(dict.fromkeys(origin for node in self._nodes for origin in node.origins)),
            frozenset(self._arguments.aligned),
            spec.rounds_input,
        )

    def _out_of_line(self, body: str, head: str, parameters: str) -> str:
        """A lone work-item's work as a function, which the kernel only calls."""
        # Left to itself, Clang would split the widest vectors in two.
        attributes = "__attribute__((noinline, min_vector_width(512)))"
        work = f"{attributes}\nstatic void {_NAME}{WORK}(\n    {parameters},\n    const int3 id)"
        body = re.sub(r"get_(?:global|group)_id\((\d)\)", r"id.s\1", body)
        body = re.sub(r"get_local_id\(\d\)", "0", body)
        names = (declaration.split()[-1] for declaration in self._arguments.declarations)
        place = "(int3)(get_global_id(0), get_global_id(1), get_global_id(2))"
        call = f"{_NAME}{WORK}({', '.join(names)}, {place});"
        return f"{body.replace(self.signature, work)}\n{head}\n{{\n    {call}\n}}\n"

    def _after(self, anchor: Node, value: str, width: int) -> Block:
        block = self._block()
        block.given[anchor.output] = block.let(anchor.output.info.dtype, width, value)
        return block

    def _block(self) -> Block:
        return Block(self._arguments, self._nodes)


def rendered(
    writers: Sequence[KernelWriter], specs: Sequence[KernelSpec], target: Target
) -> tuple[Kernel, ...]:
    def kind(writer: KernelWriter, spec: KernelSpec) -> Hashable | None:
        declarations = writer.arguments.declarations
        has_room = 8 * (len(declarations) + MOST_SIZES) <= target.profile.max_parameter_size
        # A GPU divides slowly by what it does not know, and has few registers to hold it in.
        return (spec.label, *declarations) if target.for_cpu and has_room else None

    bodies = [*map(KernelWriter.body, writers, specs)]
    settled, quirks = shared(bodies, [*map(kind, writers, specs)]), quirks_of(target.profile)
    parts = zip(writers, specs, settled, strict=True)
    return tuple(writer.kernel(spec, body, sizes, quirks) for writer, spec, (body, sizes) in parts)


def _braced(block: Block) -> str:
    pragma = [] if block.allows_contraction else ["#pragma OPENCL FP_CONTRACT OFF"]
    return "\n".join(["{", *pragma, *block.lines, "}"])
