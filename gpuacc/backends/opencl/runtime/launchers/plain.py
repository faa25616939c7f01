"""The launcher that enqueues each kernel by itself. Other launchers derive from it."""

from __future__ import annotations

import math
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from gpuacc.backends.opencl.runtime.context import Context
from gpuacc.backends.opencl.runtime.errors import WorkGroupTooLarge
from gpuacc.backends.opencl.runtime.images import viewing_image
from gpuacc.backends.opencl.runtime.programs import OnSlow, programs_of
from gpuacc.devices import DeviceProfile
from gpuacc.devices.discovery import opencl
from gpuacc.devices.vendors import quirks_of
from gpuacc.module.expressions import evaluator
from gpuacc.module.kernels import BufferArgument, Dispatch, ImageView, Kernels, SizeArgument


@dataclass
class _View:
    image: Any
    """A kernel object does not keep its arguments alive, so this does."""
    uses: list[tuple[Any, int]]


class Launcher:
    """Sets each kernel argument once, and again only when its buffer or its size changes."""

    fast_path: ClassVar[str] = ""
    """The self-test's name for this way of launching."""
    is_default: ClassVar[bool] = True
    """Whether it is known to win wherever it is offered. If not, only a measurement chooses it."""
    is_coherent: ClassVar[bool] = False
    """Whether kernels and the host see each other's writes to host memory with no command."""

    def __init__(self, command: Kernels, context: Context) -> None:
        self._dispatches = dispatches = command.dispatches
        self._context = context
        self._flush_every = quirks_of(context.device.profile).flush_every
        parameters = (parameter for each in dispatches for parameter in each.parameters)
        self._sizes = list(dict.fromkeys(p for p in parameters if isinstance(p, SizeArgument)))
        grids = (("tuple", *dispatch.grid) for dispatch in dispatches)
        self._evaluate = evaluator([*(size.value for size in self._sizes), *grids])
        self._size_values: list[int | None] = [None] * len(self._sizes)
        self._grids: Sequence[tuple[int, ...]] = ()
        self._instances: list[Any] = []
        """The driver's kernel object for each dispatch."""
        self._uses: defaultdict[int | SizeArgument, list[tuple[Any, int]]] = defaultdict(list)
        """The kernel objects and the parameters that take each buffer and each size."""
        self._views: defaultdict[int, dict[ImageView, _View]] = defaultdict(dict)
        """The images through which kernels read each buffer."""

    @staticmethod
    def is_offered(backend: str, profile: DeviceProfile) -> bool:
        return True

    @staticmethod
    def suits(command: Kernels) -> bool:
        """Whether it can launch this step, and would gain by it."""
        return True

    def compile(self) -> None:
        """Fills the driver's cache for a `build` in another process. It needs no buffer."""
        for _ in self._new_instances():
            pass

    def build(self, memory: Sequence[Any], is_known: bool) -> Iterator[int]:
        """Compiles and binds the kernels, after a `resize`. Yields how many more are ready.

        Drivers leave work for a kernel's first launch, so each is launched here and no run pays.
        `is_known` says that this driver has run them before, so that one work-group is enough.
        """
        cl, context = opencl(), self._context
        for position, instance in enumerate(self._new_instances()):
            self._set_arguments(self._dispatches[position], instance, memory)
            group = self._dispatches[position].code.work_group
            query = cl.kernel_work_group_info.WORK_GROUP_SIZE
            limit = instance.get_work_group_info(query, context.device.handle)
            if limit < math.prod(group):
                raise WorkGroupTooLarge(limit)
            if (grid := self._grids[position])[0]:
                with context.lock:
                    grid = group if is_known else grid
                    launch = cl.enqueue_nd_range_kernel(context.queue, instance, grid, group)
                    context.pending += 1
                    if not is_known:
                        context.wait(launch)
            yield 1

    def bind(self, buffer: int, memory: Any) -> None:
        """Has the kernels use this device memory for one of the step's buffers."""
        for instance, position in self._uses.get(buffer, ()):
            instance.set_arg(position, memory)
        for shape, view in self._views[buffer].items():
            image = viewing_image(self._context.device, memory, shape)
            for instance, position in view.uses:
                instance.set_arg(position, image)
            view.image = image

    def resize(self, sizes: Sequence[int]) -> None:
        """Takes the symbols' values for the next launches."""
        numbers = self._evaluate(sizes)
        for at, (size, value) in enumerate(zip(self._sizes, numbers, strict=False)):
            if value != self._size_values[at]:
                self._size_values[at] = None  # Ctrl-C may stop the loop below halfway.
                data = _as_int(value)
                for instance, position in self._uses.get(size, ()):
                    # `set_arg` tries other types first, which takes ten times as long.
                    instance._set_arg_buf(position, data)
                self._size_values[at] = value
        self._grids = numbers[len(self._sizes) :]

    def launches(self, queue: Any) -> Iterator[Any]:
        """Enqueues the step's work, and yields the event of each launch."""
        return self._launches_of(queue, range(len(self._instances)))

    def _launches_of(self, queue: Any, positions: range) -> Iterator[Any]:
        """A kernel with an empty result has an empty grid, which OpenCL 1.2 refuses to launch."""
        enqueue, flush_every = opencl().enqueue_nd_range_kernel, self._flush_every
        instances, grids, dispatches = self._instances, self._grids, self._dispatches
        self._context.pending += len(positions)
        for n in positions:
            if grids[n][0]:
                yield enqueue(queue, instances[n], grids[n], dispatches[n].code.work_group)
            else:
                yield opencl().enqueue_marker(queue)
            if flush_every and (n + 1) % flush_every == 0:
                queue.flush()

    def _new_instances(self, on_slow: OnSlow | None = None) -> Iterator[Any]:
        """Returns the kernel objects of the dispatches, which are compiled as they are taken."""
        codes = [dispatch.code for dispatch in self._dispatches]
        return programs_of(self._context.device).instances(codes, on_slow)

    def _set_arguments(self, dispatch: Dispatch, instance: Any, memory: Sequence[Any]) -> None:
        for position, parameter in enumerate(dispatch.parameters):
            if isinstance(parameter, BufferArgument) and parameter.view:
                view = self._view(parameter.buffer, parameter.view, memory[parameter.buffer])
                instance.set_arg(position, view.image)
                view.uses.append((instance, position))
            elif isinstance(parameter, BufferArgument):
                instance.set_arg(position, memory[parameter.buffer])
                self._uses[parameter.buffer].append((instance, position))
            elif isinstance(parameter, SizeArgument):
                value = self._size_values[self._sizes.index(parameter)]
                instance._set_arg_buf(position, _as_int(value or 0))
                self._uses[parameter].append((instance, position))
            else:
                instance._set_arg_buf(position, parameter.data)
        self._instances.append(instance)

    def _view(self, buffer: int, shape: ImageView, memory: Any) -> _View:
        if shape not in (views := self._views[buffer]):
            views[shape] = _View(viewing_image(self._context.device, memory, shape), [])
        return views[shape]


def _as_int(value: int) -> bytes:
    return value.to_bytes(4, sys.byteorder, signed=True)
