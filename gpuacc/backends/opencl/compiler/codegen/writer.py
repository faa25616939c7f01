"""Renders a template around the layers that are fused with it."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from gpuacc.backends.opencl.compiler.codegen import c, index
from gpuacc.backends.opencl.compiler.codegen.arguments import (
    Argument,
    Arguments,
    Image,
    Part,
    Viewed,
    Written,
)
from gpuacc.backends.opencl.compiler.codegen.block import Block
from gpuacc.backends.opencl.compiler.codegen.index import Index
from gpuacc.backends.opencl.compiler.codegen.library import library_of
from gpuacc.backends.opencl.compiler.codegen.sharing import MOST_SIZES, shared
from gpuacc.backends.opencl.compiler.codegen.templates import render_template
from gpuacc.backends.opencl.compiler.target import Schedule, Target, ceil_div, round_up
from gpuacc.devices.vendors import Quirks
from gpuacc.graph import Node, Shape, Tensor
from gpuacc.graph.sizes import assuming_nonzero, divides, may_be_nonzero, minimum, same, varies
from gpuacc.layers import Activation, Transpose
from gpuacc.module.kernels import Access, KernelCode


@dataclass(frozen=True)
class KernelSpec:
    """How to make one kernel from a template."""

    template: str
    label: str
    """The start of the kernel's name."""
    schedule: Schedule
    items: Shape
    """The work-items that have work. The launch rounds them up to whole work-groups."""
    names: Mapping[str, Any]
    """The names that the template is given."""
    rounds_input: bool = False
    """Whether the kernel quantizes its input, as its layer allows and the reference does not."""
    fast_paths: frozenset[str] = frozenset()
    """The fast paths that the kernel takes beyond its schedule's."""


@dataclass(frozen=True)
class Kernel:
    """A rendered kernel with all that its launch needs."""

    name: str
    source: str
    arguments: tuple[Argument, ...]
    """The first arguments are the places of the kernel's result."""
    grid: Shape
    schedule: Schedule
    origins: tuple[str, ...]
    """The model's own layers whose work it does."""
    aligned: frozenset[Tensor]
    """The tensors whose vectors it takes to be aligned."""
    rounds_input: bool
    has_item_function: bool
    fast_paths: frozenset[str]

    @property
    def tensors(self) -> list[Tensor]:
        held = (a.tensor if isinstance(a, Image | Viewed | Written) else a for a in self.arguments)
        return [argument for argument in held if isinstance(argument, Tensor)]

    @property
    def code(self) -> KernelCode:
        s, library = self.schedule, library_of(self.source)
        function = f"{self.name}_item" if self.has_item_function else None
        work_group = tuple(map(int, s.work_group))
        return KernelCode(self.name, self.source, library, work_group, self.fast_paths, function)


class KernelWriter:
    """The `k` of templates: their sizes, their work-item's place, and their loads and stores."""

    signature = "@SIGNATURE@"
    """Stands for the kernel's head, which is known once the body has asked for its arguments."""

    def __init__(
        self,
        nodes: Sequence[Node],
        anchors: Sequence[Node],
        destinations: Sequence[Part],
        arguments: Arguments,
        spec: KernelSpec,
        quirks: Quirks,
    ) -> None:
        self.inputs = [tensor for anchor in anchors for tensor in anchor.inputs]
        self.output, self.arguments, self.spec = nodes[-1].output, arguments, spec
        self._nodes, self._anchors, self._quirks = nodes, anchors, quirks
        self._is_function = quirks.copies_kernels and math.prod(spec.schedule.work_group) == 1
        reads_back = any(getattr(anchor.layer, "owns_output", False) for anchor in anchors)
        access = Access.READ | Access.WRITE if reads_back else Access.WRITE
        self._outputs = {arguments.destination(part, access): part for part in destinations}
        self.storage, self.size, self.table = arguments.storage, arguments.size, arguments.table
        self.buffer, self.image, self.name = arguments.buffer, arguments.image, arguments.name
        self.view = arguments.view
        self.divides, self.may_be_nonzero, self.varies = divides, may_be_nonzero, varies

    def global_id(self, axis: int) -> str:
        return f"id.s{axis}" if self._is_function else f"get_global_id({axis})"

    def group_id(self, axis: int) -> str:
        return f"id.s{axis}" if self._is_function else f"get_group_id({axis})"

    def local_id(self, axis: int) -> str:
        return "0" if self._is_function else f"get_local_id({axis})"

    @property
    def has_long_store(self) -> bool:
        """Whether an activation is fused whose copies would only slow the compiler."""
        return any(isinstance(n.layer, Activation) and not n.layer.bounds for n in self._nodes)

    def sizes(self, **sizes: int) -> str:
        """Declares named sizes."""
        return "\n".join(f"const int {name} = {self.size(size)};" for name, size in sizes.items())

    def scalar(self, label: str, value: Any) -> str:
        return self.arguments.scalar(label, value, label)

    def argument(self, label: str, value: int) -> str:
        """Passes an int as an argument, so that a compiler cannot unroll a loop up to it."""
        return self.scalar(label, np.int32(value))

    def centred(self, value: str, zero: Any, label: str = "input_zero") -> str:
        """Returns C for a quantized value less its zero point, or for itself if that is `None`."""
        return value if zero is None else f"{value} - {self.scalar(label, zero)}"

    def first(self, at: Index) -> str:
        """Returns C for the place of an index's first lane."""
        return at.at_lane(0).render(self.size)

    def is_fused(self, tensor: Tensor) -> bool:
        """Whether this kernel computes the tensor, which then lies in no memory."""
        return tensor.producer in self._nodes

    def source(self, view: Tensor) -> Tensor:
        """Returns the tensor in memory of which `view` is a fused view."""
        while view.producer and self.is_fused(view):
            view = view.producer.inputs[0]
        return view

    def load(self, tensor: Tensor, at: Index, width: int = 1) -> str:
        """Returns C for lanes of a tensor that lies in memory."""
        return self._block().load(tensor, at, width)

    def read(self, name: str, tensor: Tensor, at: Index, width: int) -> str:
        """Returns statements that declare `name` as lanes of a tensor, fused or in memory."""
        block = self._block()
        vector = c.register(tensor.info.dtype, width)
        if not self.is_fused(tensor):
            return f"const {vector} {name} = {block.load(tensor, at, width)};"
        return self._declared(name, block, tensor, at, width)

    def fetch(self, tensor: Tensor, at: Index) -> str:
        """Returns statements that have a CPU prefetch an element of a tensor, or of a view."""
        block = self._block()
        block.only_fetches = True
        block.value(tensor, at, 1)
        return _braced(block)

    def feed(self, name: str, value: str, at: Index, width: int, stage: int = 0) -> str:
        """Returns statements that turn one anchor op's result into the next one's input."""
        fed = self._anchors[stage + 1].inputs[0]
        return self._declared(name, self._after(self._anchors[stage], value, width), fed, at, width)

    def finish(self, name: str, value: str, at: Index, width: int) -> str:
        """Returns statements that take the template's result through fused layers to `name`."""
        block = self._after(self._anchors[-1], value, width)
        return self._declared(name, block, self.output, at, width)

    def store(self, value: str | None, at: Index, width: int) -> str:
        """Returns statements that take the template's result through fused layers to memory."""
        block = self._after(self._anchors[-1], value, width) if value else self._block()
        reached = set(block.given)
        for node in self._nodes:
            if reached.isdisjoint(node.inputs):
                continue
            reached.add(node.output)
            if isinstance(
                node.layer, Transpose
            ):  # The lanes stay as they are, and the place moves.
                block.given[node.output] = block.value(node.inputs[0], at, width)
                at = index.transposed(at, node.inputs[0].shape, node.layer.order)
        block.lines.append(self.write(block.value(self.output, at, width), at, width))
        return _braced(block)

    def write(self, result: str, at: Index, width: int) -> str:
        """Returns statements that store finished lanes in each place of the kernel's output."""
        names = [name for name, p in self._outputs.items() if p.taken or p.held is self.output]
        if len(names) == 1:
            return self._write_to(names[0], result, at, width)
        writes = (self._write_to(name, "finished", at, width) for name in names)
        finished = f"const {c.register(self.output.info.dtype, width)} finished = {result};"
        return "\n".join(["{", finished, *writes, "}"])

    def write_other(self, tensor: Tensor, result: str, at: Index, width: int) -> str:
        """Returns a statement that stores lanes of a tensor that the kernel makes besides."""
        (name,) = (name for name, part in self._outputs.items() if part.held is tensor)
        return self._write_to(name, result, at, width)

    def stored(self, at: Index, width: int) -> str:
        """Returns C that reads the output back."""
        return c.load(self.storage(self.output), "output", self.first(at), width)

    def body(self) -> str:
        spec, helpers = self.spec, {"c": c, "ix": index, "np": np, "ceil_div": ceil_div}
        with when_launched(self._nodes):
            return render_template(spec.template, k=self, s=spec.schedule, **helpers, **spec.names)

    def kernel(self, body: str, sizes: Sequence[int]) -> Kernel:
        """Gives the body its head. `body` and `sizes` are as `sharing` leaves them."""
        spec, work_group = self.spec, self.spec.schedule.work_group
        for position, size in enumerate(sizes):
            self.argument(f"size_{position}", size)
        shape = ", ".join(map(str, (*work_group, 1, 1)[:3]))
        # Named by content, so that identical kernels are compiled once.
        content = repr((shape, self._quirks, self.arguments.declarations, body))
        name = f"{spec.label}_{hashlib.sha256(content.encode()).hexdigest()[:12]}"
        comment, _, statements = body.partition(self.signature)
        origins = [origin for node in self._nodes for origin in node.origins]
        origins += [origin for part in self._outputs.values() for origin in part.origins]
        first, *others = (round_up(n, g) for n, g in zip(spec.items, work_group, strict=True))
        return Kernel(
            name,
            comment + self._definition(name, shape, statements),
            tuple(self.arguments.values),
            (first * minimum(self.output.info.size, 1), *others),
            spec.schedule,
            tuple(dict.fromkeys(origins)),
            frozenset(self.arguments.aligned),
            spec.rounds_input,
            self._is_function,
            spec.schedule.fast_paths | spec.fast_paths,
        )

    def _definition(self, name: str, shape: str, statements: str) -> str:
        """Returns the kernel, or an item function and a kernel that only calls it."""
        parameters = ",\n    ".join(self.arguments.declarations)
        head = f"__kernel void {name}(\n    {parameters})"
        if self._quirks.declare_work_group:
            head = f"__attribute__((reqd_work_group_size({shape})))\n{head}"
        if not self._is_function:
            return head + statements
        # Left to itself, Clang would split the widest vectors in two.
        attributes = "__attribute__((noinline, min_vector_width(512)))"
        function = f"{attributes}\nstatic void {name}_item(\n    {parameters},\n    const int3 id)"
        names = ", ".join(declaration.split()[-1] for declaration in self.arguments.declarations)
        place = "(int3)(get_global_id(0), get_global_id(1), get_global_id(2))"
        return f"{function}{statements}\n{head}\n{{\n    {name}_item({names}, {place});\n}}\n"

    def _declared(self, name: str, block: Block, tensor: Tensor, at: Index, width: int) -> str:
        block.lines.append(f"{name} = {block.value(tensor, at, width)};")
        return f"{c.register(tensor.info.dtype, width)} {name};\n{_braced(block)}"

    def _write_to(self, name: str, value: str, at: Index, width: int) -> str:
        if not (taken := self._outputs[name].taken):
            return self._put(name, value, at, width)
        row, column = divmod(at, taken.period)
        first, count = column.at_lane(0), taken.length // width
        is_whole = first.is_multiple_of(width) and math.gcd(*taken) % width == 0
        if width > 1 and not (column.is_contiguous and is_whole):
            return _by_lanes(partial(self._write_to, name), value, at, width)
        own = row * taken.length + index.variable("taken", count) * width + index.lanes(width)
        place = f"const int taken = {self.first(first // width - taken.start // width)};"
        store = self._put(name, value, own, width)
        return "\n".join(["{", place, f"if (within(taken, {self.size(count)})) {store}", "}"])

    def _put(self, name: str, value: str, at: Index, width: int) -> str:
        """Returns statements that store lanes of the tensor that a place holds."""
        part, moved = self._outputs[name], at
        if not same(part.length, part.held.info.size):
            run, place = divmod(at, part.length)
            moved = run * part.pitch + place
        if width > 1 and not moved.is_contiguous:
            return _by_lanes(partial(self._put, name), value, at, width)
        at = moved
        text, is_aligned = self.first(at), at.at_lane(0).is_multiple_of(width)
        if part.offset is not None:
            text, is_aligned = f"{name}_offset + {text}", is_aligned and divides(width, part.offset)
        return c.store(self.storage(part.whole), value, name, text, width, is_aligned)

    def _after(self, anchor: Node, value: str, width: int) -> Block:
        block = self._block()
        block.given[anchor.output] = block.let(anchor.output.info.dtype, width, value)
        return block

    def _block(self) -> Block:
        return Block(self.arguments, self._nodes)


def when_launched(nodes: Sequence[Node]) -> AbstractContextManager[None]:
    """Takes a kernel's result to have elements, since its grid is empty otherwise."""
    return assuming_nonzero(*nodes[-1].output.shape)


def rendered(writers: Sequence[KernelWriter], target: Target) -> tuple[Kernel, ...]:
    def kind(writer: KernelWriter) -> Hashable | None:
        declarations = writer.arguments.declarations
        has_room = 8 * (len(declarations) + MOST_SIZES) <= target.profile.max_parameter_size
        # A GPU divides slowly by what it does not know, and has few registers to hold it in.
        return (writer.spec.label, *declarations) if target.for_cpu and has_room else None

    settled = shared([writer.body() for writer in writers], [*map(kind, writers)])
    return tuple(writer.kernel(*each) for writer, each in zip(writers, settled, strict=True))


def _by_lanes(write: Callable[[str, Index, int], str], value: str, at: Index, width: int) -> str:
    lanes = (write(c.lane(f"({value})", n, width), at.at_lane(n), 1) for n in range(width))
    return "\n".join(["{", *lanes, "}"])


def _braced(block: Block) -> str:
    pragma = [] if block.allows_contraction else ["#pragma OPENCL FP_CONTRACT OFF"]
    return "\n".join(["{", *pragma, *block.lines, "}"])
