"""What a TFLite model remembers between runs: variables of two kinds, and random counters."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from gpuacc.frontends.tflite.file import Subgraph, TfliteFile
from gpuacc.frontends.tflite.options import Options
from gpuacc.frontends.tflite.random import first_count
from gpuacc.frontends.tflite.walk import Walk, counters
from gpuacc.graph import Array, Network, Tensor, TensorInfo
from gpuacc.graph.evaluate import static_value


def first_state(file: TfliteFile, roots: Iterable[Subgraph]) -> dict[str, Array]:
    """Returns the initial state: cleared variable tensors, counters, and CALL_ONCE's results."""
    graphs = file.reachable(roots)
    cleared = {
        name: _cleared(graph.tensor(index).info)
        for graph in graphs
        for name, index in graph.variables.items()
    }
    counts = {name: first_count(Options(op.table)) for name, op in counters(graphs)}
    walk = Walk(file, Network(), {n: Tensor.of(value) for n, value in (cleared | counts).items()})
    calls = (op for graph in graphs for op in graph.operators if op.kind == "CALL_ONCE")
    for initializer in dict.fromkeys(graph for op in calls for graph in file.callees(op)):
        walk.through(initializer, (), ())
    return {name: static_value(tensor) for name, tensor in walk.state.items()}


def _cleared(info: TensorInfo) -> Array:
    """Returns a cleared variable. As in LiteRT, int8 gets its zero point, and other types 0."""
    is_centred = info.type_name == "QAsymmS8"
    return np.full(info.shape, info.qparams.zero_point if is_centred else 0, info.dtype)
