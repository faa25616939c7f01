"""`load`, and the `Model` that it returns."""

from __future__ import annotations

import threading
import warnings
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Self

from gpuacc.backends.base import Backend, Progress
from gpuacc.backends.policy import open_backends
from gpuacc.devices import DeviceChoice
from gpuacc.errors import GpuAccWarning, InputError
from gpuacc.frontends import ModelLike, open_model
from gpuacc.frontends.source import Source
from gpuacc.graph import Array, Shape
from gpuacc.runtime.inputs import Inputs, conform, require_shape, with_shapes
from gpuacc.runtime.placement import Placed
from gpuacc.runtime.program import Program

_PROGRAMS_KEPT = 8
"""For a model with dynamic shapes: the least recently used beyond these are freed."""


def load(
    source: ModelLike,
    *,
    backends: Sequence[str] | None = None,
    device: DeviceChoice | None = None,
    precision: str = "fp32",
    shapes: Mapping[str, Sequence[int]] | None = None,
    signature: str | None = None,
    progress: Progress | None = None,
) -> Model:
    """Reads a model and places its layers. Where its shapes are known, also compiles it.

    `source` is a path, the bytes of a .tflite or .onnx file, or a `Network`. `backends` is an
    order of preference, and by default the best there is. `progress` is called with the kernels
    that are ready, and their total.
    """
    opened = open_model(source, signature)
    chosen = open_backends(backends, device, precision)
    return Model(opened, chosen, shapes or {}, progress, warn_of_fallback=backends is None)


class Model:
    """A loaded model. Its methods are safe to call from several threads."""

    def __init__(
        self,
        source: Source,
        backends: Sequence[Backend],
        shapes: Mapping[str, Sequence[int]],
        progress: Progress | None = None,
        warn_of_fallback: bool = False,
    ) -> None:
        self.backends = list(backends)
        self.inputs, self.outputs = with_shapes(source.inputs, shapes), dict(source.outputs)
        self._accepted = {
            name: info if info.is_dynamic else self.inputs[name]
            for name, info in source.inputs.items()
        }
        self._source: Source | None = source
        self._progress, self._warn_of_fallback = progress, warn_of_fallback
        self._programs: OrderedDict[tuple[Shape, ...], Program] = OrderedDict()
        self._lock, self._worker, self._closed = threading.Lock(), ThreadPoolExecutor(1), False

        known = source.usual_shapes | {name: self.inputs[name].shape for name in shapes}
        if len(known) == len(self.inputs):
            program = self._program(tuple(known[name] for name in self.inputs))
            if not any(info.is_dynamic for info in self.inputs.values()):
                self.outputs = program.outputs
        if not any(info.is_dynamic for info in self._accepted.values()):
            self._source = None  # It holds the weights, and no other shape will need them.

    @property
    def program(self) -> Program | None:
        """What the last run ran, or what was compiled at load."""
        with self._lock:
            return next(reversed(self._programs.values()), None)

    @property
    def placement(self) -> list[Placed]:
        """One row for each layer. With dynamic shapes it is that of the last run."""
        return list(program.placement) if (program := self.program) else []

    @property
    def launches(self) -> int:
        """The kernels that one run launches."""
        return sum(e.launches for e in program.executables) if (program := self.program) else 0

    @property
    def device_bytes(self) -> int:
        """The device memory that one run uses, weights included."""
        return sum(e.device_bytes for e in program.executables) if (program := self.program) else 0

    def run(self, inputs: Inputs) -> dict[str, Array]:
        """Takes a dict by name, a list in the order of `inputs`, or one bare array."""
        arrays = conform(inputs, self._accepted)
        return self._program(tuple(array.shape for array in arrays)).run(arrays)

    def submit(self, inputs: Inputs) -> Future[dict[str, Array]]:
        """Runs in the background. The inputs are copied, so their arrays may be filled again."""
        arrays = [array.copy() for array in conform(inputs, self._accepted)]
        try:
            return self._worker.submit(self.run, arrays)
        except RuntimeError:
            raise InputError("the model is closed") from None

    def close(self) -> None:
        """Waits for submitted runs, then frees device memory."""
        self._worker.shutdown()
        with self._lock:
            self._closed, self._source = True, None
            self._programs.clear()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _program(self, shapes: tuple[Shape, ...]) -> Program:
        with self._lock:
            if self._closed:
                raise InputError("the model is closed")
            if shapes not in self._programs:
                self._programs[shapes] = self._compile(dict(zip(self.inputs, shapes, strict=True)))
                if len(self._programs) > _PROGRAMS_KEPT:
                    self._programs.popitem(last=False)
            self._programs.move_to_end(shapes)
            return self._programs[shapes]

    def _compile(self, shapes: dict[str, Shape]) -> Program:
        for name, shape in shapes.items():
            require_shape(name, shape, self._accepted[name])
        assert self._source is not None
        program = Program(self._source.build(shapes), self.backends, self._progress)
        if self._warn_of_fallback and program.heavy_fallbacks:
            self._warn_of_fallback = False
            first, count = program.heavy_fallbacks[0], len(program.heavy_fallbacks)
            reason = next(iter(first.refusals.values()))[0]
            message = f"{count} heavy layers run slowly on CpuRef; {first.name!r} because {reason}"
            warnings.warn(message, GpuAccWarning, stacklevel=2)
        return program
