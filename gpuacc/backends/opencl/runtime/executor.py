"""Runs one step of kernels: finds memory for its buffers, moves its data, and has it launched."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from gpuacc.backends.base import Executable, Progress, Value, deferred_checks
from gpuacc.backends.opencl.runtime.context import Context
from gpuacc.backends.opencl.runtime.errors import KernelRefused, driver_errors
from gpuacc.backends.opencl.runtime.launchers import Launcher, offered_launchers
from gpuacc.backends.opencl.runtime.state import StateTransfer
from gpuacc.backends.opencl.runtime.transfers import CopiedOutput, FaultReport, Transfer
from gpuacc.devices.clock import Stopwatch
from gpuacc.devices.discovery import opencl
from gpuacc.graph import Array
from gpuacc.module.expressions import evaluator
from gpuacc.module.kernels import Kernels, Role

_MOST_PENDING = 512
"""The launches that may wait for the device. The bound keeps a loop small, and Ctrl-C quick."""

Launches: TypeAlias = Callable[[Any], Iterator[Any]]
"""Enqueues a step's kernels on a queue, and yields their events."""
LauncherTest: TypeAlias = Callable[[str], bool]
"""Says whether the launcher of this fast path may be used. It may run a self-test to find out."""


def load_step(
    command: Kernels,
    context: Context,
    sizes: Sequence[int],
    may_launch: LauncherTest | None = None,
    progress: Progress | None = None,
    is_known: bool = False,
) -> Executor:
    """Loads a step with the first launcher that serves. With no `may_launch`, that is the plain.

    `is_known` says that the driver has run these kernels before.
    """
    with driver_errors(context.device, "to prepare the model"):
        for kind in _fast_launchers(command, context, may_launch):
            with suppress(KernelRefused):  # Plain launches show which kernel is to blame.
                return Executor(command, context, kind, sizes, progress, is_known)
        return Executor(command, context, Launcher, sizes, progress, is_known)


def compile_step(command: Kernels, context: Context, may_launch: LauncherTest) -> None:
    """Has the driver compile a step into its cache, so that `load_step` is quick in any process."""
    with driver_errors(context.device, "to compile the model"):
        next(_fast_launchers(command, context, may_launch), Launcher)(command, context).compile()


def _fast_launchers(
    command: Kernels, context: Context, may_launch: LauncherTest | None
) -> Iterator[type[Launcher]]:
    for path, kind in offered_launchers(command.backend, context.device.profile).items():
        if may_launch and kind.suits(command) and may_launch(path):
            yield kind


class Executor(Executable):
    command: Kernels

    def __init__(
        self,
        command: Kernels,
        context: Context,
        kind: type[Launcher],
        sizes: Sequence[int],
        progress: Progress | None,
        is_known: bool,
    ) -> None:
        self.command, self.launches = command, len(command.dispatches)
        self.launcher = launcher = kind(command, context)
        self.context, self._allocator = context, context.allocator()
        self._first_sizes = list(sizes)
        self._sizes: list[int] | None = None
        self._scratch: list[Any] = []
        self._scratch_bytes: Sequence[int] = ()
        ports = (*command.inputs, *command.outputs)
        self._evaluate = evaluator([*(("tuple", *p.shape) for p in ports), *command.scratch])
        self._faults = FaultReport(command.faults, context) if command.faults else None
        self._uploads = {
            number: context.upload(buffer.contents, buffer.is_image)
            for number, buffer in enumerate(command.buffers)
            if buffer.contents
        }
        self._transfers: dict[int, Transfer | StateTransfer] = {}
        """The transfer of each input, output or state, by its buffer."""
        viewed = {buffer for buffer, _ in command.views}
        for port in (port for port in ports if not port.is_copy):
            buffer, bind = command.buffers[port.buffer], partial(launcher.bind, port.buffer)
            traits = launcher.is_coherent, port.buffer in viewed
            self._transfers[port.buffer] = (
                StateTransfer(port.dtype, buffer.growing_axis, bind, context)
                if buffer.role is Role.STATE
                else Transfer(port.dtype, buffer.alignment, bind, context, *traits)
            )
        self._entries = [self._transfers[port.buffer] for port in command.inputs]
        self._exits = [
            CopiedOutput(port.dtype, self._finder(port.buffer), context)
            if port.is_copy
            else self._transfers[port.buffer]
            for port in command.outputs
        ]
        self._build(progress or (lambda ready, total: None), is_known)

    def memory(self) -> dict[object, int]:
        states = (each for each in self._transfers.values() if isinstance(each, StateTransfer))
        return {
            **{(self._allocator, slot): size for slot, size in enumerate(self._scratch_bytes)},
            **{state: state.nbytes for state in states},
            **{upload: upload.nbytes for upload in self._uploads.values()},
        }

    def memory_of(self, buffer: int) -> Any:
        """Returns the device memory that one of the step's buffers has now."""
        if buffer < len(self._scratch_bytes):
            return self._scratch[buffer]
        if buffer in self._transfers or buffer in self._uploads:
            return self._finder(buffer)()
        return self._faults and self._faults.memory

    def run(
        self, inputs: Sequence[Value], sizes: Sequence[int] | None = None, kept: Sequence[bool] = ()
    ) -> list[Value]:
        """Only this raises on invalid data, since the runs that measure get made-up inputs."""
        with self.context.lock:
            outputs = self.run_with(self.launcher.launches, inputs, sizes, kept)
            if self._faults:
                self._faults.raise_first()
        return outputs

    def run_timed(
        self, inputs: Sequence[Array], repeats: int = 1
    ) -> tuple[list[Any], list[tuple[int, int]]]:
        """Returns the outputs, and each launch's start and end in nanoseconds.

        The launches are repeated with no pause, so more `repeats` find the device at full speed.
        """
        cl, context = opencl(), self.context
        stopwatch = Stopwatch(context.device)

        def launches(queue: Any) -> Iterator[Any]:
            events = (event for _ in range(repeats) for event in self.launcher.launches(queue))
            return stopwatch.timing(events, queue)

        with context.lock, driver_errors(context.device, "to time the model"):
            context.wait()
            profiling = cl.command_queue_properties.PROFILING_ENABLE
            queue = cl.CommandQueue(context.device.context, properties=profiling)
            outputs = self.run_with(launches, inputs, queue=queue)
            queue.finish()
            return outputs, stopwatch.spans()

    def run_with(
        self,
        launches: Launches,
        inputs: Sequence[Value],
        sizes: Sequence[int] | None = None,
        kept: Sequence[bool] = (),
        queue: Any = None,
    ) -> list[Value]:
        """Moves the data around `launches`. The caller holds the context's lock."""
        context, faults, exits = self.context, self._faults, self._exits
        with driver_errors(context.device, "to run the model"):
            queue = queue or context.queue
            try:
                self._resize(self._first_sizes if sizes is None else sizes)
                if faults:
                    faults.reset(queue)
                lent: list[Array] = []
                for entry, value in zip(self._entries, inputs, strict=True):
                    entry.send(queue, value, lent)
                context.pending += len(inputs) + len(exits)
                kept = kept or [False] * len(exits)
                is_awaited = not all(kept)
                outputs = [each.expect(kept[n], is_awaited) for n, each in enumerate(exits)]
                last = None
                for last in launches(queue):  # noqa: B007
                    pass
                for each, output in zip(exits, outputs, strict=True):
                    last = each.fetch(queue, output) or last
                is_wanted = np.ndarray in map(type, outputs)
                if is_wanted or (checks := deferred_checks.get()) is None:
                    last = faults.fetch(queue) if faults else last
                    is_wanted |= bool(faults) or context.pending > _MOST_PENDING
                elif faults:
                    checks.append(faults.deferred(queue))
                    last = None
                is_lent = any(entry.must_wait for entry in self._entries)
                if is_wanted or is_lent:
                    context.wait(last)
                for each, output in zip(exits, outputs, strict=True):
                    each.collect(output)
            except BaseException:
                with suppress(opencl().Error):
                    queue.finish()  # Kernels may be at work in arrays that are about to be freed.
                raise
            finally:
                for transfer in self._transfers.values():
                    transfer.release()
        return outputs

    def _finder(self, buffer: int) -> Callable[[], Any]:
        """Returns a function for the memory of a port or a constant. It holds no executor alive."""
        holder = self._transfers.get(buffer) or self._uploads[buffer]
        return lambda: holder.memory

    def _build(self, progress: Progress, is_known: bool) -> None:
        with self.context.lock:
            self._resize(self._first_sizes)
            memory = [*map(self.memory_of, range(len(self.command.buffers)))]
        progress(ready := 0, self.launches)
        for count in self.launcher.build(memory, is_known):
            progress(ready := ready + count, self.launches)
        self.context.wait()

    def _resize(self, sizes: Sequence[int]) -> None:
        """Evaluates the shapes, and binds the scratch buffers again if any has been replaced."""
        if sizes != self._sizes:
            self._sizes, numbers = None, self._evaluate(sizes)
            # A state is among both, and keeps the shape of its output.
            ends = (*self._entries, *self._exits)
            for transfer, shape in zip(ends, numbers, strict=False):
                transfer.shape = shape
            self._scratch_bytes = numbers[len(ends) :]
            self._allocator.reserve(self._scratch_bytes)
            self.launcher.resize(sizes)
            self._sizes = list(sizes)
        if self._scratch is not (scratch := self._allocator.scratch):
            for slot in range(len(self._scratch_bytes)):
                self.launcher.bind(slot, scratch[slot])
            for buffer, transfer in self._transfers.items():
                home = self.command.buffers[buffer].home
                if isinstance(transfer, Transfer) and home is not None:
                    transfer.home = scratch[home]
            self._scratch = scratch
