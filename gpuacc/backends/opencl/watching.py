"""Runs a plan one kernel at a time, so that each kernel's result can be read and replaced."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpuacc.backends.opencl.compiler.codegen.arguments import Part
from gpuacc.backends.opencl.compiler.plan import Plan
from gpuacc.backends.opencl.runtime.executor import Executor
from gpuacc.devices.discovery import opencl
from gpuacc.graph import Array, Tensor
from gpuacc.graph.sizes import current
from gpuacc.module.kernels import BufferArgument


@dataclass(frozen=True)
class Result:
    """A tensor that a kernel writes, in the middle of a run. Values are flat, and as stored."""

    tensor: Tensor
    queue: Any
    dtype: np.dtype[Any]
    places: list[tuple[Part, Any]]
    """Each place that holds the result, and its device memory."""

    def read(self) -> Array:
        part, memory = self.places[0]
        return part.within(self._whole(part, memory)).flatten()

    def write(self, values: Array) -> None:
        for part, memory in self.places:
            whole = self._whole(part, memory)
            part.fill(whole, values)
            opencl().enqueue_copy(self.queue, memory, whole.view(np.uint8))

    def _whole(self, part: Part, memory: Any) -> Array:
        whole = np.empty(current(part.whole.info.size), self.dtype)
        opencl().enqueue_copy(self.queue, whole.view(np.uint8), memory)
        return whole


def run_watched(
    plan: Plan, executor: Executor, inputs: Sequence[Array], watch: Callable[[int, Result], None]
) -> list[Any]:
    """Calls `watch` for each result of each kernel, with the kernel's position.

    The launcher must be plain.
    """

    def launches(queue: Any) -> Iterator[Any]:
        events = executor.launcher.launches(queue)
        for position, dispatch in enumerate(executor.command.dispatches):
            group = plan.lowered.groups[position]
            written = (a.buffer for a in dispatch.arguments if isinstance(a, BufferArgument))
            places = list(zip(group.destinations, map(executor.memory_of, written), strict=False))
            results = [
                Result(x, queue, plan.lowered.storage(x), [p for p in places if p[0].held is x])
                for x in group.results
            ]
            # All ones is NaN. Without it, an element that is never written could be right by luck.
            for result in results:
                result.write(np.full(result.dtype.itemsize, 255, np.uint8).view(result.dtype))
            next(events)
            for result in results:
                watch(position, result)
        yield None

    with executor.context.lock:
        return executor.run_with(launches, inputs)
