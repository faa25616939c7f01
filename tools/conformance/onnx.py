"""Runs the node tests of the `onnx` package, and prints the counts."""

from __future__ import annotations

import re
import sys
import traceback
import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import starmap
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import onnx
import typer
from onnx.backend.test.case.node import collect_testcases
from onnx.backend.test.case.test_case import TestCase
from onnx.backend.test.runner import Runner

from gpuacc import UnsupportedError, onnx_backend
from gpuacc.backends.base import Backend
from gpuacc.backends.policy import best_device, open_backends
from gpuacc.devices import DeviceType
from gpuacc.frontends.onnx import OnnxSource, random
from gpuacc.frontends.onnx.file import declared
from gpuacc.graph import Array
from gpuacc.module.format import Placed
from tools.conformance.journal import Journal
from tools.conformance.sweep import EVERY_RESIZING, Sweep, assert_agrees
from tools.conformance.symbolic import Feeds, Sizes, TracedModel

WHOLLY, PARTLY, DRAWN, REFUSED, ROUNDED, WRONG, CRASHED = OUTCOMES = (
    "passed wholly on the first backend",
    "passed with a fallback",
    "ran, but expect the draws of NumPy's generator",
    "refused",
    "outside the tolerance, by the last bits alone",
    "wrong",
    "crashed",
)


def numeric_cases() -> list[TestCase]:
    """Returns the default domain's cases whose inputs and outputs are all numeric tensors."""
    with warnings.catch_warnings(action="ignore"):
        cases = collect_testcases(None)
    return [case for case in cases if case.model and _is_numeric(case.model.graph)]


def _is_numeric(graph: onnx.GraphProto) -> bool:
    try:
        for value in (*graph.input, *graph.output):
            declared(value)
    except UnsupportedError:
        return False
    return all(node.domain in ("", "ai.onnx") for node in graph.node)


def outcome(case: TestCase, backends: Sequence[str], device: Any = None) -> tuple[str, str]:
    """Returns one of `OUTCOMES`, and the reason for it. The tolerances are the case's own."""

    def attempt() -> tuple[str, str]:
        assert case.model
        prepared = onnx_backend.prepare(case.model, device, backends=backends)
        with prepared.model as model:
            return _mismatch(case, prepared.run) or _passed(model.placement, backends)

    return _caught(attempt)


def symbolic_outcome(
    case: TestCase,
    backends: Sequence[Backend],
    sizes: Sizes = "open",
    resizings: Sequence[str] = EVERY_RESIZING,
    compared: Counter[str] | None = None,
) -> tuple[str, str]:
    """Runs a case as `outcome` does, but with symbolic dimensions and also at other shapes.

    The runs at other shapes are counted in `compared`.
    """

    def attempt() -> tuple[str, str]:
        assert case.model
        model = TracedModel(source := OnnxSource(case.model), backends, sizes)

        def run(inputs: Sequence[Array]) -> list[Array]:
            return model.run(_feeds(source, inputs))[: len(source.outputs)]

        names = [backend.name for backend in backends]
        result = _mismatch(case, run) or _passed(model.program.placement, names)
        sweep, feeds = sweep_of(case, source, model.run)
        try:
            runs = replace(sweep, forget=model.forget).around(feeds, case.name, resizings)
        except AssertionError as error:
            return WRONG, _reason(error)
        except UnsupportedError as error:  # The reference ran these shapes.
            return CRASHED, _reason(error)
        if compared is not None:
            compared.update(runs)
        return result

    return _caught(attempt)


def sweep_of(
    case: TestCase, source: OnnxSource, run: Callable[[Feeds], Sequence[Array]]
) -> tuple[Sweep, Feeds]:
    """Returns a sweep with the case's tolerances, and the case's own inputs."""
    assert case.data_sets
    feeds = _feeds(source, _arrays(case.data_sets[0][0]))
    return Sweep(source, run, partial(_assert_similar, case)), feeds


def _feeds(source: OnnxSource, inputs: Sequence[Array]) -> Feeds:
    return dict(zip(source.inputs, map(np.asarray, inputs), strict=True))


def _assert_similar(case: TestCase, actual: Array, expected: Array, where: str) -> None:
    """Applies the case's tolerance, or else that of random layers, since new sums may cancel."""
    try:
        Runner.assert_similar_outputs([expected], [actual], case.rtol, case.atol)
    except AssertionError:
        assert_agrees(actual, expected, where)


def _caught(attempt: Callable[[], tuple[str, str]]) -> tuple[str, str]:
    try:
        return attempt()
    except UnsupportedError as error:
        return REFUSED, str(error)
    except Exception as error:
        return CRASHED, _reason(error)


def _reason(error: Exception) -> str:
    place = traceback.extract_tb((error.__cause__ or error).__traceback__)[-1]
    notes = getattr(error, "__notes__", ())
    return " ".join([f"{Path(place.filename).name}:{place.lineno}", *notes, repr(error)])


def _mismatch(
    case: TestCase, run: Callable[[list[Any]], Sequence[Array]]
) -> tuple[str, str] | None:
    """Returns the outcome of a case whose results are not those that it expects."""
    assert case.model and case.data_sets
    for inputs, expected in case.data_sets:
        actual = run(_arrays(inputs))
        try:
            Runner.assert_similar_outputs(_arrays(expected), actual, case.rtol, case.atol)
        except AssertionError as error:
            pairs = zip(actual, _arrays(expected), strict=True)
            if any(node.op_type in random.CONVERTERS for node in case.model.graph.node):
                return DRAWN if all(starmap(_is_alike, pairs)) else WRONG, ""
            return ROUNDED if all(starmap(_is_near, pairs)) else WRONG, str(error)
    return None


def _passed(placement: Sequence[Placed], backends: Sequence[str]) -> tuple[str, str]:
    fallen = [row for row in placement if row.backend != backends[0]]
    return (PARTLY, str(fallen[0].refusals or fallen[0].kind)) if fallen else (WHOLLY, "")


def _is_alike(actual: Array, expected: Array) -> bool:
    return (actual.shape, actual.dtype) == (expected.shape, expected.dtype)


def _is_near(actual: Array, expected: Array) -> bool:
    """Whether floats agree within two units in the last place of the largest value.

    A few cases expect the rounding errors of the NumPy code that made them. They get an outcome of
    their own, and do not count as passed.
    """
    if not _is_alike(actual, expected) or expected.dtype.kind != "f":
        return False
    return np.allclose(actual, expected, 0, 2 * np.spacing(np.abs(expected).max(initial=0)))


def _arrays(values: Sequence[Any]) -> list[Any]:
    return [onnx.numpy_helper.to_array(v) if isinstance(v, onnx.TensorProto) else v for v in values]


def main(
    only: Annotated[str, typer.Argument(help="A regular expression for the cases' names.")] = "",
    backends: Annotated[str, typer.Option(help="In order of preference.")] = "GpuAcc,CpuRef",
    every: Annotated[int, typer.Option(min=1, help="Takes every nth case.")] = 1,
    sizes: Annotated[
        Sizes,
        typer.Option(help="The last two make every dimension symbolic."),
    ] = "constant",
    resizings: Annotated[
        str, typer.Option(help="The other shapes at which a symbolic case runs.")
    ] = ",".join(EVERY_RESIZING),
    journal: Annotated[
        Path | None, typer.Option(help="Keeps the outcomes, so that a stopped run can go on.")
    ] = None,
) -> None:
    order = backends.split(",")
    device = None if order == ["CpuRef"] else best_device()
    if device and order[0] == "CpuAcc":
        device = best_device(DeviceType.CPU)
    cases = [case for case in numeric_cases() if re.search(only, case.name)][::every]
    if not cases:
        sys.exit(f"no case's name matches {only!r}")
    kept = Journal(journal)

    def run(case: TestCase) -> tuple[str, str, dict[str, int]]:
        if sizes == "constant":
            return *outcome(case, order, device), {}
        runs: Counter[str] = Counter()
        opened, kinds = open_backends(order, device), resizings.replace(",", " ").split()
        return *symbolic_outcome(case, opened, sizes, kinds, runs), runs

    counts: Counter[str] = Counter()
    compared: Counter[str] = Counter()
    for done, case in enumerate(cases, 1):
        died: tuple[str, str, dict[str, int]] = CRASHED, "the process ended in this case", {}
        result, reason, runs = kept.result(case.name, partial(run, case), died)
        counts[result] += 1
        compared.update(runs)
        if result != WHOLLY or done % 100 == 0:
            print(
                f"[{done}/{len(cases)}] {case.name} {result}: {' '.join(reason.split())[:400]}",
                flush=True,
            )
    where = f"{backends} ({device.name})" if device else backends
    print(f"{len(cases)} node tests of onnx {onnx.__version__} on {where}, with {sizes} sizes:")
    for result in OUTCOMES:
        print(f"{counts[result]:6} {result}")
    for resizing, count in compared.items():
        print(f"{count:6} more runs agree with CpuRef at other shapes: {resizing}")
    sys.exit(bool(counts[WRONG] or counts[CRASHED]))


if __name__ == "__main__":
    typer.run(main)
