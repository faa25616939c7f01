"""A model's compiled module, with the executor that runs it and the compiler that extends it."""

from __future__ import annotations

import gc
import time
import weakref
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from gpuacc.backends.base import Backend, Executable, Progress, StaleCommand, Value
from gpuacc.devices.resources import return_freed_memory
from gpuacc.errors import DeviceError, NeedsData
from gpuacc.graph import Array, Network, Shape
from gpuacc.graph.sizes import current
from gpuacc.module.constants import Keep
from gpuacc.module.format import (
    Function,
    Generality,
    HostLayers,
    Placed,
    Step,
    Variant,
    constants_of,
    functions_of,
)
from gpuacc.module.kernels import Kernels
from gpuacc.runtime.background import Background, Job
from gpuacc.runtime.demand import Demand
from gpuacc.runtime.executor import Call, Executor, Log
from gpuacc.runtime.handover import with_handover

if TYPE_CHECKING:
    from gpuacc.runtime.cache import ModuleCache
    from gpuacc.runtime.compiler import Compiler

_SLOW_SECONDS = 1.0

Tracer = Callable[[Call, bool, Generality], Network]
"""Traces the model for a call. The flag is `has_data`, as in `tracing.trace`."""


class Program:
    """Runs a model's compiled module, and compiles a general variant when a call needs one.

    With `specializes`, faster variants for the sizes that keep coming are compiled meanwhile.
    """

    def __init__(
        self,
        tracer: Tracer,
        backends: Sequence[Backend],
        progress: Progress | None = None,
        cache: ModuleCache | None = None,
        specializes: bool = False,
    ) -> None:
        self.main = (cache and cache.read()) or Function()
        self._cache, self._foreign = cache, set(self.main.variants)
        """`_foreign` are the variants that another process compiled."""
        self.last = Log()
        """The log of the last run, or of the last `prepare`."""
        self._outer: Sequence[int] = ()
        self._tracer, self._backends, self._progress = tracer, backends, progress
        # Use a proxy, since a reference cycle would keep device memory after `close`.
        proxy = weakref.proxy(self)
        self._executor = Executor(backends, lambda *call: proxy._compile(*call), progress)
        self._unsaved: list[Variant] = []
        self._is_batching = False
        self._demand = Demand() if specializes else None
        self.background = Background(weakref.WeakMethod(self._adopt))
        weakref.finalize(self, self.background.stop)

    @staticmethod
    def of(
        network: Network, backends: Sequence[Backend], progress: Progress | None = None
    ) -> Program:
        """Compiles an already traced network, for its current shapes and symbol values."""

        def tracer(call: Call, has_data: bool, generality: Generality) -> Network:
            if main.variants:
                raise DeviceError("a size that depends on the data differs from the one traced")
            return network

        program = Program(tracer, backends, progress)
        main = program.main
        program._outer = network.symbols.values if network.symbols else ()
        program.prepare([tuple(map(current, tensor.shape)) for tensor in network.inputs.values()])
        return program

    @property
    def variants(self) -> list[Variant]:
        """The variants of the last run, the model's own first, including branches not taken."""
        top = [variant for variant in self.last.variants if variant in self.main.variants]
        return list(dict.fromkeys([*top, *self.last.variants, *_nested(top)]))

    @property
    def placement(self) -> list[Placed]:
        return list({row.name: row for v in self.variants for row in v.placement}.values())

    @property
    def is_whole(self) -> bool:
        """Whether every branch and body has been compiled, so that all the layers are known."""
        return all(f.variants for variant in self.variants for f in functions_of(variant))

    @property
    def executables(self) -> list[Executable]:
        steps = (step for variant in self.variants for step in variant.steps)
        return [found for step in steps if (found := self._executor.executables.get(step))]

    def prepare(
        self, shapes: Sequence[Shape], generality: Generality = Generality.EXACT
    ) -> Variant | None:
        """Compiles and loads a variant for these shapes, unless that depends on the data."""
        call = Call.of_shapes(shapes, self._outer, generality)
        with suppress(NeedsData), _HostMemory():
            variant, sizes = self._executor.variant(self.main, call)
            for step in variant.steps:
                if not isinstance(step.command, Kernels | HostLayers):
                    break
                try:
                    self._executor.executable(step, sizes)
                except StaleCommand:
                    self._forget_foreign()
                    return self.prepare(shapes, generality)
            self.last = Log({variant: None})
            self.last.launches = sum(executable.launches for executable in self.executables)
            return variant
        return None

    @contextmanager
    def batching(self) -> Iterator[None]:
        """Keeps the parsed model meanwhile, so that several variants pack its weights once."""
        with self._executor.lock:
            self._is_batching = True
            try:
                yield
            finally:
                self._is_batching = False
                self._save()

    def run_on_host(self, inputs: Sequence[Array]) -> list[Array]:
        """Runs a prepared program, and returns all its results as NumPy arrays."""
        kept = (False,) * len(self.main.variants[0].results)
        return [np.asarray(value) for value in self.run(inputs, kept)]

    def run(
        self, inputs: Sequence[Value], kept: tuple[bool, ...], waits: bool = True
    ) -> list[Value]:
        """Runs the module. Results flagged in `kept` may be `DeviceArray`s.

        A result may be the same object as an input or as another result. Unless it `waits`, the
        first backend may still be at work on the kept results.
        """
        log, started, loads = Log(), time.perf_counter(), self._executor.loads
        call = Call(inputs, self._outer, log.observed)
        with _HostMemory():
            try:
                results = self._executor.call(self.main, call, kept, log)
            except StaleCommand:
                self._forget_foreign()
                return self.run(inputs, kept, waits)
            for backend in self._backends if waits else self._backends[1:]:
                backend.wait()
        self.last = log
        if self._demand and loads == self._executor.loads:
            self._count(self._demand, call, next(reversed(log.variants)), started)
        pairs = zip(results, kept, strict=True)
        return [value if is_kept else np.asarray(value) for value, is_kept in pairs]

    @cached_property
    def _compiler(self) -> Compiler:
        from gpuacc.runtime.compiler import Compiler  # A cached module needs no compiler.

        progress, keep = self._progress, self._keep

        def prepare(backend: Backend, network: Network) -> Executable:
            return backend.prepare(network, progress, keep)

        return Compiler(self._backends, prepare, self._executor.executables)

    @property
    def _keep(self) -> Keep | None:
        return self._cache.keep if self._cache else None

    def _compile(self, function: Function, call: Call) -> Variant:
        started = time.perf_counter()
        variant = with_handover(lambda: self._new_variant(function, call))
        variant.compile_seconds = time.perf_counter() - started
        self._add(function, variant)
        return variant

    def _new_variant(self, function: Function, call: Call) -> Variant:
        if function is self.main:
            network = self._tracer(call, call.has_data, call.generality)
            return self._compiler.main_variant(network, call.generality)
        if not self._compiler.knows(function):
            raise StaleCommand("a subgraph from another process can be traced only with its model")
        return self._compiler.subgraph_variant(function, call)

    def _add(self, function: Function, variant: Variant) -> None:
        self._executor.add(function, variant)
        self._foreign.intersection_update(self.main.variants)
        self._unsaved.append(variant)
        if not self._is_batching:
            self._save()

    def _save(self) -> None:
        """Writes the module to the cache, and frees what only compiling needed."""
        variants, self._unsaved = self._unsaved, []
        if variants and not (self._cache and self._cache.write(self.main)):
            self._cache = None
            for variant in variants:
                _release_weights(variant)
        if sum(variant.compile_seconds for variant in variants) > _SLOW_SECONDS:
            gc.collect()  # Graphs are cyclic, and they map the model's files.
            return_freed_memory()

    def _count(self, demand: Demand, call: Call, variant: Variant, started: float) -> None:
        """Counts a run's time, and has a faster variant compiled once that is worth it."""
        is_due = demand.add(call, variant, time.perf_counter() - started)
        if not is_due or self.background.is_busy:
            return
        if (generality := demand.wanted(call, variant)) is not None:
            job = Job.of(self._tracer, self._backends, call, variant, generality)
            self.background.start(job, set(constants_of(self.main)))

    def _adopt(self, variant: Variant, sizes: dict[Step, list[int]], progress: Progress) -> None:
        """Loads a variant that was compiled in the background, and lets later runs take it."""
        for step, own in sizes.items():
            self._executor.load(step, own, progress)
        with self._executor.lock:
            self._foreign.add(variant)
            self._add(self.main, variant)

    def _forget_foreign(self) -> None:
        """Drops the faster foreign variants, or if there are none the general ones."""
        with self._executor.lock:
            faster = {v for v in self._foreign if v.generality is not Generality.GENERAL}
            self.main.remove(forgotten := faster or set(self._foreign))
            self._foreign -= forgotten


def _release_weights(variant: Variant) -> None:
    """Drops the host's copies of what the devices now hold."""
    for step in (step for each in (variant, *_nested([variant])) for step in each.steps):
        if isinstance(step.command, Kernels):
            for constant in step.command.constants:
                constant.release()


def _nested(variants: Collection[Variant]) -> Iterator[Variant]:
    inner = [v for outer in variants for f in functions_of(outer) for v in f.variants[:1]]
    if inner:
        yield from (*inner, *_nested(inner))


class _HostMemory:
    """Turns `MemoryError` into `DeviceError`. It is a class, since `contextmanager` is slower."""

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        if isinstance(error, MemoryError):
            raise DeviceError("the host is out of memory; try smaller inputs") from None
        if isinstance(error, StopIteration):  # It would silently end the caller's `map`.
            raise RuntimeError("gpuacc raised StopIteration, which is a bug") from error
