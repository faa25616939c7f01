"""Runs many of a CPU's kernels in one launch.

PoCL's threads sleep between launches, and waking them takes longer than many kernels do. A *chain*
is a kernel that walks a table of steps, each a call of another kernel's function for every item of
its grid. `kernels_cl/chains.cl` shares the items among the threads, which spin between steps.

A step is ints: their count, the function's number, the grid's three sizes, and the arguments.
A buffer is its place among the launch's, and an offset in bytes.
"""

from __future__ import annotations

import hashlib
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import count

import numpy as np

from gpuacc.backends.opencl.compiler.codegen import c
from gpuacc.devices import DeviceProfile, DeviceType
from gpuacc.devices.vendors import quirks_of
from gpuacc.module.constants import ALIGNMENT, Constant
from gpuacc.module.format import Argument, Dispatch

PATH = "chains"
"""Its name among the fast paths."""
WORK = "_work"
"""Ends the name of the function that does one item of a kernel's grid."""
COUNTERS: Argument = ("counters", None)
NUMBERS = ("number", "size", "fault")
"""The kinds of argument that are no buffers."""

_FEWEST_STEPS = 3
_USUAL_SOURCE = 60_000
"""The characters of one chain's functions, about a second of a build that shows no progress."""
_LARGEST_COPIED = 2**14
"""Each argument costs every launch some time, so constants up to this size lie in the table."""
_HEAD = 5
_KERNEL = """
__attribute__((reqd_work_group_size(1, 1, 1)))
__kernel void @NAME@(
    __global uint *counters, __global int *table, const int start, const int steps,
    {parameters})
{{
    if (!steps) return;
    __global char *buffers[] = {{(__global char *)table, {buffers}}};
    __global const int *step = table + start;
    const int sizes[] = {{{sizes}}}, worker = get_global_id(0), workers = get_global_size(0);
    uint first = 0;
    for (int taken = 0; taken < steps; ++taken, step += step[0]) {{
        const int across = step_size(step[2], sizes), down = step_size(step[3], sizes);
        const int count = across * down * step_size(step[4], sizes);
        int finished = 0, turn = 0;
        for (int item; (item = claim_item(counters, worker, workers, &turn, first, count)) >= 0; ++finished) {{
            const int3 id = (int3)(modulo(item, across), modulo(quotient(item, across), down), quotient(item, across * down));
            switch (step[1]) {{
                {cases}
            }}
        }}
        finish_step(counters, finished, first += count);
    }}
    leave_chain(counters, workers);
}}
"""  # noqa: E501


def counter_bytes(profile: DeviceProfile) -> int:
    return 128 * (2 + profile.compute_units)


def are_offered(backend: str, profile: DeviceProfile) -> bool:
    """Each kernel must be a function, and its work-items threads of the host."""
    is_cpu = backend == "CpuAcc" and profile.type == DeviceType.CPU
    return is_cpu and quirks_of(profile).copies_kernels


def pay(dispatches: Sequence[Dispatch]) -> bool:
    return len(dispatches) >= _FEWEST_STEPS and all(d.name + WORK in d.source for d in dispatches)


def chained(dispatches: Sequence[Dispatch], profile: DeviceProfile) -> tuple[Dispatch, ...]:
    """Launches that do the same work."""
    return tuple(launch for part in _parts(dispatches) for launch in _launches(part, profile))


def steps_of(launch: Dispatch) -> int:
    return int(launch.arguments[3][1].values)


def _parts(dispatches: Sequence[Dispatch]) -> Iterator[Sequence[Dispatch]]:
    """Each gets a kernel. It does not end among repeated layers, which would be built again."""
    left, sizes = Counter(d.name for d in dispatches), {d.name: len(d.source) for d in dispatches}
    start, names, total = 0, set[str](), sum(sizes.values())
    for end, dispatch in enumerate(dispatches, 1):
        names.add(dispatch.name)
        left[dispatch.name] -= 1
        finished = sum(sizes[name] for name in names if not left[name])
        repeated = sum(sizes[name] for name in names if left[name])
        is_full = finished >= max(_USUAL_SOURCE, repeated) and total - finished > _USUAL_SOURCE / 2
        if is_full or end == len(dispatches):
            yield dispatches[start:end]
            start, names, total = end, set(), total - finished


class _Table:
    """The steps of one launch, and the arguments that they refer to."""

    def __init__(self) -> None:
        self.steps: list[list[int]] = []
        self.buffers: dict[Argument, int] = {}
        self.sizes: dict[Argument, int] = {}
        self._offsets: dict[Constant, int] = {}
        self._small = bytearray()

    @property
    def constant(self) -> tuple[Constant, int]:
        """The small constants and then the steps, and the word at which those start."""
        words = np.concatenate([np.frombuffer(self._small, np.int32), *self.steps], dtype=np.int32)
        return Constant.packed(words), len(self._small) // 4

    def add(self, function: int, dispatch: Dispatch) -> None:
        words = [function]
        for size in (*dispatch.grid, 1, 1)[:3]:
            words += [size] if isinstance(size, int) else self._words(("size", size))
        for argument in dispatch.arguments:
            words += self._words(argument)
        self.steps.append([len(words) + 1, *words])

    def _words(self, argument: Argument) -> list[int]:
        kind, value = argument
        if kind == "number":
            return np.frombuffer(value.raw, np.int32).tolist()  # type: ignore[no-any-return]
        if kind in NUMBERS:
            return [~self.sizes.setdefault(argument, len(self.sizes))]
        if kind == "constant" and value.nbytes <= _LARGEST_COPIED and value.values is not None:
            if value not in self._offsets:
                self._offsets[value] = len(self._small)
                self._small += bytes(value.raw) + bytes(-value.nbytes % ALIGNMENT)
            return [0, self._offsets[value]]
        return [1 + self.buffers.setdefault(argument, len(self.buffers)), 0]


def _launches(dispatches: Sequence[Dispatch], profile: DeviceProfile) -> Iterator[Dispatch]:
    """Of one kernel, as few as the device's limit on arguments allows."""
    functions = {dispatch.name: dispatch for dispatch in dispatches}
    numbers = {name: number for number, name in enumerate(functions)}
    tables, buffers, sizes = [_Table()], 1, 1
    for dispatch in dispatches:
        most = len(tables[-1].buffers) + len(dispatch.arguments)
        is_full = 8 * (most + 3) + 4 * (sizes + 3) > profile.max_parameter_size
        if is_full and tables[-1].steps:
            tables.append(_Table())
        tables[-1].add(numbers[dispatch.name], dispatch)
        buffers, sizes = max(buffers, len(tables[-1].buffers)), max(sizes, len(tables[-1].sizes))
    name, source = _kernel([*functions.values()], buffers, sizes)
    paths = frozenset([PATH]).union(*(dispatch.fast_paths for dispatch in dispatches))
    for table in tables:
        constant, start = table.constant
        arguments = (
            COUNTERS,
            ("constant", constant),
            ("number", Constant(np.array(start, np.int32))),
            ("number", Constant(np.array(len(table.steps), np.int32))),
            *table.buffers,
            *[COUNTERS] * (buffers - len(table.buffers)),
            *table.sizes,
            *[("size", 0)] * (sizes - len(table.sizes)),
        )
        yield Dispatch(name, source, arguments, (profile.compute_units,), (1,), paths)


def _kernel(functions: Sequence[Dispatch], buffers: int, sizes: int) -> tuple[str, str]:
    """Its name and its source."""
    pointers, ints = [f"buffer{n}" for n in range(buffers)], [f"size{n}" for n in range(sizes)]
    declared = [*(f"__global char *{n}" for n in pointers), *(f"const int {n}" for n in ints)]
    cases = (f"case {n}: {_call(function)}; break;" for n, function in enumerate(functions))
    kernel = _KERNEL.format(
        parameters=", ".join(declared),
        buffers=", ".join(pointers),
        sizes=", ".join(ints),
        cases="\n                ".join(cases),
    )
    name = f"chain_{hashlib.sha256(kernel.encode()).hexdigest()[:12]}"
    # The chains of one program may have functions in common.
    guarded = (f"#ifndef HAS_{f.name}\n#define HAS_{f.name}\n{f.source}#endif\n" for f in functions)
    return name, "".join(guarded) + kernel.replace("@NAME@", name)


def _call(dispatch: Dispatch) -> str:
    values, words = [], (f"step[{at}]" for at in count(_HEAD))
    for kind, value in dispatch.arguments:
        if kind == "number":
            bits = f"(int2)({next(words)}, {next(words)})" if value.nbytes == 8 else next(words)
            values.append(f"as_{c.stored(value.dtype)}({bits})")
        elif kind in NUMBERS:
            values.append(f"sizes[~{next(words)}]")
        else:
            values.append(f"(__global void *)(buffers[{next(words)}] + {next(words)})")
    return f"{dispatch.name}{WORK}({', '.join(values)}, id)"
