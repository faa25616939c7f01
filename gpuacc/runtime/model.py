"""`load`, and the `Model` that it returns."""

from __future__ import annotations

import os
import threading
import warnings
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Self

from gpuacc.backends.base import Backend, Executable, Progress
from gpuacc.backends.opencl.tuner import Effort, Tuning
from gpuacc.backends.policy import open_backends
from gpuacc.devices import DeviceChoice, DeviceProfile, ProfileChoice
from gpuacc.errors import GpuAccWarning, InputError
from gpuacc.frontends import ModelLike, open_model
from gpuacc.frontends.source import Source
from gpuacc.graph import Array, Network
from gpuacc.runtime.handover import with_handover
from gpuacc.runtime.inputs import Inputs, conform, reopened, with_shapes
from gpuacc.runtime.placement import Placed, layer_names, require_layers
from gpuacc.runtime.program import Program
from gpuacc.runtime.stages import Stages
from gpuacc.runtime.tuning import tune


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
) -> Model:
    """Reads a model and places its layers. Where its shapes are known, also compiles it.

    `source` is a path, the bytes of a .tflite or .onnx file, or a `Network`. `backends` is an
    order of preference, and by default the best there is. `keep_float32` names layers that
    `precision="fp16"` leaves alone. `profile` holds the device to another's limits. `progress` is
    called with the kernels that are ready, and their total.
    """
    opened = open_model(source, signature)
    kept = layer_names(keep_float32)
    chosen = open_backends(backends, device, precision, kept, profile)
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
        self._initial_state = self._state = dict(source.variables)
        self._state_lock, self._worker = threading.Lock(), ThreadPoolExecutor(1)
        self._process, self._unchecked_names = os.getpid(), named_layers
        stages = Stages(source, _Compiler(self.backends, progress, warn_of_fallback))
        self._stages: Stages | None = stages

        known = source.usual_shapes | {name: self.inputs[name].shape for name in shapes}
        if len(known) < len(self.inputs):
            return
        state = {name: value.shape for name, value in self._state.items()}
        first = stages.prepare({name: known[name] for name in self.inputs} | state)
        self._check_names(stages)
        if first.asks is None and not any(info.is_dynamic for info in self.inputs.values()):
            self.outputs = {name: first.infos[name] for name in self.outputs}

    @property
    def placement(self) -> list[Placed]:
        """One row for each layer. With dynamic shapes it is that of the last run."""
        rows = {row.name: row for program in self._programs for row in program.placement}
        return list(rows.values())

    @property
    def executables(self) -> list[Executable]:
        """What the last run ran, in order, or what was compiled at load."""
        return [executable for program in self._programs for executable in program.executables]

    @property
    def launches(self) -> int:
        """The kernels that one run launches."""
        return sum(executable.launches for executable in self.executables)

    @property
    def device_bytes(self) -> int:
        """The device memory that one run uses, weights included."""
        return sum(executable.device_bytes for executable in self.executables)

    def run(self, inputs: Inputs) -> dict[str, Array]:
        """Takes a dict by name, a list in the order of `inputs`, or one bare array."""
        arrays, stages = conform(inputs, self._accepted), self._open_stages()
        if not self._state:
            results = stages.run(arrays)
        else:
            with self._state_lock:
                results = stages.run(arrays | self._state)
                self._state = {name: results.pop(name) for name in self._state}
        self._check_names(stages)
        return results

    def submit(self, inputs: Inputs) -> Future[dict[str, Array]]:
        """Runs in the background. The inputs are copied, so their arrays may be filled again."""
        if os.getpid() != self._process:
            raise InputError("a model cannot submit after fork, which leaves its worker behind")
        arrays = {name: array.copy() for name, array in conform(inputs, self._accepted).items()}
        try:
            return self._worker.submit(self.run, arrays)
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
        With dynamic shapes, it tunes those of the last run.
        """
        effort, stages = Effort.of(level, seconds, progress), self._open_stages()
        if stages.last_shapes is None:
            raise InputError("the input shapes are unknown: give `shapes`, or run the model first")
        found = tune(stages.source, stages.last_shapes, self.backends, effort)
        stages.forget()
        stages.prepare(stages.last_shapes)
        return found

    def reset_state(self) -> None:
        """Clears variable tensors, which otherwise carry over from one run to the next."""
        with self._state_lock:
            self._state = self._initial_state

    def close(self) -> None:
        """Waits for submitted runs, then frees device memory."""
        self._worker.shutdown()
        self._stages = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _open_stages(self) -> Stages:
        if (stages := self._stages) is None:
            raise InputError("the model is closed")
        return stages

    def _check_names(self, stages: Stages) -> None:
        """Once all the layers are known, which they never are if the graph depends on the data."""
        if self._unchecked_names and stages.last[0].asks is None:
            require_layers(self._unchecked_names, [row.name for row in self.placement])
            self._unchecked_names = ()

    @property
    def _programs(self) -> list[Program]:
        return [stage.program for stage in stages.last] if (stages := self._stages) else []


class _Compiler:
    def __init__(self, backends: list[Backend], progress: Progress | None, warn: bool) -> None:
        self._backends, self._progress, self._warn = backends, progress, warn

    def __call__(self, network: Network) -> Program:
        program = with_handover(lambda: Program(network, self._backends, self._progress))
        if self._warn and program.heavy_fallbacks:
            self._warn = False
            first, count = program.heavy_fallbacks[0], len(program.heavy_fallbacks)
            reason = next(iter(first.refusals.values()))[0]
            message = f"{count} heavy layers run slowly on CpuRef; {first.name!r} because {reason}"
            warnings.warn(message, GpuAccWarning, stacklevel=2)
        return program
