"""`load`, and the `Model` that it returns."""

from __future__ import annotations

import gc
import os
import threading
import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import partial
from typing import TYPE_CHECKING, Any, Self, overload

import numpy as np

from gpuacc.backends.base import (
    Backend,
    Check,
    Collector,
    Executable,
    HostArray,
    Progress,
    Stager,
    Value,
    deferred_checks,
)
from gpuacc.backends.policy import open_backends
from gpuacc.devices import DeviceChoice, DeviceProfile, ProfileChoice
from gpuacc.errors import GpuAccWarning, InputError
from gpuacc.files import LOCKS_OPEN_FILES
from gpuacc.frontends import ModelLike
from gpuacc.frontends.source import Source
from gpuacc.graph import Array, Shape, TensorInfo
from gpuacc.module.format import Generality, Placed, Variant
from gpuacc.runtime.cache import ModuleCache
from gpuacc.runtime.executor import Call
from gpuacc.runtime.inputs import (
    Inputs,
    accepted_shapes,
    conform,
    random_input,
    reopened,
    with_shapes,
)
from gpuacc.runtime.model_file import CachedSource, open_cached
from gpuacc.runtime.pipeline import Launch, Pipeline
from gpuacc.runtime.placement import layer_names, require_layers
from gpuacc.runtime.program import Program, Tracer
from gpuacc.runtime.tracing import trace

if TYPE_CHECKING:
    from gpuacc.backends.opencl.tuning.tuner import Tuning


def load(
    source: ModelLike,
    *,
    backends: Sequence[str] | None = None,
    device: DeviceChoice | DeviceProfile | None = None,
    precision: str = "fp32",
    shapes: Mapping[str, Sequence[int]] | None = None,
    signature: str | None = None,
    keep_float32: Collection[str] = (),
    profile: ProfileChoice | None = None,
    progress: Progress | None = None,
    cache: bool = True,
) -> Model:
    """Reads a model and places its layers. Where its shapes are known, also compiles it.

    `source` is a path, the bytes of a .tflite or .onnx file, or a `Network`. `backends` is an
    order of preference, and by default the best there is. `keep_float32` names layers that
    `precision="fp16"` leaves alone. `profile` holds the device to another's limits. `progress` is
    called with the kernels that are ready, and their total. With `cache=False`, nothing of the
    model is written to the cache folder but its kernels' code.
    """
    kept = layer_names(keep_float32)
    with ThreadPoolExecutor(1) as pool:  # Read the file while the driver starts.
        opening = pool.submit(open_cached, source, signature, cache)
        try:
            chosen = open_backends(backends, device, precision, kept, profile)
        finally:
            opened = opening.result()
    return Model(opened, chosen, shapes or {}, progress, backends is None, kept)


class Model:
    """A loaded model. Its methods are safe to call from several threads."""

    def __init__(
        self,
        source: Source,
        backends: Sequence[Backend],
        shapes: Mapping[str, Sequence[int]],
        progress: Progress | None = None,
        warn_of_fallback: bool = False,
        named_layers: Collection[str] = (),
    ) -> None:
        self.backends = list(backends)
        self.inputs, self.outputs = with_shapes(source.inputs, shapes), dict(source.outputs)
        self._accepted = {
            name: reopened(self.inputs[name], info) for name, info in source.inputs.items()
        }
        self._initial_state: Mapping[str, Value] = dict(source.variables)
        self._state: Mapping[str, Value] = self._initial_state
        self._state_lock, self._pipeline = threading.Lock(), Pipeline[dict[str, Array]]()
        self._stager: Stager | None = None
        self._process, self._unchecked_names = os.getpid(), named_layers
        self._warns_of_fallback, self._progress = warn_of_fallback, progress
        self._source: Source | None = source
        self._asked_shapes = sorted((n, [*map(int, shape)]) for n, shape in shapes.items())
        self._last_shapes: list[Shape] | None = None
        self._always_varies = source.always_varies
        self._named_generality = Generality.BUCKET if source.always_varies else Generality.EXACT
        """The kind of variant for shapes that the caller or the file names."""
        self._program: Program | None = self._new_program()

        known = source.usual_shapes | {name: self.inputs[name].shape for name in shapes}
        if len(known) < len(self.inputs):
            return
        self._last_shapes = [known[name] for name in self.inputs]
        first = self._prepare(self._last_shapes, self._named_generality)
        if first and not any(info.is_dynamic for info in self.inputs.values()):
            self.outputs = as_compiled(self.outputs, first)

    @property
    def placement(self) -> list[Placed]:
        """The backend of each layer. With dynamic shapes, this describes the last run."""
        return self._program.placement if self._program else []

    @property
    def executables(self) -> list[Executable]:
        """The executables of the last run in order, or those compiled at load before any run."""
        return self._program.executables if self._program else []

    @property
    def launches(self) -> int:
        """The number of kernels that the last run launched, or that were compiled at load."""
        return self._program.last.launches if self._program else 0

    @property
    def device_bytes(self) -> int:
        """The device memory that one run uses, weights included."""
        pieces: dict[object, int] = {}
        for executable in self.executables:
            pieces |= {key: max(n, pieces.get(key, 0)) for key, n in executable.memory().items()}
        return sum(pieces.values())

    @overload
    def run(self, inputs: Inputs) -> dict[str, Array]: ...

    @overload
    def run(self, inputs: Inputs, on_device: Collection[str]) -> dict[str, Any]: ...

    def run(self, inputs: Inputs, on_device: Collection[str] = ()) -> dict[str, Any]:
        """Runs the model on a dict by name, a list in the order of `inputs`, or a single array.

        The outputs that are named in `on_device` come back as `DeviceArray`s.
        """
        given, kept = list(conform(inputs, self._accepted).values()), self._kept(on_device)
        results = self._run(given, kept)
        return {
            name: HostArray(value) if is_kept and isinstance(value, np.ndarray) else value
            for name, value, is_kept in zip(self.outputs, results, kept, strict=False)
        }

    def start(self, inputs: Inputs, checks: list[Check]) -> list[Value]:
        """Starts a run, and returns its results while the device may still be at work on them.

        The caller adds no more work than it soon waits for, and then calls what is in `checks`.
        """
        given, before = list(conform(inputs, self._accepted).values()), deferred_checks.set(checks)
        try:
            return self._run(given, (True,) * len(self.outputs), waits=False)
        finally:
            deferred_checks.reset(before)

    def submit(self, inputs: Inputs) -> Future[dict[str, Array]]:
        """Runs in the background. The inputs are copied, so their arrays may be filled again.

        It waits while four earlier runs are unfinished.
        """
        if os.getpid() != self._process:
            raise InputError("a model cannot submit after fork, which leaves its worker behind")
        given = list(conform(inputs, self._accepted).values())
        self._open_program()
        try:
            return self._pipeline.submit(partial(self._send, given))
        except RuntimeError:
            raise InputError("the model is closed") from None

    def tune(
        self,
        level: str = "normal",
        *,
        seconds: float | None = None,
        progress: Progress | None = None,
    ) -> Tuning:
        """Searches for faster kernel schedules, which this model and later loads then use.

        `level` is "rapid", "normal" or "exhaustive". No new round starts after `seconds`.
        With dynamic shapes, it tunes those of the last run, and their bucket of sizes.
        """
        from gpuacc.backends.opencl.tuning.tuner import Effort
        from gpuacc.runtime.tuning import tune

        effort, program = Effort.of(level, seconds, progress), self._open_program()
        if self._last_shapes is None:
            raise InputError("the input shapes are unknown: give `shapes`, or run the model first")
        shaped = map(TensorInfo.with_shape, self.inputs.values(), self._last_shapes)
        made_up = [random_input(info, seed) for seed, info in enumerate(shaped)]
        call = Call([*made_up, *self._initial_state.values()], (), program.last.observed)
        kinds = [kind for kind in Generality if kind >= self._named_generality]
        kinds = kinds if self._is_dynamic else kinds[:1]
        found = tune([self._tracer()(call, True, kind) for kind in kinds], self.backends, effort)
        program.background.stop()
        self._program = self._new_program()
        self._prepare(self._last_shapes, self._named_generality)
        return found

    def prepare(
        self, shapes: Sequence[Sequence[int]], generality: Generality = Generality.EXACT
    ) -> None:
        """Compiles now for inputs of these shapes, given in the order of `inputs`."""
        if len(shapes) != len(self.inputs):
            raise InputError(f"{len(shapes)} shapes were given for {len(self.inputs)} inputs")
        self._prepare(accepted_shapes(shapes, self._accepted), generality)

    def preparing(self) -> AbstractContextManager[None]:
        """Surrounds several calls of `prepare`, which then pack the weights only once."""
        return self._open_program().batching()

    def reset_state(self) -> None:
        """Clears variable tensors, which otherwise carry over from one run to the next."""
        with self._state_lock:
            self._state = self._initial_state

    def close(self) -> None:
        """Waits for submitted runs, then frees device memory."""
        self._pipeline.close()
        self._stager = None
        if self._program:
            self._program.background.stop()
        file = self._source and (self._source.adapted or self._source)
        may_lock = LOCKS_OPEN_FILES and file and file.external_files
        self._program = self._source = file = None
        self.reset_state()
        if may_lock:  # Traced networks have reference cycles, and their constants map the files.
            gc.collect()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @property
    def _is_dynamic(self) -> bool:
        return any(info.is_dynamic for info in self._accepted.values())

    def _run(self, given: list[Value], kept: tuple[bool, ...], waits: bool = True) -> list[Value]:
        program, kept = self._open_program(), kept + (True,) * len(self._state)
        if not self._state:
            results = program.run(given, kept, waits)
        else:
            with self._state_lock:
                results = program.run([*given, *self._state.values()], kept, waits)
                results = _owned(results, [*given, *self._state.values()])
                self._state = dict(zip(self._state, results[len(self.outputs) :], strict=True))
        self._last_shapes = [value.shape for value in given]
        if self._unchecked_names or self._warns_of_fallback:
            self._review(program)
        return _owned(results[: len(self.outputs)], given)

    def _send(self, given: list[Value]) -> Launch[dict[str, Array]]:
        """Copies a submitted run's inputs, to the device if its backend overlaps runs."""
        stager = self._stager = self._stager or self.backends[0].stager()
        copies = [_staged(value, stager) for value in given]

        def launch() -> Callable[[], dict[str, Array]]:
            results = self._run(copies, (bool(stager),) * len(self.outputs), waits=not stager)
            return partial(finish, results, stager.collector() if stager else None)

        def finish(results: list[Value], collect: Collector | None) -> dict[str, Array]:
            arrays = collect(results) if collect else map(np.asarray, results)
            copies.clear()  # Kernels have been reading them until now.
            return dict(zip(self.outputs, arrays, strict=True))

        return launch

    def _open_program(self) -> Program:
        if (program := self._program) is None:
            raise InputError("the model is closed")
        return program

    def _tracer(self) -> Tracer:
        assert self._source is not None
        return partial(trace, self._source, self._accepted)

    def _new_program(self) -> Program:
        source, cache = self._source, None
        # A model on CpuRef alone serves as the reference, so it does not use the cache.
        is_compiled = any(backend.device for backend in self.backends)
        file = source and (source.adapted or source)
        if isinstance(file, CachedSource) and file.is_cacheable and is_compiled:
            cache = ModuleCache(file, self.backends, (type(source).__name__, self._asked_shapes))
        specializes = is_compiled and self._is_dynamic and not self._always_varies
        return Program(self._tracer(), self.backends, self._progress, cache, specializes)

    def _prepare(self, shapes: Sequence[Shape], generality: Generality) -> Variant | None:
        program, states = self._open_program(), (value.shape for value in self._state.values())
        variant = program.prepare([*shapes, *states], generality)
        self._review(program)
        return variant

    def _kept(self, on_device: Collection[str]) -> tuple[bool, ...]:
        if on_device == ():
            return (False,) * len(self.outputs)
        names = set(layer_names(on_device))
        if unknown := sorted(names - self.outputs.keys()):
            known = ", ".join(map(repr, self.outputs))
            raise InputError(f"no output is named {unknown[0]!r}; the model has {known}")
        return tuple(map(names.__contains__, self.outputs))

    def _review(self, program: Program) -> None:
        """Checks `keep_float32`'s names once all layers are known, and warns of slow layers."""
        variants = [*program.last.variants]
        if self._unchecked_names and variants and program.is_whole:
            names, self._unchecked_names = self._unchecked_names, ()
            require_layers(names, [row.name for row in program.placement])
        slow = [name for variant in variants for name in variant.slow_layers]
        if self._warns_of_fallback and slow:
            self._warns_of_fallback = False
            first = next(row for row in program.placement if row.name == slow[0])
            reason = next(iter(first.refusals.values()))[0]
            message = (
                f"{len(slow)} heavy layers run slowly on CpuRef; {first.name!r} because {reason}"
            )
            warnings.warn(message, GpuAccWarning, stacklevel=4)


def _staged(value: Value, stager: Stager | None) -> Value:
    if not isinstance(value, np.ndarray):
        return value
    return stager.send(value) if stager and value.size else value.copy()


def _owned(results: Sequence[Value], inputs: Sequence[Value]) -> list[Value]:
    """The results, with a copy of each host array that is an input or an earlier result."""
    seen, owned = {id(value) for value in inputs}, []
    for value in results:
        owned.append(value.copy() if isinstance(value, np.ndarray) and id(value) in seen else value)
        seen.add(id(value))
    return owned


def as_compiled(declared: Mapping[str, TensorInfo], variant: Variant) -> dict[str, TensorInfo]:
    """Returns the declared outputs with the shapes and types that compilation found."""
    return {
        name: TensorInfo(
            (size if isinstance(size, int) else None for size in spec.shape),
            spec.dtype,
            info.quantization,
        )
        for (name, info), spec in zip(declared.items(), variant.specs, strict=False)
    }
