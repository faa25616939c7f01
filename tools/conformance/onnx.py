"""Runs the node tests of the `onnx` package, and prints the counts."""

from __future__ import annotations

import re
import sys
import warnings
from collections import Counter
from collections.abc import Sequence
from itertools import starmap
from typing import Annotated, Any

import numpy as np
import onnx
import typer
from onnx.backend.test.case.node import collect_testcases
from onnx.backend.test.case.test_case import TestCase
from onnx.backend.test.runner import Runner

from gpuacc import UnsupportedError, onnx_backend
from gpuacc.backends.policy import best_device
from gpuacc.frontends.onnx import random
from gpuacc.frontends.onnx.file import declared
from gpuacc.graph import Array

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
    """Those of the default domain whose inputs and outputs are all tensors of NumPy's numbers."""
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
    """One of `OUTCOMES`, and the reason for it. The tolerances are the case's own."""
    assert case.model and case.data_sets
    try:
        prepared = onnx_backend.prepare(case.model, device, backends=backends)
        with prepared.model as model:
            for inputs, expected in case.data_sets:
                actual = prepared.run(_arrays(inputs))
                try:
                    Runner.assert_similar_outputs(_arrays(expected), actual, case.rtol, case.atol)
                except AssertionError as error:
                    pairs = zip(actual, _arrays(expected), strict=True)
                    if any(node.op_type in random.CONVERTERS for node in case.model.graph.node):
                        return DRAWN if all(starmap(_is_alike, pairs)) else WRONG, ""
                    return ROUNDED if all(starmap(_is_near, pairs)) else WRONG, str(error)
            fallen = [row for row in model.placement if row.backend != backends[0]]
    except UnsupportedError as error:
        return REFUSED, str(error)
    except Exception as error:
        return CRASHED, repr(error)
    return (PARTLY, str(fallen[0].refusals or fallen[0].kind)) if fallen else (WHOLLY, "")


def _is_alike(actual: Array, expected: Array) -> bool:
    return (actual.shape, actual.dtype) == (expected.shape, expected.dtype)


def _is_near(actual: Array, expected: Array) -> bool:
    """Within two units in the last place of the largest value.

    A few cases expect the rounding errors of the NumPy code that made them. They do not pass.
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
) -> None:
    order = backends.split(",")
    device = None if order == ["CpuRef"] else best_device()
    cases = [case for case in numeric_cases() if re.search(only, case.name)][::every]
    counts: Counter[str] = Counter()
    for done, case in enumerate(cases, 1):
        result, reason = outcome(case, order, device)
        counts[result] += 1
        if result != WHOLLY or done % 100 == 0:
            print(
                f"[{done}/{len(cases)}] {case.name} {result}: {' '.join(reason.split())[:300]}",
                flush=True,
            )
    where = f"{backends} ({device.name})" if device else backends
    print(f"{len(cases)} node tests of onnx {onnx.__version__} on {where}:")
    for result in OUTCOMES:
        print(f"{counts[result]:6} {result}")
    sys.exit(bool(counts[WRONG] or counts[CRASHED]))


if __name__ == "__main__":
    typer.run(main)
