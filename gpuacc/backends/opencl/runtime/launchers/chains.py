"""The launcher that runs many of a CPU's kernels in one launch.

PoCL's threads sleep between launches, and waking them takes longer than many kernels do. A *chain*
is a kernel that walks a table of calls. Each call runs another kernel's item function over its
grid. `kernels_cl/chains/` has the chain's source, and describes the table.
"""

from __future__ import annotations

import hashlib
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from importlib.resources import files
from itertools import count
from string import Template
from typing import Any

import numpy as np

from gpuacc.backends.opencl.runtime.context import Context
from gpuacc.backends.opencl.runtime.launchers.build_pool import BuildPool
from gpuacc.backends.opencl.runtime.launchers.plain import Launcher
from gpuacc.backends.opencl.runtime.programs import programs_of
from gpuacc.devices import DeviceProfile, DeviceType
from gpuacc.devices.discovery import opencl
from gpuacc.devices.vendors import quirks_of
from gpuacc.module.constants import ALIGNMENT, Constant
from gpuacc.module.kernels import (
    Argument,
    Buffer,
    BufferArgument,
    Dispatch,
    KernelCode,
    Kernels,
    NumberArgument,
    SizeArgument,
)

_KERNEL = (files("gpuacc.kernels_cl") / "chains" / "kernel.cl").read_text("utf-8")
_WORKERS = (files("gpuacc.kernels_cl") / "chains" / "workers.cl").read_text("utf-8")
_FEWEST_CALLS = 3
_USUAL_SOURCE = 60_000
"""The characters of source in one chain. Building so many takes a second, with no progress."""
_LARGEST_COPIED = 2**14
"""Each argument costs every launch some time, so constants up to this size lie in the table."""
_FIRST_ARGUMENT_WORD = 5
_COUNTER_BYTES = 128


class ChainLauncher(Launcher):
    fast_path = "chains"
    is_coherent = True

    def __init__(self, command: Kernels, context: Context) -> None:
        profile, self._tables = context.device.profile, list[_Table]()
        # The counters and then the tables are numbered after the step's own buffers.
        counters, launches = len(command.buffers), []
        for part in split_into_chains(command.dispatches):
            code, tables, most_buffers, most_sizes = _chain(part, command.buffers, profile)
            for table in tables:
                self._tables.append(table)
                arguments = table.arguments(counters, len(self._tables), most_buffers, most_sizes)
                launches.append(Dispatch(code, arguments, (profile.compute_units,)))
        super().__init__(replace(command, dispatches=tuple(launches)), context)
        self._uploads = [context.upload(table.constant()) for table in self._tables]
        zeros = bytes(_COUNTER_BYTES * (2 + profile.compute_units))
        copied = opencl().mem_flags.COPY_HOST_PTR
        self._counters = opencl().Buffer(context.device.context, copied, hostbuf=zeros)

    @staticmethod
    def suits(command: Kernels) -> bool:
        has_functions = all(dispatch.code.item_function for dispatch in command.dispatches)
        return has_functions and len(command.dispatches) >= _FEWEST_CALLS

    @staticmethod
    def is_offered(backend: str, profile: DeviceProfile) -> bool:
        """Each kernel must have an item function, and work-items must be the host's threads."""
        is_cpu = backend == "CpuAcc" and profile.type == DeviceType.CPU
        return is_cpu and quirks_of(profile).copies_kernels

    def compile(self) -> None:
        pool = BuildPool(self._context.device, self._dispatches)
        for dispatch, instance in zip(self._dispatches, self._new_instances(), strict=True):
            pool.compile(dispatch, instance, self._context.queue)

    def build(self, memory: Sequence[Any], is_known: bool) -> Iterator[int]:
        memory = [*memory, self._counters, *(upload.memory for upload in self._uploads)]
        with BuildPool(self._context.device, self._dispatches) as pool:
            if not (is_known or programs_of(self._context.device).has_built(self._dispatches)):
                pool.start()
            instances = self._new_instances(pool.share)
            for dispatch, table in zip(self._dispatches, self._tables, strict=True):
                pool.compile(dispatch, instance := next(instances), self._context.queue)
                self._set_arguments(dispatch, instance, memory)
                yield len(table.calls)


def split_into_chains(dispatches: Sequence[Dispatch]) -> Iterator[Sequence[Dispatch]]:
    """Yields the dispatches of each chain. None ends among repeated layers, to build them once."""
    left = Counter(dispatch.code.name for dispatch in dispatches)
    sizes = {dispatch.code.name: len(dispatch.code.source) for dispatch in dispatches}
    start, names, total = 0, set[str](), sum(sizes.values())
    for end, dispatch in enumerate(dispatches, 1):
        names.add(dispatch.code.name)
        left[dispatch.code.name] -= 1
        finished = sum(sizes[name] for name in names if not left[name])
        repeated = sum(sizes[name] for name in names if left[name])
        is_full = finished >= max(_USUAL_SOURCE, repeated) and total - finished > _USUAL_SOURCE / 2
        if is_full or end == len(dispatches):
            yield dispatches[start:end]
            start, names, total = end, set(), total - finished


class _Table:
    """The calls of one launch, after copies of the small constants that they read."""

    def __init__(self, buffers: Sequence[Buffer]) -> None:
        self.calls: list[list[int]] = []
        self.buffers: dict[int, int] = {}
        self.sizes: dict[SizeArgument, int] = {}
        self._described = buffers
        self._offsets: dict[int, int] = {}
        self._copies = bytearray()

    def add(self, function: int, dispatch: Dispatch) -> None:
        words = [function]
        for size in (*dispatch.grid, 1, 1)[:3]:
            words += [size] if isinstance(size, int) else self._words(SizeArgument(size))
        for parameter in dispatch.parameters:
            words += self._words(parameter)
        self.calls.append([len(words) + 1, *words])

    def constant(self) -> Constant:
        copies = np.frombuffer(self._copies, np.int32)
        return Constant.packed(np.concatenate([copies, *self.calls], dtype=np.int32))

    def arguments(self, counters: int, own: int, buffers: int, sizes: int) -> tuple[Argument, ...]:
        """Returns the launch's arguments, filled up to the chain's counts of buffers and sizes."""
        numbers = (len(self._copies) // 4, len(self.calls))
        taken = [*self.buffers, *[counters] * (buffers - len(self.buffers))]
        return (
            BufferArgument(counters),
            BufferArgument(counters + own),
            *(NumberArgument("int", np.int32(number).tobytes()) for number in numbers),
            *map(BufferArgument, taken),
            *self.sizes,
            *[SizeArgument(0)] * (sizes - len(self.sizes)),
        )

    def _words(self, parameter: Argument) -> list[int]:
        if isinstance(parameter, NumberArgument):
            return [*memoryview(parameter.data).cast("i")]
        if isinstance(parameter, SizeArgument):
            return [~self.sizes.setdefault(parameter, len(self.sizes))]
        constant = self._described[parameter.buffer].contents
        if not constant or constant.nbytes > _LARGEST_COPIED or constant.values is None:
            return [1 + self.buffers.setdefault(parameter.buffer, len(self.buffers)), 0]
        if parameter.buffer not in self._offsets:
            self._offsets[parameter.buffer] = len(self._copies)
            self._copies += bytes(constant.raw) + bytes(-constant.nbytes % ALIGNMENT)
        return [0, self._offsets[parameter.buffer]]


def _chain(
    dispatches: Sequence[Dispatch], described: Sequence[Buffer], profile: DeviceProfile
) -> tuple[KernelCode, list[_Table], int, int]:
    """Returns a chain, a table for each of its launches, and its counts of buffers and sizes."""
    functions = {dispatch.code.name: dispatch for dispatch in dispatches}
    numbers = {name: number for number, name in enumerate(functions)}
    tables, buffers, sizes = [_Table(described)], 1, 1
    for dispatch in dispatches:
        most = len(tables[-1].buffers) + len([*dispatch.parameters])
        is_full = 8 * (most + 3) + 4 * (sizes + 3) > profile.max_parameter_size
        if is_full and tables[-1].calls:
            tables.append(_Table(described))
        tables[-1].add(numbers[dispatch.code.name], dispatch)
        buffers, sizes = max(buffers, len(tables[-1].buffers)), max(sizes, len(tables[-1].sizes))
    return _chain_code([*functions.values()], buffers, sizes), tables, buffers, sizes


def _chain_code(functions: Sequence[Dispatch], buffers: int, sizes: int) -> KernelCode:
    pointers, ints = [f"buffer{n}" for n in range(buffers)], [f"size{n}" for n in range(sizes)]
    declared = [*(f"__global char *{n}" for n in pointers), *(f"const int {n}" for n in ints)]
    cases = (f"case {n}: {_call(function)}; break;" for n, function in enumerate(functions))
    parts = {
        "parameters": ", ".join(declared),
        "buffers": ", ".join(pointers),
        "sizes": ", ".join(ints),
        "cases": "\n                ".join(cases),
    }
    name = f"chain_{hashlib.sha256(repr((_KERNEL, parts)).encode()).hexdigest()[:12]}"
    codes = [function.code for function in functions]
    library = (_WORKERS, *(part for code in codes for part in (*code.library, code.source)))
    paths = frozenset([ChainLauncher.fast_path]).union(*(code.fast_paths for code in codes))
    return KernelCode(name, Template(_KERNEL).substitute(parts, name=name), library, (1,), paths)


def _call(dispatch: Dispatch) -> str:
    """Returns C that calls a dispatch's item function with the arguments in the table."""
    values, words = [], (f"call[{at}]" for at in count(_FIRST_ARGUMENT_WORD))
    for parameter in dispatch.parameters:
        if isinstance(parameter, NumberArgument):
            is_wide = len(parameter.data) == 8
            bits = f"(int2)({next(words)}, {next(words)})" if is_wide else next(words)
            values.append(f"as_{parameter.c_type}({bits})")
        elif isinstance(parameter, SizeArgument):
            values.append(f"sizes[~{next(words)}]")
        else:
            values.append(f"(__global void *)(buffers[{next(words)}] + {next(words)})")
    return f"{dispatch.code.item_function}({', '.join(values)}, id)"
