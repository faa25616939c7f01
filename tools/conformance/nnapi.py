"""Runs Android's conformance vectors through the NNAPI driver, and prints the counts."""

from __future__ import annotations

import gzip
import json
import os
import re
import sys
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

from gpuacc import nnapi
from gpuacc.backends.policy import best_device
from gpuacc.devices import DeviceType
from gpuacc.graph import Array

SAMPLES = Path(os.environ.get("GPUACC_SAMPLES", Path(__file__).parents[3] / "shared"))
HOST_OPERATIONS = {
    "BOX_WITH_NMS_LIMIT",
    "GENERATE_PROPOSALS",
    "LSH_PROJECTION",
    "RANDOM_MULTINOMIAL",
}
"""The operations that may run on CpuRef. A case fails if a layer of any other does."""

_HALF_TOLERANCE = 5 * 2**-10
_FREQUENCY_TOLERANCE = 0.025


@dataclass(frozen=True)
class Case:
    described: dict[str, Any]
    """The case's model as a dictionary, with the inputs' data and the expected outputs."""

    @property
    def name(self) -> str:
        return str(self.described["name"])

    @property
    def operations(self) -> list[str]:
        return [operation["type"] for operation in self.described["operations"]]

    @property
    def needs_host(self) -> bool:
        return not HOST_OPERATIONS.isdisjoint(self.operations)

    def model(self) -> nnapi.Model:
        operands = [
            operand | {"data": None} if operand["lifetime"] in ("input", "output") else operand
            for operand in self.described["operands"]
        ]
        return nnapi.Model.from_dict(self.described | {"operands": operands})

    def feeds(self) -> list[Array | None]:
        operands = self.described["operands"]
        return [self.array(i) if operands[i]["data"] else None for i in self.described["inputs"]]

    def array(self, index: int) -> Array:
        operand = self.described["operands"][index]
        dtype = nnapi.OperandType[operand["type"]].dtype
        return np.array(operand["data"], dtype).reshape(operand["dimensions"])

    def check(self, results: list[Array]) -> None:
        """Raises `AssertionError` unless every result is within Android's tolerance."""
        if "RANDOM_MULTINOMIAL" in self.operations:
            return self._check_frequencies(*results)
        for index, actual in zip(self.described["outputs"], results, strict=True):
            if not self.described["operands"][index].get("ignored"):
                expected, name = self.array(index), f"{self.name}, operand {index}"
                assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype), name
                rtol, atol = self._tolerances(index)
                np.testing.assert_allclose(actual, expected.astype(float), rtol, atol, err_msg=name)
        return None

    def _tolerances(self, index: int) -> tuple[float, float]:
        """Returns the relative and the absolute tolerance of an output."""
        types = [operand["type"] for operand in self.described["operands"]]
        if "FLOAT" not in types[index]:
            return 0, "QUANT" in types[index]
        if "TENSOR_FLOAT16" in types or "relaxed" in self.described["tags"]:
            return _HALF_TOLERANCE, _HALF_TOLERANCE
        return 5 * 2**-23, 1e-5

    def _check_frequencies(self, samples: Array) -> None:
        (operation,) = self.described["operations"]
        assert (
            list(samples.shape) == self.described["operands"][operation["outputs"][0]]["dimensions"]
        )
        weights = np.exp(self.array(operation["inputs"][0]).astype(np.float64))
        for row, drawn in zip(weights, samples, strict=True):
            frequencies = np.bincount(drawn, minlength=len(row)) / len(drawn)
            np.testing.assert_allclose(frequencies, row / row.sum(), 0, _FREQUENCY_TOLERANCE)


def read_cases(path: Path) -> list[Case]:
    with gzip.open(path, "rt") as lines:
        return [Case(json.loads(line)) for line in lines]


def run(case: Case, backend: str, device: Any = None) -> None:
    """Raises unless the case passes, with all but its host operations on `backend`."""
    driver = nnapi.Driver([backend, "CpuRef"] if case.needs_host else [backend], device)
    with driver.prepare_model(model := case.model()) as prepared:
        case.check(prepared.execute(case.feeds()))
        for row in prepared.placement:
            operation = model.operations[int(row.name.split()[0])].type
            assert row.backend == backend or operation in HOST_OPERATIONS, row


def _selected(folder: Path, pattern: str, every: int) -> Iterator[tuple[str, list[Case]]]:
    for path in sorted(folder.glob("*.jsonl.gz")):
        name = path.name.split(".")[0]
        if cases := [c for c in read_cases(path) if re.search(pattern, f"{name}/{c.name}")]:
            yield name, cases[::every]


def main(
    only: Annotated[str, typer.Argument(help="A regular expression for OPERATION/case.")] = "",
    backends: str = "CpuRef,GpuAcc,CpuAcc",
    every: Annotated[int, typer.Option(min=1, help="Takes each file's every nth case.")] = 1,
    folder: Path = SAMPLES / "nnapi",
) -> None:
    if not (files := list(_selected(folder, only, every))):
        sys.exit(f"no case in {folder} is selected; set GPUACC_SAMPLES, or change the pattern")
    total, summary, failed = sum(len(cases) for _, cases in files), [], False
    for backend in backends.split(","):
        device = None if backend == "CpuRef" else best_device()
        if device and backend == "CpuAcc":
            device = best_device(DeviceType.CPU)
        passed: Counter[bool] = Counter()
        for name, cases in files:
            before = passed.total()
            for case in cases:
                try:
                    run(case, backend, device)
                except Exception as error:
                    reason = " ".join(str(error).split())[:300]
                    print(f"  FAILED {name}/{case.name}: {type(error).__name__}: {reason}")
                else:
                    passed[case.needs_host and device is not None] += 1
            print(f"{backend} {name}: {passed.total() - before} of {len(cases)}", flush=True)
        where = f" on {device.profile.name}, {passed[False]:,} with no CpuRef" if device else ""
        summary.append(f"NNAPI, {backend}: {passed.total():,} of {total:,} pass{where}")
        failed |= passed.total() < total
    print("\n".join(summary))
    sys.exit(failed)


if __name__ == "__main__":
    typer.run(main)
