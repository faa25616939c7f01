"""Prints a compiled module as the tables that `templates/export/gpuacc_module.h` declares."""

from __future__ import annotations

import math
import sys
from collections.abc import Iterable, Mapping, Sequence
from itertools import starmap
from typing import Any

import numpy as np

from gpuacc.backends.opencl.runtime.images import CHANNEL_TYPES
from gpuacc.backends.opencl.runtime.programs import build_options
from gpuacc.devices.vendors import quirks_of
from gpuacc.export.compiling import Check, Compiled
from gpuacc.export.syntax import braced, evaluation, integer, string, string_pieces
from gpuacc.graph import Array, TensorInfo
from gpuacc.module.constants import Constant
from gpuacc.module.expressions import Expression
from gpuacc.module.format import (
    Branch,
    Function,
    Repeat,
    Step,
    Variant,
)
from gpuacc.module.kernels import (
    Argument,
    Buffer,
    BufferArgument,
    Dispatch,
    KernelCode,
    Kernels,
    Port,
    Role,
    SizeArgument,
    program_source,
)

Fields = dict[str, object]


class Tables:
    """Collects the C definitions and the weights of a compiled model."""

    def __init__(self, compiled: Compiled) -> None:
        self.weights, self.most_axes = compiled.weights, 1
        self._compiled, self._profile = compiled, compiled.backend.target.profile
        self._names: dict[tuple[str, str], str] = {}
        """The name of each C definition, by the text before and after that name."""
        self._functions: list[Function] = []
        self._constants: dict[str, int] = {}
        """The number of each constant, by its initializer. Equal bytes are uploaded once."""
        self._kernels: dict[KernelCode, tuple[int, int]] = {}
        """The number of each kernel, and the number of its program."""
        self._views: list[str] = []
        """The initializer of each argument that is an image over a buffer."""
        self._programs: list[list[KernelCode]] = [[]]
        self._most_scratch = self._dispatch_count = self._argument_count = 0

    @property
    def definitions(self) -> list[str]:
        """The C definitions, each of which comes after those that it uses."""
        return [f"{before}{name}{after}" for (before, after), name in self._names.items()]

    def whole(self, description: str) -> tuple[str, str]:
        """Returns the initializers of the variable named `description` and of the module."""
        compiled, array = self._compiled, self._array
        self._function(compiled.main)
        tests = [test for check in compiled.checks() for test in self._tests(check)]
        functions: list[str] = []
        while len(functions) < len(self._functions):  # Printing a function may find more.
            function = self._functions[len(functions)]
            variants = [*map(self._variant, function.variants)]
            functions.append(braced(function.outer, len(variants), array("variant", variants)))
        fields, group, extensions = compiled.needs.of_device(self._profile)
        listed = array("char *const", [*map(string, extensions), "NULL"])
        tables = {
            "constant": [*self._constants],
            "view": self._views,
            "program": [self._program(batch) for batch in self._programs if batch],
            "kernel": [
                braced(string(code.name), program, math.prod(code.work_group))
                for code, (_, program) in self._kernels.items()
            ],
        }
        state = [*map(self._stored, compiled.source.variables.values())]
        module = braced(
            description=f"&{description}",
            needs=braced(**fields, work_group=braced(*group), extensions=listed),
            **{f"{kind}_count": len(rows) for kind, rows in tables.items()},
            **{f"{kind}s": array(kind, rows) for kind, rows in tables.items()},
            state_count=len(state),
            state=array("stored_tensor", state),
            test_count=len(tests),
            tests=array("self_test", tests),
            dispatch_count=self._dispatch_count,
            argument_count=self._argument_count,
            function_count=len(functions),
            functions=array("function", functions),
            refusal_count=len(compiled.refusals),
            refusals=array("refusal", starmap(self._refusal, compiled.refusals.items())),
            most_scratch=self._most_scratch,
            flush_every=quirks_of(self._profile).flush_every,
            checksum=f"{self.weights.checksum():#x}u",
        )
        ends = compiled.inputs, compiled.outputs
        infos = [self._infos(end) for end in ends]
        return braced(
            *map(len, ends), *infos, string(self._profile.name), self.weights.nbytes
        ), module

    def _defined(self, stem: str, before: str, after: str) -> str:
        return self._names.setdefault((before, after), f"{stem}_{len(self._names)}")

    def _array(self, kind: str, items: Iterable[object]) -> str:
        texts = [*map(str, items)]
        is_tall = any(len(text) > 24 for text in texts)
        body = "".join(f"\n    {text}," for text in texts) + "\n" if is_tall else ", ".join(texts)
        stem = "strings" if "*" in kind else f"{kind}s"
        return (
            self._defined(stem, f"static const {kind} ", f"[] = {{{body}}};") if texts else "NULL"
        )

    def _shape(self, shape: Sequence[int | None]) -> tuple[int, str]:
        self.most_axes = max(self.most_axes, len(shape))
        return len(shape), self._array("int64_t", (-1 if n is None else n for n in shape))

    def _infos(self, infos: Mapping[str, TensorInfo]) -> str:
        def entry(name: str, info: TensorInfo) -> str:
            q = info.quantization
            steps = (repr(float(q.scale)), q.zero_point) if q and not info.is_per_axis else (0, 0)
            return braced(string(name), _type(info.dtype), *self._shape(info.shape), *steps)

        return self._array("gpuacc_info", (entry(*pair) for pair in infos.items()))

    def _stored(self, values: Array, tolerance: float = 0) -> str:
        offset = self.weights.offset(Constant(np.asarray(values)))
        return braced(_type(values.dtype), *self._shape(values.shape), offset, tolerance)

    def _tests(self, check: Check) -> Iterable[str]:
        for example in check.case.examples:
            tensors = [*map(self._stored, example.inputs)]
            for answer in example.answers:
                tensors.append(
                    self._stored(answer, check.case.tolerance * float(np.abs(answer).max()))
                )
            counts = len(example.inputs), len(example.answers)
            table = self._array("stored_tensor", tensors)
            yield braced(string(check.name), self._function(check.function), *counts, table)

    def _function(self, function: Function) -> int:
        if function not in self._functions:
            self._functions.append(function)
        return self._functions.index(function)

    def _guards(self, guards: Sequence[Expression]) -> str:
        statements, values = evaluation(guards)
        body = [*statements, f"return {' && '.join(values) or 1};"]
        return self._defined("holds", "static int ", _body("const int64_t *s", body))

    def _refusal(self, guards: Sequence[Expression], reason: str) -> str:
        return braced(self._guards([*guards[:-1], ("==", guards[-1], 0)]), string(reason))

    def _variant(self, variant: Variant) -> str:
        if self._programs[-1]:  # A self-test's program is not built if the device is trusted.
            self._programs.append([])
        self.most_axes = max(self.most_axes, *variant.ranks, 0)
        steps = [*map(self._step, variant.steps)]
        values = len(variant.ranks) + sum(len(step.outputs) for step in variant.steps)
        counts = len(variant.ranks), variant.symbols, values, len(steps), len(variant.results)
        lists = (self._array("int", numbers) for numbers in (variant.ranks, variant.results))
        return braced(*counts, *lists, self._guards(variant.guards), self._array("step", steps))

    def _step(self, step: Step) -> str:
        sizes: list[Expression] = []
        fields: Fields = {"kind": type(step.command).__name__.upper()}
        match command := step.command:
            case Kernels():
                fields |= self._kernel_fields(command, sizes)
                if first := self._compiled.first_sizes(step):
                    fields["first_symbols"] = self._array("int64_t", map(integer, first))
            case Branch(then, otherwise, count):
                fields |= {
                    "functions": braced(*map(self._function, (then, otherwise))),
                    "split": count,
                }
            case Repeat(body, carried, items):
                stacks = (Port(item.dtype, (0, *item.shape), 0) for item in items)
                ports = self._array("port", (self._port(port, sizes) for port in stacks))
                fields |= {
                    "functions": braced(self._function(body)),
                    "split": carried,
                    "ports": ports,
                }
        statements, values = evaluation(sizes)
        statements += [
            "(void)sizes;",
            *(f"sizes[{n}] = {value};" for n, value in enumerate(values)),
        ]
        evaluate = _body("const int64_t *s, int64_t *sizes", statements)
        for name, numbers in (
            ("input", step.inputs),
            ("output", step.outputs),
            ("bind", step.binds),
        ):
            fields |= {f"{name}_count": len(numbers), f"{name}s": self._array("int", numbers)}
        return braced(
            **fields,
            evaluate=self._defined("evaluate", "static void ", evaluate),
            size_count=len(sizes),
            ranks=self._array("int", step.ranks),
            holds=self._guards(step.guards),
        )

    def _port(self, port: Port, sizes: list[Expression]) -> str:
        rank, start = len(port.shape), len(sizes)
        self.most_axes = max(self.most_axes, rank)
        sizes += port.shape
        return braced(_type(port.dtype), rank, start, port.buffer, int(port.is_copy))

    def _kernel_fields(self, command: Kernels, sizes: list[Expression]) -> Fields:
        sizes += command.scratch
        self._most_scratch = max(self._most_scratch, len(command.scratch))
        ports = [self._port(port, sizes) for port in (*command.inputs, *command.outputs)]
        dispatches = [self._dispatch(dispatch, sizes) for dispatch in command.dispatches]
        return {
            "buffer_count": len(command.buffers),
            "dispatch_count": len(dispatches),
            "fault_count": len(command.faults),
            "buffers": self._array("buffer", map(self._buffer, command.buffers)),
            "ports": self._array("port", ports),
            "dispatches": self._array("dispatch", dispatches),
            "faults": self._array("char *const", map(string, command.faults)),
        }

    def _buffer(self, buffer: Buffer) -> str:
        number = buffer.growing_axis
        if buffer.role is Role.CONSTANT:
            number = self._constants.setdefault(self._constant_entry(buffer), len(self._constants))
        return braced(f"ROLE_{buffer.role.name}", number)

    def _dispatch(self, dispatch: Dispatch, sizes: list[Expression]) -> str:
        arguments = [self._argument(parameter, sizes) for parameter in dispatch.parameters]
        text = braced(
            self._kernel(dispatch.code),
            self._dispatch_count,
            self._argument_count,
            len(arguments),
            self._array("argument", arguments),
            len(dispatch.grid),
            len(sizes),
            braced(*(*dispatch.code.work_group, 1, 1)[:3]),
        )
        sizes += dispatch.grid
        self._dispatch_count += 1
        self._argument_count += len(arguments)
        return text

    def _argument(self, argument: Argument, sizes: list[Expression]) -> str:
        if isinstance(argument, BufferArgument) and (view := argument.view):
            layout = view.width, view.height, view.row_bytes
            self._views.append(
                braced(argument.buffer, f"CL_{CHANNEL_TYPES[view.channel]}", *layout)
            )
            return braced("A_VIEW", len(self._views) - 1)
        if isinstance(argument, BufferArgument):
            return braced("A_BUFFER", argument.buffer)
        if isinstance(argument, SizeArgument):
            sizes += [argument.value] * (argument.value not in sizes)
            return braced("A_SIZE", sizes.index(argument.value))
        bits = int.from_bytes(argument.data, sys.byteorder)
        return braced(f"A_NUMBER_{8 * len(argument.data)}", f"{bits:#x}u")

    def _kernel(self, code: KernelCode) -> int:
        if code not in self._kernels:
            if len(self._programs[-1]) == quirks_of(self._profile).kernels_per_program:
                self._programs.append([])
            self._programs[-1].append(code)
            self._kernels[code] = len(self._kernels), len(self._programs) - 1
        return self._kernels[code][0]

    def _program(self, batch: Sequence[KernelCode]) -> str:
        options = build_options(self._profile, (path for code in batch for path in code.fast_paths))
        # Every program starts alike, and an Adreno has one for each kernel, so pieces are shared.
        texts = string_pieces(program_source(batch))
        pieces = [self._defined("source", "static const char ", f"[] = {text};") for text in texts]
        flags = string(" ".join(("-w", *options)))
        return braced(len(pieces), self._array("char *const", pieces), flags)

    def _constant_entry(self, buffer: Buffer) -> str:
        assert buffer.contents is not None
        constant = buffer.contents
        texels: tuple[object, ...] = (0, 0, 0)
        if buffer.is_image:
            height, width = constant.shape
            texels = f"CL_{CHANNEL_TYPES[constant.dtype.name]}", width // 4, height
        return braced(self.weights.offset(constant), constant.nbytes, *texels)


def _type(dtype: np.dtype[Any]) -> str:
    return f"GPUACC_{dtype.name.upper()}"


def _body(parameters: str, statements: Sequence[str]) -> str:
    return f"({parameters}) {{" + "".join(f"\n    {line}" for line in statements) + "\n}"
