"""`compare`, which checks one backend against another, layer by layer."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial

from gpuacc.backends.base import Backend, Progress
from gpuacc.backends.opencl import OpenClBackend
from gpuacc.backends.opencl.compiler.choices import keeping_apart
from gpuacc.backends.policy import backend_names, open_backends
from gpuacc.devices import DeviceChoice
from gpuacc.diagnose.dissection import Traced
from gpuacc.diagnose.repro import save_repro
from gpuacc.diagnose.results import Comparison, Status
from gpuacc.diagnose.trial import Reference, Trial
from gpuacc.diagnose.units import Unit
from gpuacc.errors import DeviceError, InputError
from gpuacc.frontends import ModelLike, open_model
from gpuacc.graph.sizes import varies
from gpuacc.module.kernels import program_source
from gpuacc.runtime.inputs import Inputs, given_or_random
from gpuacc.runtime.placement import layer_names, place, require_layers, require_placed

_SHARES_KEPT = (0.125, 0.25, 0.5, 1)
"""The shares of the float16 layers to try in float32, worst first, if no one layer is at fault."""


def compare(
    source: ModelLike,
    inputs: Inputs | None = None,
    *,
    backends: Sequence[str] = ("GpuAcc", "CpuRef"),
    device: DeviceChoice | None = None,
    precision: str = "fp32",
    shapes: Mapping[str, Sequence[int]] | None = None,
    signature: str | None = None,
    keep_float32: Collection[str] = (),
    tolerance: float | None = None,
    steps: int | None = None,
    progress: Progress | None = None,
) -> Comparison:
    """Checks the first backend, at `precision`, against the second at float32, layer by layer.

    Without `inputs`, seeded random values are used. `tolerance` is the relative error allowed in a
    float, and `steps` the difference allowed in an integer. Their defaults depend on the type.
    """
    for name, limit in (("tolerance", tolerance), ("steps", steps)):
        if limit is not None and not 0 <= limit < math.inf:
            raise InputError(f"{name} is {limit}, but must be a number from 0 up")
    opened, kept = open_model(source, signature), layer_names(keep_float32)
    arrays = given_or_random(inputs, opened.inputs, opened.usual_shapes, shapes or {})
    tested_name, reference_name = _pair(backends)
    tested = _opened(tested_name, device, precision, kept)
    trusted = _opened(reference_name, device, "fp32", ())
    traced = Traced.of(opened, arrays)
    if not traced.skipped:
        require_layers(kept, traced.all_layers)
    _require_something_to_test(traced, tested)
    reference = Reference(traced, trusted, progress)

    def attempt(names: Collection[str]) -> Trial:
        backend = _opened(tested_name, tested.device, precision, names)
        tolerances = partial(Unit.tolerance, relative=tolerance, steps=steps)
        trial = Trial(traced, backend, reference, tolerances, progress)
        if not (trial.may_hide_fault and isinstance(backend, OpenClBackend)):
            return trial
        # A fault that remains with the kernels apart is reported for its own layer.
        backend.target = replace(backend.target, chooser=keeping_apart(backend.target.chooser))
        apart = Trial(traced, backend, reference, tolerances, progress)
        return trial if apart.ok else apart

    trial = attempt(kept)
    is_dynamic = any(info.is_dynamic for info in opened.inputs.values())
    if trial.ok and is_dynamic and not opened.always_varies:
        # Unless its shapes are named, a model runs other kernels, which take sizes as arguments.
        general = Traced.of(opened, arrays, is_general=True)
        if any(varies(*tensor.shape) for tensor in general.feeds):
            exact = traced, reference, trial
            traced, reference = general, Reference(general, trusted, progress)
            trial = attempt(kept)
            if trial.ok and opened.usual_shapes == {name: x.shape for name, x in arrays.items()}:
                traced, reference, trial = exact  # These are the kernels that `load` compiles.
    advice, incurable = _advice(trial, kept, attempt)
    for unit, row in trial.rows.items():
        if row.status is Status.LOST_PRECISION and row.name in incurable:
            trial.rows[unit] = replace(row, status=Status.WRONG)
    sizes = [(name, arrays[name].shape) for name, info in opened.inputs.items() if info.is_dynamic]
    result = Comparison(
        _title(tested, precision),
        _title(trusted, "fp32"),
        list(trial.rows.values()),
        trial.outputs,
        trial.output_limit,
        tuple(name for name in dict.fromkeys(traced.all_layers) if name in advice),
        dict(sizes[: 2 if opened.adapted else None]),  # A decoder's caches are all alike.
        tuple(traced.skipped),
    )
    culprit = next((unit for unit, row in trial.rows.items() if not row.ok), None)
    if not (culprit and culprit.kernels and tested.device and trial.rows[culprit].alone.wrong):
        return result
    text = program_source(kernel.code for kernel in culprit.kernels)
    save = partial(save_repro, culprit, trial.rows[culprit], text, reference.values, tested.device)
    return replace(result, culprit_source=text, _save_repro=save)


def _pair(backends: Sequence[str]) -> tuple[str, str]:
    """Returns the backend under test and the reference. If listed, CpuRef is the reference."""
    names = backend_names(backends)
    if len(names) > 2:
        raise InputError(f"two backends are compared, not {len(names)}")
    first, second = (*names, "CpuRef")[:2]
    return (second, first) if first == "CpuRef" else (first, second)


def _opened(
    name: str, device: DeviceChoice | None, precision: str, kept: Collection[str]
) -> Backend:
    try:
        return open_backends([name], device, precision, kept)[0]
    except DeviceError as error:
        if device is not None:
            raise
        raise DeviceError(f"{error}\nName a device to run {name}'s kernels on it.") from None


def _require_something_to_test(traced: Traced, backend: Backend) -> None:
    rows = [row for node, row in place(traced.network, [backend]).items() if not node.is_static]
    if not any(row.backend for row in rows):
        require_placed(rows)


def _title(backend: Backend, precision: str) -> str:
    if backend.device is None:
        return backend.name
    return f"{backend.name} ({precision}, {backend.device.name})"


def _advice(
    trial: Trial, kept: Sequence[str], attempt: Callable[[Collection[str]], Trial]
) -> tuple[tuple[str, ...], set[str]]:
    """Searches for layers to keep in float32 so that the comparison passes.

    Returns (the layers to keep, an empty set) on success, and otherwise (an empty tuple, the faulty
    layers that float32 does not cure).
    """
    names, shares = dict.fromkeys(kept), iter(_SHARES_KEPT)
    while not trial.ok:
        halved = [row for unit, row in trial.rows.items() if unit.is_halved]
        faulty = [row for row in trial.rows.values() if not row.ok]
        blamed = [row for row in faulty if row.status is not Status.DRIFT]
        if incurable := {row.name for row in blamed if row not in halved}:
            return (), incurable
        if not blamed:
            halved.sort(key=lambda row: row.alone.relative_l2, reverse=True)
            blamed = halved[: math.ceil(next(shares, 1) * len(halved))]
        # A kernel's weights belong to its leading layer, so keeping that layer is usually enough.
        more = [row.name for row in blamed if row.name not in names]
        more = more or [name for row in blamed for name in row.layers if name not in names]
        if not more:
            return (), {row.name for row in blamed}
        names.update(dict.fromkeys(more))
        trial = attempt(names)
    return tuple(names) if len(names) > len(set(kept)) else (), set()
