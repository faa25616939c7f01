"""Compiles a variant in another process, while this one's runs go on.

A thread would hold up the runs: tracing holds Python's lock, and PoCL launches nothing while it
compiles. The helper traces, plans and fills the driver's cache at a low priority. This process then
only loads the result. Nothing depends on the helper, so a failure there is silent.
"""

from __future__ import annotations

import os
import pickle
import subprocess
import sys
import threading
import weakref
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import IO, Any, TypeAlias

import numpy as np

from gpuacc.backends.base import Backend, Executable, Progress, Value
from gpuacc.devices.helpers import can_afford_helper, start_helper
from gpuacc.graph import Network
from gpuacc.module.constants import Constant
from gpuacc.module.format import Generality, Step, Variant
from gpuacc.runtime.executor import Call

Adopt: TypeAlias = Callable[[Variant, dict[Step, list[int]], Progress], None]
"""Takes a variant, and the symbols' values for which each of its steps was compiled."""

_LEAST_SHARED_BYTES = 2**16
"""A smaller constant is sent even if it is known, since a launcher may need its values."""


@dataclass(frozen=True)
class Job:
    tracer: Callable[[Call, bool, Generality], Network]
    backends: Sequence[Backend]
    call: Call

    @staticmethod
    def of(
        tracer: Callable[[Call, bool, Generality], Network],
        backends: Sequence[Backend],
        call: Call,
        served_by: Variant,
        generality: Generality,
    ) -> Job:
        """Returns the job for a call. Its data is copied only if the graph depends on it."""
        if not any(step.binds or step.ranks for step in served_by.steps):
            shapes = [value.shape for value in call.arguments]
            return Job(tracer, backends, Call.of_shapes(shapes, (), generality))
        observed = {name: _copies(values) for name, values in call.observed.items()}
        return Job(tracer, backends, Call(_copies(call.arguments), (), observed, generality))


class Background:
    """Has one variant at a time compiled by a helper process."""

    def __init__(self, adopt: weakref.WeakMethod[Adopt]) -> None:
        self._adopt = adopt
        self._thread: threading.Thread | None = None
        self._process: subprocess.Popen[bytes] | None = None
        self._lock = threading.RLock()
        self._owner = os.getpid()
        self._is_stopped = False

    @property
    def is_busy(self) -> bool:
        return self._thread is not None and self._thread.is_alive()

    def start(self, job: Job, known: Collection[Constant]) -> None:
        """Starts a job. The new variant shares those of the `known` constants that it needs."""
        with self._lock:
            if self._is_stopped or self.is_busy:
                return
            if not all(backend.identity() for backend in job.backends):
                return
            if can_afford_helper(2 * sum(constant.nbytes for constant in known)):
                self._thread = threading.Thread(target=self._work, args=(job, known), daemon=True)
                self._thread.start()

    def wait(self) -> None:
        """Waits until the job that is under way, if any, has ended."""
        if self._thread and self._thread is not threading.current_thread():
            self._thread.join()

    def stop(self) -> None:
        """Ends the job at once. At most, one program that is being loaded is waited for."""
        if os.getpid() == self._owner:
            with self._lock:
                self._is_stopped = True
                if self._process:
                    self._process.kill()
            self.wait()

    def _work(self, job: Job, known: Collection[Constant]) -> None:
        with suppress(Exception):
            variant, sizes = self._compiled(job, known)
            if adopt := self._adopt():
                adopt(variant, sizes, lambda ready, total: self._require_running())

    def _compiled(self, job: Job, known: Collection[Constant]) -> Any:
        with self._lock:
            self._require_running()
            process = self._process = start_helper(serve, is_urgent=False)
        assert process and process.stdin and process.stdout
        large = {c.key: c for c in known if c.nbytes >= _LEAST_SHARED_BYTES}
        with process:
            try:
                pickle.dump((job, set(large)), process.stdin, pickle.HIGHEST_PROTOCOL)
                process.stdin.flush()
                return _Receiver(process.stdout, large).load()
            finally:
                process.kill()

    def _require_running(self) -> None:
        if self._is_stopped:
            raise InterruptedError


def serve() -> None:
    """Runs a helper. It reads a job, and writes the variant."""
    from gpuacc.runtime.compiler import Compiler

    results = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # Some drivers print.
    job, known = pickle.load(sys.stdin.buffer)

    def keep(constants: Sequence[Constant]) -> bool:
        for constant in constants:
            if constant.key in known:
                constant.release()
        return False

    def prepare(backend: Backend, network: Network) -> Executable:
        return _Unloaded(backend.compile(network, keep), network)

    call, steps = job.call, dict[Step, Any]()
    network = job.tracer(call, call.has_data, call.generality)
    variant = Compiler(job.backends, prepare, steps).main_variant(network, call.generality)
    with results:
        sizes = {step: unloaded.sizes for step, unloaded in steps.items()}
        _Sender(results, pickle.HIGHEST_PROTOCOL).dump((variant, sizes))


class _Unloaded(Executable):
    """A command that is compiled here, to run in another process."""

    def __init__(self, command: Any, network: Network) -> None:
        self.command = command
        self.sizes = list(network.symbols.values if network.symbols else ())

    def run(self, *arguments: object, **options: object) -> list[Any]:
        raise TypeError("the command is not loaded")


class _Sender(pickle.Pickler):
    def persistent_id(self, value: object) -> object:
        return (value.key, value.values) if isinstance(value, Constant) else None


class _Receiver(pickle.Unpickler):
    def __init__(self, pipe: IO[bytes], known: dict[Any, Constant]) -> None:
        super().__init__(pipe)
        self._known = known

    def persistent_load(self, sent: Any) -> Constant:
        key, values = sent
        known = self._known.get(key)
        is_usable = known and (values is None or known.values is not None)
        return self._known[key] if is_usable else Constant.packed(values)


def _copies(values: Sequence[Value]) -> Sequence[Value]:
    return [np.array(value) for value in values]
