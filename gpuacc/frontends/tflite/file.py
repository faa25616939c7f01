"""Reads the subgraphs and signatures of a TFLite flatbuffer."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import tflite
from flatbuffers.number_types import Int32Flags

from gpuacc.errors import InputError, ModelError
from gpuacc.frontends.source import reading
from gpuacc.frontends.tflite.options import Options, enum_names, items, text
from gpuacc.frontends.tflite.tensors import COMPLEX_OPERATORS, StoredTensor, read_tensor

_OPERATOR_NAMES = enum_names(tflite.BuiltinOperator)
_BUILTIN_CODE_SLOT = 10
_CALLEES = {
    "CALL_ONCE": ("InitSubgraphIndex",),
    "IF": ("ThenSubgraphIndex", "ElseSubgraphIndex"),
    "STABLEHLO_COMPOSITE": ("DecompositionSubgraphIndex",),
    "WHILE": ("CondSubgraphIndex", "BodySubgraphIndex"),
}


@dataclass(frozen=True)
class StoredOperator:
    kind: str
    inputs: list[int]
    """The input tensors' indices, with -1 for an omitted input."""
    outputs: list[int]
    table: Any


@dataclass(frozen=True)
class Signature:
    """An entry point of the file: a subgraph, and names for its inputs and outputs."""

    graph: Subgraph
    inputs: dict[str, int]
    outputs: dict[str, int]


class TfliteFile:
    def __init__(self, content: bytes) -> None:
        model = tflite.Model.GetRootAs(content)
        self.content, self.buffers = content, items(model, "Buffers")
        kinds = [_operator_name(code) for code in items(model, "OperatorCodes")]
        self.graphs = [
            Subgraph(self, number, table, kinds)
            for number, table in enumerate(items(model, "Subgraphs"))
        ]
        self.signatures = {
            text(definition.SignatureKey()): Signature(
                self.subgraph(definition.SubgraphIndex()),
                *(
                    {text(end.Name()): end.TensorIndex() for end in items(definition, side)}
                    for side in ("Inputs", "Outputs")
                ),
            )
            for definition in items(model, "SignatureDefs")
        }

    def subgraph(self, number: int) -> Subgraph:
        if not 0 <= number < len(self.graphs):
            raise ModelError(f"there is no subgraph {number}")
        return self.graphs[number]

    def signature(self, key: str | None) -> Signature:
        """Returns a signature. With no key, that is the main subgraph with its tensors' names."""
        if key is None:
            main = self.subgraph(0)
            return Signature(main, main.by_name(main.inputs), main.by_name(main.outputs))
        if key not in self.signatures:
            known = list(self.signatures) or "none"
            raise InputError(f"no signature is named {key!r}; the model has {known}")
        return self.signatures[key]

    def callees(self, operator: StoredOperator, options: Options | None = None) -> list[Subgraph]:
        fields = _CALLEES.get(operator.kind, ())
        return [self.subgraph((options or Options(operator.table)).get(f)) for f in fields]

    def reachable(self, roots: Iterable[Subgraph], but: str = "") -> list[Subgraph]:
        """Returns the roots and all subgraphs that they call, except through operators `but`."""
        found = list(dict.fromkeys(roots))
        for graph in found:
            callees = (g for op in graph.operators if op.kind != but for g in self.callees(op))
            found += [callee for callee in dict.fromkeys(callees) if callee not in found]
        return found


class Subgraph:
    """A TFLite subgraph. Its parts are parsed on first use, so unused damage does no harm."""

    def __init__(self, file: TfliteFile, number: int, table: Any, kinds: list[str]) -> None:
        self.number, self._table, self._kinds = number, table, kinds
        self.inputs: list[int] = items(table, "Inputs")
        self.outputs: list[int] = items(table, "Outputs")
        self._content, self._buffers = file.content, file.buffers
        self._stored: dict[int, StoredTensor] = {}

    @cached_property
    def tables(self) -> list[Any]:
        with reading(f"subgraph {self.number}"):
            return items(self._table, "Tensors")

    @cached_property
    def operators(self) -> list[StoredOperator]:
        with reading(f"subgraph {self.number}"):
            return [
                StoredOperator(kind, items(op, "Inputs"), items(op, "Outputs"), op)
                for kind, op in self.operator_tables()
            ]

    def operator_tables(self) -> Iterator[tuple[str, Any]]:
        tables = map(self._table.Operators, range(self.operator_count))
        return ((self._kinds[table.OpcodeIndex()], table) for table in tables)

    @property
    def operator_count(self) -> int:
        return int(self._table.OperatorsLength())

    def tensor(self, index: int) -> StoredTensor:
        if index not in self._stored:
            name = self.name(index)
            with reading(f"tensor {name!r}"):
                table = self.tables[index]
                buffer, is_converted = self._buffers[table.Buffer()], index in self._converted
                is_spectrum = index not in self._never_complex
                self._stored[index] = read_tensor(
                    name, table, buffer, self._content, is_converted, is_spectrum
                )
        return self._stored[index]

    def name(self, index: int) -> str:
        if not 0 <= index < len(self.tables):
            raise ModelError(f"there is no tensor {index}")
        return text(self.tables[index].Name()) or f"tensor_{index}"

    def by_name(self, indices: list[int]) -> dict[str, int]:
        named: dict[str, int] = {}
        for position, index in enumerate(indices):
            name = self.name(index)
            named[f"{name}#{position}" if name in named else name] = index
        return named

    @cached_property
    def variables(self) -> dict[str, int]:
        """Maps the state name of each variable tensor that an operator uses to its index."""
        used = {index for op in self.operators for index in op.inputs}
        return {
            f"variable tensor {self.number}:{index}": index
            for index, table in enumerate(self.tables)
            if index in used and table.IsVariable() and index not in self.inputs
        }

    @cached_property
    def _never_complex(self) -> set[int]:
        others = (op for op in self.operators if op.kind not in COMPLEX_OPERATORS)
        return {*self.inputs, *self.outputs, *(i for op in others for i in op.inputs + op.outputs)}

    @cached_property
    def _converted(self) -> set[int]:
        return {i for op in self.operators if op.kind == "QUANTIZE" for i in op.inputs + op.outputs}


def _operator_name(code: Any) -> str:
    # Writers fill in either of two fields. `BuiltinCode()` would take an empty old one for ADD.
    newer = code._tab.GetSlot(_BUILTIN_CODE_SLOT, 0, Int32Flags)
    number = max(newer, code.DeprecatedBuiltinCode())
    name = _OPERATOR_NAMES.get(number, f"builtin operator {number}")
    if name != "CUSTOM":
        return name
    custom = text(code.CustomCode())
    return f"custom {custom}" if custom in _OPERATOR_NAMES.values() else custom
