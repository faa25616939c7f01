"""Writes docs/operators.md, by asking the checker and reading the front ends' tables."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import onnx
import tflite

from gpuacc import layer_support
from gpuacc.devices.builtin import BUILT_IN
from gpuacc.frontends.nnapi import operators as nnapi_operators
from gpuacc.frontends.onnx import operators as onnx_operators
from gpuacc.frontends.onnx.functions import has_body
from gpuacc.frontends.tflite import operators as tflite_operators
from gpuacc.frontends.tflite.options import enum_names
from gpuacc.frontends.tflite.walk import CONTROL
from gpuacc.graph import Layer, TensorInfo, rules
from gpuacc.layers.armnn import LAYERS
from tools.generators import GENERATORS, TYPES, Draw

PAGE = Path(__file__).parents[1] / "docs" / "operators.md"

_PROFILE = replace(BUILT_IN["intel-uhd"], float64=True)
_QUANTIZED = tuple(name for name in rules.QUANTIZED if name != "QSymmS8")
_GROUPS = {"floats": rules.FLOATS, "quantized": _QUANTIZED, "integers": rules.INTEGERS}
_NOT_OPERATORS = {"CUSTOM", "DELEGATE", "PLACEHOLDER_FOR_GREATER_OP_CODES"}
_TRIES = 24
_OPSET = 24
"""The page's opset. It is fixed, so that a later release of `onnx` does not change the page."""

_TEXT = """\
# Layers and operators

`python -m tools.operators` writes this page from the code, and a test keeps it current.

## Layers by backend and type

A type is listed if the checker accepts the layer on it with some options. GpuAcc and CpuAcc are
asked about a device that has float64 and 64-bit integers; NpuAcc answers as GpuAcc does. For one
model on one device, use `gpuacc support`. Each class in `gpuacc.layers` documents its inputs and
options.

{groups}

QSymmS8 is int8 with a scale for each index along an axis: for a layer with weights, that of the
weights.

{layers}

`PreCompiled` and `StandIn` are among the [special layers](layers.md).

## Arm NN's names

`gpuacc.layers.armnn.LAYERS[name](**options)` makes the layer. These names differ from the layer's:

{renamed}

`QLstm` takes sequences too, and so is the integer UnidirectionalSequenceLstm. These names are the
layer's own:

{same}

## TFLite

{tflite}

Refused by name:

{tflite_refused}

## ONNX

{onnx}

Expanded from the function bodies that ONNX gives them:

{onnx_expanded}

Refused by name, up to opset {opset}:

{onnx_refused}

## NNAPI

{nnapi}
"""


def page() -> str:
    renamed = {name: make for name, make in LAYERS.items() if make.func.__name__ != name}
    calls = [
        (
            name,
            f"`{make.func.__name__}({', '.join(f'{k}={v!r}' for k, v in make.keywords.items())})`",
        )
        for name, make in sorted(renamed.items())
    ]
    of_tflite = {*tflite_operators.CONVERTERS, *CONTROL}
    schemas = onnx.defs.get_all_schemas_with_history()
    unconverted = {s.name for s in schemas if not s.domain and s.since_version <= _OPSET}
    of_onnx = onnx_operators.CONVERTERS.keys() - onnx_operators.ONLY_CHECKED
    unconverted -= of_onnx
    expanded = {name for name in unconverted if has_body(name, _OPSET)}
    kinds = sorted(GENERATORS, key=lambda kind: kind.__name__)
    return _TEXT.format(
        groups=_table(("Group", "Types"), [(name, ", ".join(t)) for name, t in _GROUPS.items()]),
        layers=_table(("Layer", "CpuRef", "GpuAcc", "CpuAcc"), map(_row, kinds)),
        renamed=_table(("Name", "Layer"), calls),
        same=_listed(LAYERS.keys() - renamed.keys()),
        tflite=_listed(of_tflite),
        tflite_refused=_listed(
            set(enum_names(tflite.BuiltinOperator).values()) - of_tflite - _NOT_OPERATORS
        ),
        onnx=_listed(of_onnx),
        onnx_expanded=_listed(expanded),
        onnx_refused=_listed(unconverted - expanded),
        opset=_OPSET,
        nnapi=_listed(nnapi_operators.CONVERTERS),
    )


def _row(kind: type[Layer]) -> list[str]:
    examples = {name: example for name in TYPES if (example := _example(kind, name))}
    cells = [f"`{kind.__name__}`", _types(list(examples))]
    for backend in ("GpuAcc", "CpuAcc"):
        checker = layer_support(backend, _PROFILE)
        accepted = [name for name, example in examples.items() if checker.is_supported(*example)]
        cells.append("the same" if accepted == list(examples) else _types(accepted))
    return cells


def _example(kind: type[Layer], type_name: str) -> tuple[Layer, list[TensorInfo]] | None:
    """Returns a valid example of a layer on this type that has a non-empty output, if any."""
    d = Draw(kind.__name__, type_name)
    for _ in range(_TRIES):
        layer, inputs = GENERATORS[kind](d)
        infos = [tensor.info for tensor in inputs]
        has_type = type_name in (info.type_name for info in infos)
        if has_type and not layer.problems(infos) and any(y.size for y in layer.outputs(infos)):
            return layer, infos
    return None


def _types(names: Sequence[str]) -> str:
    if len(names) == len(TYPES):
        return "any"
    whole = {name: group for group, of in _GROUPS.items() if set(of) <= set(names) for name in of}
    return ", ".join(dict.fromkeys(whole.get(name, name) for name in names)) or "none"


def _table(heading: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (heading, ["---"] * len(heading), *rows))


def _listed(names: Iterable[str]) -> str:
    return textwrap.fill(", ".join(sorted(names)), 100)


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
