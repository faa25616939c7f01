"""What a TFLite model remembers between runs: variables of two kinds, and random counters."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from gpuacc.frontends.tflite.file import StoredOperator, Subgraph, TfliteFile
from gpuacc.frontends.tflite.options import Options
from gpuacc.frontends.tflite.random import first_count
from gpuacc.frontends.tflite.walk import Walk, counter_name, resource_name
from gpuacc.graph import Array, Network, Tensor, TensorInfo
from gpuacc.graph.evaluate import static_value


def first_state(file: TfliteFile, roots: Iterable[Subgraph]) -> dict[str, Array]:
    """Variable tensors are cleared. Resource variables hold what CALL_ONCE assigns them."""
    graphs = file.reachable(roots)
    cleared = {
        name: _cleared(graph.tensor(index).info)
        for graph in graphs
        for name, index in graph.variables.items()
    }
    counters = {name: first_count(Options(op.table)) for name, op in _counters(graphs)}
    walk = Walk(file, Network(), {n: Tensor.of(value) for n, value in (cleared | counters).items()})
    calls = (op for graph in graphs for op in graph.operators if op.kind == "CALL_ONCE")
    for initializer in dict.fromkeys(graph for op in calls for graph in file.callees(op)):
        walk.through(initializer, (), ())
    return {name: static_value(tensor) for name, tensor in walk.state.items()}


def changing(file: TfliteFile, roots: Iterable[Subgraph], names: Iterable[str]) -> list[str]:
    """The variables that a run may write. The others are weights, and can be packed at load."""
    written: set[str | None] = set()
    for graph in file.reachable(roots, but="CALL_ONCE"):
        handles = {
            op.outputs[0]: resource_name(Options(op.table))
            for op in graph.operators
            if op.kind == "VAR_HANDLE"
        }
        assigned = (op.inputs[0] for op in graph.operators if op.kind == "ASSIGN_VARIABLE")
        written.update(graph.variables, dict(_counters([graph])), map(handles.get, assigned))
    # A handle that arrives as an argument may be that of any variable.
    return [name for name in names if name in written or None in written]


def _counters(graphs: Iterable[Subgraph]) -> list[tuple[str, StoredOperator]]:
    return [(name, op) for g in graphs for op in g.operators if (name := counter_name(g, op))]


def _cleared(info: TensorInfo) -> Array:
    """LiteRT clears an int8 variable to its zero point, and any other to the code 0."""
    is_centred = info.type_name == "QAsymmS8"
    return np.full(info.shape, info.qparams.zero_point if is_centred else 0, info.dtype)
