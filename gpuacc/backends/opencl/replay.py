"""A plan bound to a device: buffers allocated, weights uploaded and arguments set, once."""

from __future__ import annotations

import math
import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpuacc.backends.base import Executable, Progress
from gpuacc.backends.opencl.codegen.arguments import Image
from gpuacc.backends.opencl.compiler import compiler_for, driver_errors
from gpuacc.backends.opencl.plan import Plan
from gpuacc.backends.opencl.transfers import Copied, Use, cheapest
from gpuacc.backends.opencl.weights import Upload, Weights
from gpuacc.devices import Device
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


class Replay(Executable):
    """Holds no host copy of the weights: the plan is let go once it is bound."""

    def __init__(self, plan: Plan, device: Device, weights: Weights, progress: Progress | None):
        cl, network, owner = opencl(), plan.outline.network, plan.outline.owner
        self._device, self._lock = device, threading.Lock()
        self._flush_every = quirks_of(device.profile).flush_every
        self._queue = cl.CommandQueue(device.context)
        self._pool = [
            cl.Buffer(device.context, cl.mem_flags.READ_WRITE, n) for n in plan.pool.sizes
        ]
        self._uploads: set[Upload] = set()

        def memory(tensor: Tensor, as_image: bool = False) -> Any:
            if not tensor.is_static:
                return self._pool[plan.pool.slots[owner(tensor)]]
            self._uploads.add(upload := weights.upload(static_value(tensor), as_image))
            return upload.buffer

        self._written = [memory(kernel.tensors[0]) for kernel in plan.kernels]
        self._launches: list[tuple[Any, tuple[int, ...], tuple[int, ...]]] = []
        uses: defaultdict[Tensor, list[Use]] = defaultdict(list)
        instances = compiler_for(device).instances(plan.kernels)
        for done, kernel in enumerate(plan.kernels):
            if progress:
                progress(done, len(plan.kernels))
            instance = next(instances)
            for position, value in enumerate(kernel.arguments):
                if isinstance(value, Tensor):
                    instance.set_arg(position, memory(value))
                    uses[owner(value)].append((instance, position))
                elif isinstance(value, Image):
                    instance.set_arg(position, memory(value.tensor, as_image=True))
                else:
                    instance.set_arg(position, value)
            self._first_launch(instance, kernel.global_size, kernel.schedule.work_group)
        if progress:
            progress(len(plan.kernels), len(plan.kernels))

        ends = [*network.inputs.values(), *network.outputs.values()]
        facing_host, width = Counter(map(owner, ends)), plan.outline.target.vector_width
        self._copies = [Copied(tensor.info, memory(tensor)) for tensor in ends]
        self._transfers = []
        for copy, held in zip(self._copies, map(owner, ends), strict=True):
            is_own = facing_host[held] == 1 and not held.is_static
            self._transfers.append(cheapest(copy, uses[held] * is_own, device, self._queue, width))
        self.launches = len(self._launches)
        self.device_bytes = sum(plan.pool.sizes) + sum(upload.nbytes for upload in self._uploads)

    def _first_launch(self, instance: Any, items: tuple[int, ...], group: tuple[int, ...]) -> None:
        """Drivers leave work for a kernel's first launch, and no run should pay for it."""
        cl = opencl()
        query = cl.kernel_work_group_info.WORK_GROUP_SIZE
        if (limit := instance.get_work_group_info(query, self._device.handle)) < math.prod(group):
            raise WorkGroupTooLarge(limit)
        cl.enqueue_nd_range_kernel(self._queue, instance, items, group).wait()
        self._launches.append((instance, items, group))

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        return self._run(inputs, self._transfers, self._queue, opencl().enqueue_nd_range_kernel)

    def run_watched(
        self, inputs: Sequence[Array], watch: Callable[[int, Memory], None]
    ) -> list[Array]:
        """Calls `watch` after each kernel, with its position and the memory that it wrote."""
        written = enumerate(self._written)

        def enqueue(queue: Any, *launch: Any) -> None:
            position, buffer = next(written)
            # All ones is NaN. Without it, an element that is never written could be right by luck.
            opencl().enqueue_fill_buffer(queue, buffer, np.uint8(255), 0, buffer.size)
            opencl().enqueue_nd_range_kernel(queue, *launch)
            watch(position, Memory(queue, buffer))

        return self._run(inputs, self._copies, self._queue, enqueue)

    def run_timed(self, inputs: Sequence[Array]) -> tuple[list[Array], list[tuple[int, int]]]:
        """Also gives each kernel's start and end, in nanoseconds on the device's clock."""
        cl, events = opencl(), []

        def enqueue(*launch: Any) -> None:
            events.append(cl.enqueue_nd_range_kernel(*launch))

        with driver_errors(self._device, "to time kernels"):
            profiling = cl.command_queue_properties.PROFILING_ENABLE
            queue = cl.CommandQueue(self._device.context, properties=profiling)
            outputs = self._run(inputs, self._transfers, queue, enqueue)
            return outputs, [(event.profile.start, event.profile.end) for event in events]

    def _run(
        self,
        inputs: Sequence[Array],
        transfers: Sequence[Copied],
        queue: Any,
        enqueue: Callable[..., Any],
    ) -> list[Array]:
        entries, exits = transfers[: len(inputs)], transfers[len(inputs) :]
        flush_every = self._flush_every
        with self._lock, driver_errors(self._device, "to run the model"):
            try:
                for position, entry in enumerate(entries):
                    entry.send(queue, inputs[position], inputs[:position])
                outputs = [end.expect() for end in exits]
                for count, launch in enumerate(self._launches, 1):
                    enqueue(queue, *launch)
                    if flush_every and count % flush_every == 0:
                        queue.flush()
                events = [
                    end.fetch(queue, y) for end, y in zip(exits, outputs, strict=True) if y.size
                ]
                # Unlike finish(), this reports a command that failed on the device.
                opencl().wait_for_events(events[-1:]) if events else queue.finish()
                for end, array in zip(exits, outputs, strict=True):
                    end.collect(array)
            except BaseException:
                with suppress(opencl().Error):
                    queue.finish()  # Kernels may be at work in arrays that are about to be freed.
                raise
            finally:
                for transfer in transfers:
                    transfer.release()
        return outputs
