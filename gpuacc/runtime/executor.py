"""Runs a compiled module: finds a variant whose guards hold, and goes through its steps."""

from __future__ import annotations

import threading
import time
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from gpuacc.backends.base import Backend, DeviceArray, Executable, Progress, Value
from gpuacc.backends.cpuref import CpuRef
from gpuacc.errors import DeviceError
from gpuacc.graph import Array, Shape
from gpuacc.module.control import as_integers, iterate
from gpuacc.module.expressions import checker, evaluator
from gpuacc.module.format import (
    Branch,
    Function,
    Generality,
    HostLayers,
    Read,
    Repeat,
    Step,
    Variant,
)
from gpuacc.module.kernels import Kernels

_MOST_VARIANTS = {Generality.EXACT: 16, Generality.BUCKET: 16, Generality.GENERAL: 64}
_MOST_ATTEMPTS = 2 * sum(_MOST_VARIANTS.values())


@dataclass
class Call:
    """One call of a function. It keeps its results so far, in case a guard fails midway."""

    arguments: Sequence[Value]
    outer: Sequence[int]
    observed: dict[str, Sequence[Value]] = field(default_factory=dict)
    """For each control step by name, the values that it read, or else its outputs."""
    generality: Generality = Generality.GENERAL
    """The most general kind of variant that may serve it, which is also the kind to compile."""
    has_data: bool = True
    done: list[Step] = field(default_factory=list)
    values: dict[int, Value] = field(default_factory=dict)

    @staticmethod
    def of_shapes(shapes: Sequence[Shape], outer: Sequence[int], generality: Generality) -> Call:
        """Returns a call that can be compiled for, but not run."""
        arguments = [_Shaped(shape, np.dtype(bool)) for shape in shapes]
        return Call(arguments, outer, generality=generality, has_data=False)


class _Shaped(DeviceArray):
    def read(self) -> Array:
        raise TypeError("the argument has a shape alone")


@dataclass
class Log:
    """A record of the variants and kernel launches of one run."""

    variants: dict[Variant, None] = field(default_factory=dict)
    launches: int = 0
    observed: dict[str, Sequence[Value]] = field(default_factory=dict)
    """The `observed` values of the outermost call."""


class _Loaded:
    """A variant ready to run: its guards as functions, and the values that the host reads."""

    def __init__(self, variant: Variant) -> None:
        self.holds = checker(variant.guards)
        self.holds_after = {s: checker(s.guards) for s in variant.steps if s.binds or s.ranks}
        self.on_host = {
            value
            for step in variant.steps
            for value in step.inputs[: _HOST_INPUTS[type(step.command)]]
        }
        self.kept: dict[tuple[bool, ...], list[list[bool]]] = {}
        self.last_use = time.monotonic()


_HOST_INPUTS = {Kernels: 0, HostLayers: None, Read: 1, Branch: 1, Repeat: 2}
"""How many of a command's first inputs the host reads. `None` means all."""


class Executor:
    def __init__(
        self,
        backends: Sequence[Backend],
        compile_variant: Callable[[Function, Call], Variant],
        progress: Progress | None,
    ) -> None:
        self.executables: weakref.WeakKeyDictionary[Step, Executable] = weakref.WeakKeyDictionary()
        self._backends = {backend.name: backend for backend in (CpuRef(), *backends)}
        self._compile, self._progress = compile_variant, progress
        self._loaded: weakref.WeakKeyDictionary[Variant, _Loaded] = weakref.WeakKeyDictionary()
        self.lock = threading.RLock()
        """A thread holds this while it compiles, or changes a function's variants."""
        self.loads = 0
        """How often a variant was compiled or a step was loaded. A run that did either was slow."""

    def call(self, function: Function, call: Call, kept: tuple[bool, ...], log: Log) -> list[Value]:
        """Runs a function. `kept` flags the results that may stay on the device (default: all)."""
        tried: list[Variant] = []
        while len(tried) < _MOST_ATTEMPTS:
            variant, sizes = self.variant(function, call, tried)
            if (results := self._run(variant, sizes, call, kept, log)) is not None:
                return results
            tried.append(variant)
        raise DeviceError("the sizes that depend on the data come out differently in each attempt")

    def variant(
        self, function: Function, call: Call, tried: Sequence[Variant] = ()
    ) -> tuple[Variant, list[int]]:
        """Returns a variant for the call, compiled if needed, and its symbols' entry values."""
        if found := self._find(function, call, tried):
            return found
        with self.lock:
            if found := self._find(function, call, tried):  # Another thread may have compiled it.
                return found
            self.loads += 1
            variant = self._compile(function, call)
            return variant, _first_sizes(variant, call)

    def entry_sizes(self, variant: Variant, call: Call) -> list[int] | None:
        """Returns a variant's symbol values on entry, or `None` if its entry guards fail."""
        if tuple([len(value.shape) for value in call.arguments]) != variant.ranks:
            return None
        return sizes if self._load(variant).holds(sizes := _first_sizes(variant, call)) else None

    def executable(self, step: Step, sizes: Sequence[int]) -> Executable:
        """Returns the executable of a step of kernels or host layers, loading it on first use."""
        if (executable := self.executables.get(step)) is None:
            self.loads += 1
            return self.load(step, sizes, self._progress)
        return executable

    def load(self, step: Step, sizes: Sequence[int], progress: Progress | None) -> Executable:
        assert isinstance(step.command, Kernels | HostLayers)
        backend = self._backends[step.command.backend]
        self.executables[step] = executable = backend.load(step.command, sizes, progress)
        return executable

    def add(self, function: Function, variant: Variant) -> None:
        """Adds a variant. If its kind has too many, the one that was used longest ago goes."""
        with self.lock:
            alike = [other for other in function.variants if other.generality is variant.generality]
            if len(alike) >= _MOST_VARIANTS[variant.generality]:
                function.remove([min(alike, key=lambda other: self._load(other).last_use)])
            function.add(variant)

    def _load(self, variant: Variant) -> _Loaded:
        if (loaded := self._loaded.get(variant)) is None:
            loaded = self._loaded[variant] = _Loaded(variant)
        return loaded

    def _find(
        self, function: Function, call: Call, tried: Sequence[Variant]
    ) -> tuple[Variant, list[int]] | None:
        for variant in function.variants:
            if variant.generality > call.generality:
                break
            if variant in tried or (sizes := self.entry_sizes(variant, call)) is None:
                continue
            for step, holds in self._load(variant).holds_after.items():
                if step.name not in call.observed:
                    return variant, sizes
                if not (_bind(step, call.observed[step.name], sizes) and holds(sizes)):
                    break
            else:
                return variant, sizes
        return None

    def _run(
        self, variant: Variant, sizes: list[int], call: Call, kept: tuple[bool, ...], log: Log
    ) -> list[Value] | None:
        """Runs a variant, and returns its results, or `None` if a guard fails.

        Steps that an earlier attempt at this call has run are not repeated.
        """
        loaded, values, earlier = self._load(variant), call.values, call.done
        if kept not in loaded.kept:
            wanted = loaded.on_host | {
                v for v, k in zip(variant.results, kept, strict=False) if not k
            }
            loaded.kept[kept] = [[v not in wanted for v in step.outputs] for step in variant.steps]
        values.update(enumerate(call.arguments))
        call.done = []
        for position, (step, keeps) in enumerate(
            zip(variant.steps, loaded.kept[kept], strict=True)
        ):
            inputs = [values[number] for number in step.inputs]
            if not (position < len(earlier) and _is_same(step, earlier[position])):
                earlier = []
                outputs = self._step(step, inputs, sizes, keeps, log)
                values.update(zip(step.outputs, outputs, strict=False))
                if step in loaded.holds_after:
                    call.observed[step.name] = inputs if isinstance(step.command, Read) else outputs
            call.done.append(step)
            if holds := loaded.holds_after.get(step):
                seen = call.observed.setdefault(step.name, inputs)
                if not (_bind(step, seen, sizes) and holds(sizes)):
                    return None
        log.variants[variant], loaded.last_use = None, time.monotonic()
        return [values[number] for number in variant.results]

    def _step(
        self, step: Step, inputs: list[Value], sizes: list[int], kept: list[bool], log: Log
    ) -> list[Value]:
        match command := step.command:
            case Read():
                return []
            case Branch(then, otherwise, count):
                is_then = np.asarray(inputs[0]).item()
                function = then if is_then else otherwise
                arguments = inputs[1 : 1 + count] if is_then else inputs[1 + count :]
                return self.call(
                    function, Call(arguments, sizes[: function.outer]), tuple(kept), log
                )
            case Repeat():
                return self._repeat(step.name, command, inputs, sizes, log)
        executable = self.executable(step, sizes)
        log.launches += executable.launches
        return executable.run(inputs, sizes, kept)

    def _repeat(
        self, name: str, loop: Repeat, inputs: list[Value], sizes: list[int], log: Log
    ) -> list[Value]:
        outer, captured = sizes[: loop.body.outer], inputs[2 + loop.carried :]

        def body(iteration: int, carried: Sequence[Value]) -> list[Value]:
            call = Call([*carried, *captured], [*outer, iteration])
            return self.call(loop.body, call, (False,), log)

        carried, columns = iterate(name, body, inputs[: 2 + loop.carried])
        if not columns:
            return carried + [
                np.empty((0, *evaluator(i.shape)(sizes)), i.dtype) for i in loop.items
            ]
        return carried + [
            first.stacked_with(rest) if isinstance(first, DeviceArray) else np.stack([first, *rest])
            for first, *rest in columns
        ]


def _first_sizes(variant: Variant, call: Call) -> list[int]:
    sizes = list(call.outer)
    for value in call.arguments:
        sizes += value.shape
    return sizes + [0] * (variant.symbols - len(sizes))


def _bind(step: Step, seen: Sequence[Value], sizes: list[int]) -> bool:
    """Sets a control step's symbols in `sizes`. Returns false if `seen` does not fit the step."""
    if isinstance(step.command, Read):
        numbers = as_integers(seen[0])
    elif tuple(len(value.shape) for value in seen) == step.ranks:
        numbers = [size for value in seen for size in value.shape]
    else:
        return False
    for symbol, number in zip(step.binds, numbers, strict=False):
        sizes[symbol] = number
    return len(numbers) == len(step.binds)


def _is_same(a: Step, b: Step) -> bool:
    return (a.inputs, a.outputs, a.binds, a.command) == (b.inputs, b.outputs, b.binds, b.command)
