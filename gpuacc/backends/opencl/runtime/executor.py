"""Runs a command's kernels. Arguments are set once, and again only where a size changes."""

from __future__ import annotations

import math
import sys
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np

from gpuacc.backends.base import Executable, Progress, Value
from gpuacc.backends.opencl.runtime.arrays import BufferArray
from gpuacc.backends.opencl.runtime.context import Context, Upload
from gpuacc.backends.opencl.runtime.faults import Faults
from gpuacc.backends.opencl.runtime.kv_arrays import CacheBinding
from gpuacc.backends.opencl.runtime.launchers import chains
from gpuacc.backends.opencl.runtime.launchers.build_pool import BuildPool
from gpuacc.backends.opencl.runtime.programs import compiler_for, driver_errors
from gpuacc.backends.opencl.runtime.transfers import Binding, Use
from gpuacc.devices.clock import span_of
from gpuacc.devices.discovery import opencl
from gpuacc.devices.vendors import quirks_of
from gpuacc.graph import Array
from gpuacc.module.expressions import evaluator
from gpuacc.module.format import Argument, Dispatch, Kernels

_MOST_PENDING = 512
"""Launches ahead of the device. A loop then waits, so that it stays small and Ctrl-C stops it."""


class WorkGroupTooLarge(Exception):
    """A built kernel's own limit, which falls under register pressure, is below its schedule."""

    def __init__(self, limit: int) -> None:
        self.limit = limit


@dataclass(frozen=True)
class Memory:
    """A buffer on the device, in the middle of a run."""

    queue: Any
    buffer: Any

    def read(self, count: int, dtype: np.dtype[Any]) -> Array:
        values = np.empty(count, dtype)
        opencl().enqueue_copy(self.queue, values, self.buffer)
        return values

    def write(self, values: Array) -> None:
        opencl().enqueue_copy(self.queue, self.buffer, np.ascontiguousarray(values))


class Executor(Executable):
    command: Kernels

    def __init__(
        self,
        command: Kernels,
        context: Context,
        sizes: Sequence[int],
        progress: Progress | None = None,
        is_known: bool = False,
        is_chained: bool = False,
    ) -> None:
        """`is_known` says that the driver has run these kernels before.

        Kernels that are chained cannot be watched or timed.
        """
        self.command, self.launches = command, len(command.dispatches)
        self.is_chained = is_chained
        if is_chained:
            launches = chains.chained(command.dispatches, context.device.profile)
            command = replace(command, dispatches=launches)
        self._launched = command.dispatches
        self._context, self._allocator = context, context.allocator()
        self._flush_every = quirks_of(context.device.profile).flush_every
        self._first_sizes = list(sizes)
        self._uploads: set[Upload] = set()
        arguments = list(command.arguments)
        self._messages = list(dict.fromkeys(text for kind, text in arguments if kind == "fault"))
        self._faults = Faults(self._messages, context.device.context) if self._messages else None

        self._ports = (*command.inputs, *command.outputs)
        self._uses: defaultdict[Argument, list[Use]] = defaultdict(list)
        self._caches = {
            n: CacheBinding(port.spec.dtype, self._uses["port", n], context)
            for n, port in enumerate(self._ports)
            if port.home == ("cache", n)
        }
        self._bindings = [
            self._caches[port.home[1]]
            if port.home[0] == "cache"
            else Binding(port, self._uses["port", n], context, is_chained)
            for n, port in enumerate(self._ports)
        ]
        self._size_arguments = list(dict.fromkeys(a for a in arguments if a[0] == "size"))
        self._evaluate = evaluator(
            [
                *command.scratch,
                *(("tuple", *port.spec.shape) for port in self._ports),
                *(size for _, size in self._size_arguments),
                *(("tuple", *dispatch.grid) for dispatch in command.dispatches),
            ]
        )
        self._scratch: list[Any] = []
        self._numbers: tuple[Any, ...] = ()
        self._size_values: list[int | None] = [None] * len(self._size_arguments)
        self._grids: list[tuple[int, ...]] = []
        self._instances: list[Any] = []
        self._build(progress, is_known)

    def memory(self) -> dict[object, int]:
        scratch = self._numbers[: len(self.command.scratch)]
        return {
            **{(self._allocator, slot): size for slot, size in enumerate(scratch)},
            **{cache: cache.nbytes for cache in self._caches.values()},
            **{upload: upload.nbytes for upload in self._uploads},
        }

    def run(
        self, inputs: Sequence[Value], sizes: Sequence[int] | None = None, kept: Sequence[bool] = ()
    ) -> list[Value]:
        """Only this raises on invalid data: the runs that measure are given made-up inputs."""
        with self._context.lock:
            outputs = self._run(inputs, sizes, kept, opencl().enqueue_nd_range_kernel)
            if self._faults:
                self._faults.raise_first()
        return outputs

    def run_watched(
        self, inputs: Sequence[Array], watch: Callable[[int, Memory], None]
    ) -> list[Any]:
        """Calls `watch` after each kernel, with its position and the memory that it wrote."""
        dispatches = enumerate(self.command.dispatches)

        def enqueue(queue: Any, *launch: Any) -> None:
            position, dispatch = next(dispatches)
            kind, number = dispatch.arguments[0]
            buffer = self._bindings[number].home if kind == "port" else self._scratch[number]
            # All ones is NaN. Without it, an element that is never written could be right by luck.
            if not (kind == "port" and number in self._caches):
                opencl().enqueue_fill_buffer(queue, buffer, np.uint8(255), 0, buffer.size)
            opencl().enqueue_nd_range_kernel(queue, *launch)
            watch(position, Memory(queue, buffer))

        with self._context.lock:
            return self._run(inputs, None, (), enqueue, in_place=False)

    def run_timed(self, inputs: Sequence[Array]) -> tuple[list[Any], list[tuple[int, int]]]:
        """Also gives each kernel's start and end, in nanoseconds on the device's clock."""
        cl, context, events = opencl(), self._context, []

        def enqueue(*launch: Any) -> None:
            events.append(cl.enqueue_nd_range_kernel(*launch))

        with context.lock, driver_errors(context.device, "to time the model"):
            context.wait()
            profiling = cl.command_queue_properties.PROFILING_ENABLE
            queue = cl.CommandQueue(context.device.context, properties=profiling)
            outputs = self._run(inputs, None, (), enqueue, queue=queue)
            queue.finish()
            return outputs, [span_of(event, context.device.profile) for event in events]

    def _build(self, progress: Progress | None, is_known: bool) -> None:
        """Drivers leave work for a kernel's first launch, and no run should pay for it."""
        context, dispatches, ready = self._context, self._launched, 0
        with BuildPool(context.device, dispatches) as pool:
            on_slow = pool.start if self.is_chained else None
            instances = compiler_for(context.device).instances(dispatches, on_slow)
            for position, dispatch in enumerate(dispatches):
                if progress:
                    progress(ready, self.launches)
                ready += chains.steps_of(dispatch) if self.is_chained else 1
                self._instances.append(instance := next(instances))
                if self.is_chained:
                    pool.compile(dispatch, instance, context.queue)
                with context.lock:
                    self._set_arguments(dispatch, instance)
                    if not self.is_chained:
                        self._try_out(position, is_known)
        with context.lock:
            self._resize(self._first_sizes)
            context.wait()
        if progress:
            progress(ready, self.launches)

    def _set_arguments(self, dispatch: Dispatch, instance: Any) -> None:
        self._resize(self._first_sizes)
        for position, argument in enumerate(dispatch.arguments):
            instance.set_arg(position, self._first_value(argument))
            if argument[0] in ("scratch", "port", "size"):
                self._uses[argument].append((instance, position))

    def _try_out(self, position: int, is_known: bool) -> None:
        cl, context, instance = opencl(), self._context, self._instances[position]
        query, group = (
            cl.kernel_work_group_info.WORK_GROUP_SIZE,
            self._launched[position].work_group,
        )
        if (limit := instance.get_work_group_info(query, context.device.handle)) < math.prod(group):
            raise WorkGroupTooLarge(limit)
        grid = group if is_known else self._grids[position]
        launch = cl.enqueue_nd_range_kernel(context.queue, instance, grid, group)
        context.pending += 1
        if not is_known:
            context.wait(launch)

    def _first_value(self, argument: Argument) -> Any:
        kind, value = argument
        if kind in ("constant", "image"):
            self._uploads.add(upload := self._context.upload(value, kind == "image"))
            return upload.memory
        if kind == "size":
            return np.int32(self._size_values[self._size_arguments.index(argument)] or 0)
        if kind == "fault":
            return np.int32(self._messages.index(value))
        if kind == "faults":
            return self._faults and self._faults.buffer
        if kind == "counters":
            return self._context.counters
        if kind == "port":
            return self._bindings[value].home
        return self._scratch[value] if kind == "scratch" else value.values[()]

    def _resize(self, sizes: Sequence[int]) -> None:
        """Evaluates the sizes, and sets the arguments that differ from the last run's."""
        numbers = self._evaluate(sizes)
        if numbers != self._numbers:
            self._numbers, rest = (), iter(numbers)
            self._allocator.reserve([*islice(rest, len(self.command.scratch))])
            for binding, shape in zip(self._bindings, rest, strict=False):
                binding.shape = shape
            for at, (argument, value) in enumerate(zip(self._size_arguments, rest, strict=False)):
                if value != self._size_values[at]:
                    self._size_values[at] = None
                    packed = value.to_bytes(4, sys.byteorder, signed=True)
                    for kernel, position in self._uses.get(argument, ()):
                        # `set_arg` tries other types first, which takes ten times as long.
                        kernel._set_arg_buf(position, packed)
                    self._size_values[at] = value
            self._grids = list(rest)
            self._numbers = numbers
        if self._scratch is not (scratch := self._allocator.scratch):
            for slot in range(len(self.command.scratch)):
                for kernel, position in self._uses.get(("scratch", slot), ()):
                    kernel.set_arg(position, scratch[slot])
            for port, binding in zip(self._ports, self._bindings, strict=True):
                kind, value = port.home
                if isinstance(binding, Binding):
                    binding.home = (
                        scratch[value] if kind == "scratch" else self._first_value(port.home)
                    )
            self._scratch = scratch

    def _run(
        self,
        inputs: Sequence[Value],
        sizes: Sequence[int] | None,
        kept: Sequence[bool],
        enqueue: Callable[..., Any],
        in_place: bool = True,
        queue: Any = None,
    ) -> list[Value]:
        context, faults, flush_every = self._context, self._faults, self._flush_every
        entries, exits = self._bindings[: len(inputs)], self._bindings[len(inputs) :]
        with driver_errors(context.device, "to run the model"):
            queue = queue or context.queue
            try:
                self._resize(self._first_sizes if sizes is None else sizes)
                if faults:
                    faults.reset(queue)
                lent: list[Array] | None = [] if in_place else None
                for entry, value in zip(entries, inputs, strict=True):
                    entry.send(queue, value, lent)
                context.pending += len(self._bindings) + len(self._launched)
                kept = kept or [False] * len(exits)
                is_awaited = not all(kept)
                outputs = [b.expect(kept[n], in_place, is_awaited) for n, b in enumerate(exits)]
                launches = zip(self._instances, self._grids, self._launched, strict=True)
                last = None
                for count, (instance, grid, dispatch) in enumerate(launches, 1):
                    last = enqueue(queue, instance, grid, dispatch.work_group)
                    if flush_every and count % flush_every == 0:
                        queue.flush()
                events = [faults.fetch(queue)] if faults else []
                events += [b.fetch(queue, y) for b, y in zip(exits, outputs, strict=True)]
                if (
                    any(events)
                    or context.pending > _MOST_PENDING
                    or any(b.must_wait for b in self._bindings)
                ):
                    ends_in_launch = self.is_chained and not (
                        any(events) or BufferArray in map(type, outputs)
                    )
                    context.wait(last if ends_in_launch else events[-1] if events else None)
                for binding, result in zip(exits, outputs, strict=True):
                    binding.collect(result)
            except BaseException:
                with suppress(opencl().Error):
                    queue.finish()  # Kernels may be at work in arrays that are about to be freed.
                raise
            finally:
                for binding in self._bindings:
                    binding.release()
        return outputs
