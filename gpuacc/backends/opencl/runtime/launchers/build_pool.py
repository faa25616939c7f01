"""Has other processes compile a program's chains, so that a first load uses all cores.

PoCL does most of its compiling at each kernel's first launch, under one lock for the process. A
helper builds the same program and launches a chain with no calls, which fills PoCL's cache on disk.
Nothing depends on it: what a helper leaves undone, the first launch here does.
"""

from __future__ import annotations

import pickle
import subprocess
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from typing import IO, Any, Self

import numpy as np

from gpuacc.devices import Device, devices
from gpuacc.devices.discovery import opencl
from gpuacc.devices.helpers import affordable_helpers, start_helper
from gpuacc.module.kernels import BufferArgument, Dispatch


class BuildPool:
    """Helpers work from the last chain back, and the caller from the first on."""

    def __init__(self, device: Device, dispatches: Sequence[Dispatch]) -> None:
        self._device = device
        self._waiting = {dispatch.code.name: _are_buffers(dispatch) for dispatch in dispatches}
        self._taken: dict[str, threading.Event] = {}
        self._lock = threading.Lock()
        self._job: object = None
        self._has_job = threading.Event()
        self._helpers: list[tuple[subprocess.Popen[bytes], threading.Thread]] = []

    def start(self) -> None:
        """Starts helpers, which open the driver while this process builds the program."""
        wanted = min(self._device.profile.compute_units, len(self._waiting)) - 1
        for _ in range(min(wanted, affordable_helpers())):
            if process := start_helper(serve):
                thread = threading.Thread(target=self._feed, args=(process,), daemon=True)
                self._helpers.append((process, thread))
                thread.start()

    def share(self, source: str, options: tuple[str, ...]) -> None:
        """Sets the helpers to work on a program that this process has just built."""
        self._job = self._device.index, source, options
        self._has_job.set()

    def compile(self, dispatch: Dispatch, instance: Any, queue: Any) -> None:
        """Gives a chain its first launch, which overwrites the kernel object's arguments."""
        name = dispatch.code.name
        with self._lock:
            self._waiting.pop(name, None)
        if name in self._taken:
            self._taken[name].wait()
        _launch_empty(instance, _are_buffers(dispatch), queue)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        for process, thread in self._helpers:
            process.kill()
            self._has_job.set()
            thread.join()

    def _feed(self, process: subprocess.Popen[bytes]) -> None:
        assert process.stdin and process.stdout
        with suppress(OSError), process:
            self._has_job.wait()
            _send(process.stdin, self._job)
            is_ready = process.stdout.read(1)
            while is_ready:
                with self._lock:
                    if not self._waiting:
                        return
                    name, are_buffers = self._waiting.popitem()
                    done = self._taken[name] = threading.Event()
                try:
                    _send(process.stdin, (name, are_buffers))
                    is_ready = process.stdout.read(1)
                finally:
                    done.set()


def serve() -> None:
    """Runs a helper. It reads a program and then chains, and writes a byte after each."""
    found = devices()
    index, source, options = pickle.load(sys.stdin.buffer)
    device = found[index]
    program, queue = device.build(source, options), opencl().CommandQueue(device.context)
    while True:
        print(end=".", flush=True)
        name, are_buffers = pickle.load(sys.stdin.buffer)
        _launch_empty(opencl().Kernel(program, name), are_buffers, queue)


def _send(pipe: IO[bytes], message: object) -> None:
    pickle.dump(message, pipe)
    pipe.flush()


def _are_buffers(dispatch: Dispatch) -> list[bool]:
    return [isinstance(parameter, BufferArgument) for parameter in dispatch.parameters]


def _launch_empty(instance: Any, are_buffers: Sequence[bool], queue: Any) -> None:
    for position, is_buffer in enumerate(are_buffers):
        instance.set_arg(position, None if is_buffer else np.int32(0))
    opencl().enqueue_nd_range_kernel(queue, instance, (1,), (1,)).wait()
