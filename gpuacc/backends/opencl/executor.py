"""A plan bound to a device: buffers allocated, weights uploaded and arguments set, once."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpuacc.backends.base import Executable, Progress
from gpuacc.backends.opencl.codegen.arguments import Argument, FaultBuffer, FaultNumber, Image
from gpuacc.backends.opencl.codegen.writer import Kernel
from gpuacc.backends.opencl.compiler import compiler_for, driver_errors
from gpuacc.backends.opencl.faults import Faults
from gpuacc.backends.opencl.plan import Plan
from gpuacc.backends.opencl.transfers import Copied
from gpuacc.backends.opencl.weights import Upload, Weights
from gpuacc.backends.opencl.workspace import Bindings, Workspace
from gpuacc.devices import Device
from gpuacc.devices.clock import span_of
from gpuacc.devices.discovery import opencl
from gpuacc.devices.vendors import quirks_of
from gpuacc.graph import Array, Tensor
from gpuacc.graph.evaluate import static_value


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
    """Holds no host copy of the weights: the plan is let go once it is bound."""

    def __init__(self, plan: Plan, device: Device, weights: Weights, progress: Progress | None):
        self._device, self._lock = device, threading.Lock()
        self._flush_every = quirks_of(device.profile).flush_every
        self._uploads: set[Upload] = set()
        self._launches: list[tuple[Any, tuple[int, ...], tuple[int, ...]]] = []
        space = Workspace(plan.pool.sizes, device)
        numbers = {message: number for number, message in enumerate(plan.faults)}
        self._faults = Faults(list(numbers), device.context) if numbers else None

        def upload(tensor: Tensor, as_image: bool = False) -> Any:
            self._uploads.add(held := weights.upload(static_value(tensor), as_image))
            return held.buffer

        def passed(value: Argument) -> Any:
            if isinstance(value, FaultBuffer):
                return self._faults and self._faults.buffer
            if isinstance(value, FaultNumber):
                return np.int32(numbers[value.message])
            if isinstance(value, Image):
                return upload(value.tensor, as_image=True)
            if isinstance(value, Tensor) and not value.is_static:
                return space.pool[plan.pool.slots[plan.lowered.owner(value)]]
            return upload(value) if isinstance(value, Tensor) else value

        instances = compiler_for(device).instances(plan.kernels)
        for done, kernel in enumerate(plan.kernels):
            if progress:
                progress(done, len(plan.kernels))
            instance = next(instances)
            for position, value in enumerate(kernel.arguments):
                instance.set_arg(position, passed(value))
            self._first_launch(instance, kernel, space.queue)
        if progress:
            progress(len(plan.kernels), len(plan.kernels))
        self._bindings = Bindings.of(plan, [instance for instance, _, _ in self._launches], upload)
        self._space: Workspace | None = space.connect(self._bindings)
        self.launches = len(self._launches)
        self.device_bytes = sum(plan.pool.sizes) + sum(held.nbytes for held in self._uploads)

    def _first_launch(self, instance: Any, kernel: Kernel, queue: Any) -> None:
        """Drivers leave work for a kernel's first launch, and no run should pay for it."""
        cl, items, group = opencl(), kernel.global_size, kernel.schedule.work_group
        query = cl.kernel_work_group_info.WORK_GROUP_SIZE
        if (limit := instance.get_work_group_info(query, self._device.handle)) < math.prod(group):
            raise WorkGroupTooLarge(limit)
        cl.enqueue_nd_range_kernel(queue, instance, items, group).wait()
        self._launches.append((instance, items, group))

    def rest(self) -> None:
        with self._lock:
            self._space = None

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        """Only this raises on invalid data: the runs that measure are given made-up inputs."""
        enqueue = opencl().enqueue_nd_range_kernel
        with self._working() as space:
            outputs = self._run(inputs, space.transfers, space.queue, enqueue)
            if self._faults:
                self._faults.raise_first()
            return outputs

    def run_watched(
        self, inputs: Sequence[Array], watch: Callable[[int, Memory], None]
    ) -> list[Array]:
        """Calls `watch` after each kernel, with its position and the memory that it wrote."""
        written = enumerate(self._bindings.written)

        def enqueue(queue: Any, *launch: Any) -> None:
            position, slot = next(written)
            buffer = space.pool[slot]
            # All ones is NaN. Without it, an element that is never written could be right by luck.
            opencl().enqueue_fill_buffer(queue, buffer, np.uint8(255), 0, buffer.size)
            opencl().enqueue_nd_range_kernel(queue, *launch)
            watch(position, Memory(queue, buffer))

        with self._working() as space:
            return self._run(inputs, space.copies, space.queue, enqueue)

    def run_timed(self, inputs: Sequence[Array]) -> tuple[list[Array], list[tuple[int, int]]]:
        """Also gives each kernel's start and end, in nanoseconds on the device's clock."""
        cl, events = opencl(), []

        def enqueue(*launch: Any) -> None:
            events.append(cl.enqueue_nd_range_kernel(*launch))

        with self._working() as space:
            profiling = cl.command_queue_properties.PROFILING_ENABLE
            queue = cl.CommandQueue(self._device.context, properties=profiling)
            outputs = self._run(inputs, space.transfers, queue, enqueue)
            return outputs, [span_of(event, self._device.profile) for event in events]

    @contextmanager
    def _working(self) -> Iterator[Workspace]:
        with self._lock, driver_errors(self._device, "to run the model"):
            if self._space is None:
                self._space = Workspace(self._bindings.sizes, self._device).connect(self._bindings)
            yield self._space

    def _run(
        self,
        inputs: Sequence[Array],
        transfers: Sequence[Copied],
        queue: Any,
        enqueue: Callable[..., Any],
    ) -> list[Array]:
        entries, exits = transfers[: len(inputs)], transfers[len(inputs) :]
        flush_every, faults = self._flush_every, self._faults
        try:
            if faults:
                faults.reset(queue)
            for position, entry in enumerate(entries):
                entry.send(queue, inputs[position], inputs[:position])
            outputs = [transfer.expect() for transfer in exits]
            for count, launch in enumerate(self._launches, 1):
                enqueue(queue, *launch)
                if flush_every and count % flush_every == 0:
                    queue.flush()
            events = [faults.fetch(queue)] if faults else []
            events += [
                transfer.fetch(queue, y)
                for transfer, y in zip(exits, outputs, strict=True)
                if y.size
            ]
            # Unlike finish(), this reports a command that failed on the device.
            opencl().wait_for_events(events[-1:]) if events else queue.finish()
            for transfer, array in zip(exits, outputs, strict=True):
                transfer.collect(array)
        except BaseException:
            with suppress(opencl().Error):
                queue.finish()  # Kernels may be at work in arrays that are about to be freed.
            raise
        finally:
            for transfer in transfers:
                transfer.release()
        return outputs
