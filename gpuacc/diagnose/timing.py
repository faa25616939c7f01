"""Times each kernel of a run with the device's own clock."""

from __future__ import annotations

import json
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from gpuacc.backends.base import Backend
from gpuacc.diagnose.dissection import (
    DevicePart,
    LoopPart,
    Part,
    Traced,
    all_feeds,
    dissect,
)
from gpuacc.diagnose.work import flops_of, kernel_work
from gpuacc.files import make_folder, write_whole
from gpuacc.graph import Array, Node, Tensor
from gpuacc.graph.evaluate import static_value
from gpuacc.graph.sizes import current, map_sizes
from gpuacc.module.kernels import program_source
from gpuacc.runtime.partition import Partition
from gpuacc.runtime.placement import is_copied


@dataclass(frozen=True)
class Step:
    """One timed item: a kernel, a layer that runs in NumPy, or a layer that runs as a loop."""

    name: str
    kind: str
    layers: tuple[str, ...]
    backend: str
    kernel: str | None
    schedule: str | None
    flops: int
    """Twice the multiply-adds of the model's layers, whatever algorithm the kernel follows."""
    bytes: int
    """The bytes of the tensors that are read or written, each counted once."""
    calls: int
    """How often it runs in one run of the model. Only the last call is timed."""
    is_loop: bool = False


class Timeline:
    def __init__(self, traced: Traced, backends: Sequence[Backend]) -> None:
        self._traced, self._parts = traced, list(dissect(traced, backends))
        self.steps = [step for graph, part in self._parts for step in _steps(part, graph)]

    def run(self) -> Array:
        """Runs the model, and returns each step's start and end in seconds from the run's start."""
        values: dict[Tensor, Array] = all_feeds(self._traced)
        spans: list[tuple[float, float]] = []
        zero = time.perf_counter()
        for graph, part in self._parts:
            started = time.perf_counter() - zero
            if isinstance(part, DevicePart):
                results, ticks = part.executor.run_timed([values[t] for t in part.partition.inputs])
                values.update(zip(part.partition.outputs, results, strict=True))
                # The device has its own clock, so align its first kernel with the part's start.
                shifted = [(a - ticks[0][0], b - ticks[0][0]) for a, b in ticks]
                spans += [(started + a / 1e9, started + b / 1e9) for a, b in shifted]
                continue
            if isinstance(part, LoopPart):
                results = part.program.run_on_host([values[t] for t in part.partition.inputs])
                values.update(zip(part.partition.outputs, results, strict=True))
                if part.partition.control not in graph.inner:
                    spans.append((started, time.perf_counter() - zero))
                continue
            for node in _layers(part, graph):
                started = time.perf_counter() - zero
                for tensor in node.outputs:
                    static_value(tensor, values)
                spans.append((started, time.perf_counter() - zero))
        return np.reshape(spans, (-1, 2))

    def trace(self, spans: Array) -> str:
        """Returns the spans of one run in Chrome's trace event format, which Perfetto opens."""
        tracks = {name: n for n, name in enumerate(dict.fromkeys(s.backend for s in self.steps), 1)}
        events: list[dict[str, Any]] = [
            {"ph": "M", "name": "thread_name", "pid": 1, "tid": track, "args": {"name": name}}
            for name, track in tracks.items()
        ]
        for step, (start, end) in zip(self.steps, (spans * 1e6).tolist(), strict=True):
            where = {"pid": 1, "tid": tracks[step.backend], "ts": start, "dur": end - start}
            events.append(
                {"ph": "X", "name": step.name, "cat": step.kind, "args": vars(step)} | where
            )
        return json.dumps({"traceEvents": events, "displayTimeUnit": "ms"})

    def dump_kernels(self, folder: Path) -> None:
        """Writes each distinct kernel as a program that builds by itself."""
        plans = [part.plan for _, part in self._parts if isinstance(part, DevicePart)]
        codes = {kernel.name: kernel.code for plan in plans for kernel in plan.kernels}
        make_folder(folder)
        for name, code in codes.items():
            write_whole(folder / f"{name}.cl", program_source([code]).encode())


def _steps(part: Part, traced: Traced) -> Iterator[Step]:
    if isinstance(part, DevicePart):
        yield from _kernels(part, traced)
    elif not isinstance(part, LoopPart):
        yield from (_whole(node, part.backend, traced) for node in _layers(part, traced))
    elif (node := part.partition.control) and node not in traced.inner:
        # Any other branch or loop is on the timeline already, as the steps within it.
        yield _whole(node, part.partition.backend, traced, is_loop=True)


def _kernels(part: DevicePart, traced: Traced) -> Iterator[Step]:
    works = kernel_work(part.plan, part.partition.network)
    for position, (kernel, work) in enumerate(zip(part.plan.kernels, works, strict=True)):
        node = part.leading_layer(position, traced.layers)
        yield Step(
            node.name,
            node.layer.kind,
            kernel.origins,
            part.partition.backend,
            kernel.name,
            _schedule(map_sizes(kernel.schedule, current)),
            work.flops,
            work.bytes,
            traced.calls,
        )


def _whole(node: Node, backend: str, traced: Traced, is_loop: bool = False) -> Step:
    moved = current(sum(tensor.info.nbytes for tensor in {*node.inputs, *node.outputs}))
    described = node.name, node.layer.kind, (node.name,), backend
    return Step(*described, None, None, flops_of(node), moved, traced.calls, is_loop)


def _layers(part: Partition, traced: Traced) -> list[Node]:
    return [traced.layers[n.name] for n in part.network.live_nodes() if not is_copied(n)]


def _schedule(schedule: object) -> str:
    def short(value: object) -> str:
        return "x".join(map(str, value)) if isinstance(value, tuple) else str(value)

    choices = " ".join(f"{name}={short(value)}" for name, value in vars(schedule).items() if value)
    return f"{type(schedule).__name__} {choices}"
