"""A model's compiled module, with the executor that runs it and the compiler that extends it."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from gpuacc.backends.base import Backend, Executable, Progress, StaleCommand, Value
from gpuacc.errors import DeviceError, NeedsData
from gpuacc.graph import Array, Network, Shape
from gpuacc.graph.sizes import current
from gpuacc.module.format import Function, HostLayers, Placed, Variant, functions_of
from gpuacc.module.kernels import Kernels
from gpuacc.runtime.executor import Call, Executor, Log
from gpuacc.runtime.handover import with_handover

if TYPE_CHECKING:
    from gpuacc.runtime.cache import ModuleCache
    from gpuacc.runtime.compiler import Compiler, Prepare

Tracer = Callable[[Call, bool, bool], Network]
"""Traces the model for a call. The flags are `has_data` and `is_general`, as in `tracing.trace`."""


class Program:
    """Runs a model's compiled module, and compiles a new variant when a call needs one.

    The first shape is compiled with constant sizes, since many programs never use a second. From
    the second shape on, the sizes that the model leaves open are symbols.
    """

    def __init__(
        self,
        tracer: Tracer,
        backends: Sequence[Backend],
        progress: Progress | None = None,
        cache: ModuleCache | None = None,
    ) -> None:
        self.main = (cache and cache.read()) or Function()
        self._cache, self._from_cache = cache, set(self.main.variants)
        self.last = Log()
        """The log of the last run, or of the last `prepare`."""
        self._outer: Sequence[int] = ()
        self._tracer, self._backends = tracer, backends
        self._prepare: Prepare = lambda backend, network: backend.prepare(network, progress)
        # Use a proxy, since a reference cycle would keep device memory after `close`.
        proxy = weakref.proxy(self)
        self._executor = Executor(backends, lambda *call: proxy._compile(*call), progress)

    @staticmethod
    def of(
        network: Network, backends: Sequence[Backend], progress: Progress | None = None
    ) -> Program:
        """Compiles an already traced network, for its current shapes and symbol values."""

        def tracer(call: Call, has_data: bool, is_general: bool) -> Network:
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

    def prepare(self, shapes: Sequence[Shape]) -> Variant | None:
        """Compiles and loads what these shapes need, unless that depends on the data."""
        call = _Shapes([np.broadcast_to(np.False_, shape) for shape in shapes], self._outer)
        with suppress(NeedsData), _HostMemory():
            variant, sizes = self._executor.variant(self.main, call)
            for step in variant.steps:
                if not isinstance(step.command, Kernels | HostLayers):
                    break
                try:
                    self._executor.executable(step, sizes)
                except StaleCommand:
                    self._forget_cached()
                    return self.prepare(shapes)
            self.last = Log({variant: None})
            self.last.launches = sum(executable.launches for executable in self.executables)
            return variant
        return None

    def run_on_host(self, inputs: Sequence[Array]) -> list[Array]:
        """Runs a prepared program, and returns all its results as NumPy arrays."""
        kept = (False,) * len(self.main.variants[0].results)
        return [np.asarray(value) for value in self.run(inputs, kept)]

    def run(self, inputs: Sequence[Value], kept: tuple[bool, ...]) -> list[Value]:
        """Runs the module. Results flagged in `kept` may be `DeviceArray`s.

        A result may be the same object as an input or as another result.
        """
        log = Log()
        with _HostMemory():
            try:
                results = self._executor.call(
                    self.main, Call(inputs, self._outer, log.observed), kept, log
                )
            except StaleCommand:
                self._forget_cached()
                return self.run(inputs, kept)
            for backend in self._backends:
                backend.wait()
        self.last = log
        pairs = zip(results, kept, strict=True)
        return [value if is_kept else np.asarray(value) for value, is_kept in pairs]

    @cached_property
    def _compiler(self) -> Compiler:
        from gpuacc.runtime.compiler import Compiler  # A cached module needs no compiler.

        return Compiler(self._backends, self._prepare, self._executor.executables)

    def _compile(self, function: Function, call: Call) -> Variant:
        variant = with_handover(lambda: self._new_variant(function, call))
        self._executor.put_first(function, variant)
        if not (self._cache and self._cache.write(self.main)):
            self._cache = None
            _release_weights(variant)
        return variant

    def _new_variant(self, function: Function, call: Call) -> Variant:
        if function is self.main:
            is_general = any(
                v.is_general or self._executor.entry_sizes(v, call) is None
                for v in function.variants
            )
            network = self._tracer(call, not isinstance(call, _Shapes), is_general)
            variant = self._compiler.variant(network)
            variant.is_general = is_general
        elif self._compiler.knows(function):
            variant = self._compiler.subgraph_variant(function, call)
        else:
            raise StaleCommand("a subgraph from the cache can be traced only with its model")
        return variant

    def _forget_cached(self) -> None:
        self.main.variants = [v for v in self.main.variants if v not in self._from_cache]
        self._from_cache = set()


class _Shapes(Call):
    """A call whose arguments hold no data."""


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
