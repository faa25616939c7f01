"""The launcher that has the driver record launches once, and replay them in later runs.

A recording holds its launches' arguments and grids. So only the dispatches that stay the same from
run to run are recorded, and those between them are launched one by one.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import groupby
from typing import Any

from gpuacc.backends.opencl.runtime.context import Context
from gpuacc.backends.opencl.runtime.errors import KernelRefused
from gpuacc.backends.opencl.runtime.launchers.plain import Launcher
from gpuacc.backends.opencl.runtime.launchers.recorders import Launch, Recording, recorder_for
from gpuacc.devices import DeviceProfile
from gpuacc.module.kernels import BufferArgument, Kernels, Role, SizeArgument

_FEWEST_RECORDED = 2
_LONGEST_WATCH = 256
"""The most runs for which dispatches are watched before they are recorded again."""


class RecordedLauncher(Launcher):
    fast_path = "recorded_launches"
    is_default = False

    def __init__(self, command: Kernels, context: Context) -> None:
        super().__init__(command, context)
        kind = recorder_for(context.device.profile)
        assert kind is not None
        self._recorder = kind(context)
        self._takers: defaultdict[int | SizeArgument, set[int]] = defaultdict(set)
        """The positions of the dispatches that take each buffer and each size."""
        for position, dispatch in enumerate(command.dispatches):
            for parameter in dispatch.parameters:
                if isinstance(parameter, BufferArgument):
                    self._takers[parameter.buffer].add(position)
                elif isinstance(parameter, SizeArgument):
                    self._takers[parameter].add(position)
        # A state's memory may be freed between runs, which a recording must not outlive.
        states = (n for n, buffer in enumerate(command.buffers) if buffer.role is Role.STATE)
        self._on_states = set[int]().union(*(self._takers[n] for n in states))
        self._changed: set[int] = set()
        """The dispatches whose arguments or grids have changed since the watch began."""
        self._recorded: set[int] = set()
        self._parts: list[Recording | range] = []
        """The step's work in order: recordings, and the dispatches that are launched one by one."""
        self._watch = 1
        self._runs_to_watch = 1

    @staticmethod
    def is_offered(backend: str, profile: DeviceProfile) -> bool:
        return backend == "GpuAcc" and recorder_for(profile) is not None

    @staticmethod
    def suits(command: Kernels) -> bool:
        return len(command.dispatches) >= _FEWEST_RECORDED

    @property
    def recorded(self) -> int:
        """The number of dispatches that a run now replays."""
        return len(self._recorded)

    def build(self, memory: Sequence[Any], is_known: bool) -> Iterator[int]:
        """Also makes a trial recording, so that a driver that refuses it gets another launcher."""
        yield from super().build(memory, is_known)
        with self._context.lock:
            self._record(range(len(self._dispatches))[: self._recorder.most_launches])

    def bind(self, buffer: int, memory: Any) -> None:
        self._note_change(self._takers[buffer])
        super().bind(buffer, memory)

    def resize(self, sizes: Sequence[int]) -> None:
        values, grids = list(self._size_values), self._grids
        try:
            super().resize(sizes)
        finally:  # Ctrl-C may have stopped it halfway.
            changed = {n for n, grid in enumerate(grids) if grid != self._grids[n]}
            for size, old, new in zip(self._sizes, values, self._size_values, strict=True):
                if old != new:
                    changed |= self._takers[size]
            self._note_change(changed)

    def launches(self, queue: Any) -> Iterator[Any]:
        """Yields an event for each recording. Another queue, which times kernels, gets none."""
        context = self._context
        if queue is context.queue and not self._recorded:
            self._watch_run()
        if queue is not context.queue or not self._recorded:
            yield from super().launches(queue)
            return
        context.pending += len(self._recorded)
        context.held.append(self._parts)  # A recording must outlive its replay.
        for part in self._parts:
            if isinstance(part, range):
                yield from self._launches_of(queue, part)
                continue
            yield self._recorder.replay(part)
            if self._flush_every:
                queue.flush()

    def _note_change(self, positions: set[int]) -> None:
        if not positions.isdisjoint(self._recorded):
            self._recorded, self._parts = set(), []
            self._watch_longer()
        self._changed |= positions

    def _watch_longer(self) -> None:
        """Starts a new watch. Each is longer, so that sizes that often change cost little."""
        self._runs_to_watch = self._watch = min(2 * self._watch, _LONGEST_WATCH)

    def _watch_run(self) -> None:
        """Counts a run, and at the watch's end records the dispatches that have not changed."""
        if self._runs_to_watch == self._watch:  # What started the watch may not happen again.
            self._changed.clear()
        self._runs_to_watch -= 1
        if self._runs_to_watch >= 0:
            return
        with suppress(KernelRefused):  # The driver is out of memory, and plain launches need none.
            self._record_steady()
        if not self._recorded:
            self._watch_longer()

    def _record_steady(self) -> None:
        unsteady, most = self._changed | self._on_states, self._recorder.most_launches
        parts: list[Recording | range] = []
        recorded: set[int] = set()
        everything = range(len(self._dispatches))
        for is_steady, group in groupby(everything, lambda n: n not in unsteady):
            positions = [*group]
            stretch = range(positions[0], positions[-1] + 1)
            if is_steady and sum(self._grids[n][0] > 0 for n in stretch) >= _FEWEST_RECORDED:
                pieces = (stretch[start : start + most] for start in range(0, len(stretch), most))
                parts += filter(None, map(self._record, pieces))
                recorded.update(stretch)
            else:
                parts.append(stretch)
        self._parts, self._recorded = parts, recorded

    def _record(self, positions: range) -> Recording | None:
        """Records these dispatches, unless all their grids are empty."""
        launches = [
            Launch(self._instances[n], self._grids[n], self._dispatches[n].code.work_group)
            for n in positions
            if self._grids[n][0]
        ]
        return self._recorder.record(launches) if launches else None
