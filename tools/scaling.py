"""Times each family of operators at a usual size and at ten times that, beside ONNX Runtime."""
# ruff: noqa: E501

from __future__ import annotations

import argparse
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

import gpuacc
from gpuacc.cli.terminal import print_table
from gpuacc.graph import Array
from tools import peers
from tools.benchmark import distance, interleaved

_RANDOM = np.random.default_rng(0)


@dataclass(frozen=True)
class Fed:
    """An input of the model. Other operands are constants."""

    values: Array


@dataclass(frozen=True)
class Operator:
    kind: str
    operands: tuple[Any, ...]
    attributes: dict[str, Any]

    def model(self) -> tuple[bytes, list[Array]]:
        graph, names = onnx.GraphProto(name=self.kind), []
        for position, operand in enumerate(self.operands):
            names.append(name := "" if operand is None else f"x{position}")
            if isinstance(operand, Fed):
                kind = helper.np_dtype_to_tensor_dtype(operand.values.dtype)
                graph.input.append(helper.make_tensor_value_info(name, kind, operand.values.shape))
            elif name:
                graph.initializer.append(numpy_helper.from_array(np.asarray(operand), name))
        results = ["y", "indices"][: 1 + (self.kind == "TopK")]
        graph.node.append(helper.make_node(self.kind, names, results, **self.attributes))
        graph.output.add(name="y")
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)
        content = onnx.shape_inference.infer_shapes(model).SerializeToString()
        return content, [each.values for each in self.operands if isinstance(each, Fed)]


def op(kind: str, *operands: Any, **attributes: Any) -> Operator:
    return Operator(kind, operands, attributes)


def w(*shape: int) -> Array:
    return _RANDOM.standard_normal(shape, np.float32)


def x(*shape: int) -> Fed:
    return Fed(w(*shape))


def indices(bound: int, *shape: int) -> Fed:
    return Fed(_RANDOM.integers(0, bound, shape))


def boxes(count: int) -> Fed:
    corners = _RANDOM.uniform(0, 60, (1, count, 2))
    return Fed(np.concatenate([corners, corners + 8], -1, dtype=np.float32))


# fmt: off
FAMILIES: dict[str, Callable[[int], Operator]] = {
    "Add, broadcast": lambda n: op("Add", x(8 * n, 64, 500), x(64, 1)),
    "Tanh": lambda n: op("Tanh", x(200_000 * n)),
    "Pow": lambda n: op("Pow", Fed(abs(w(100_000 * n))), np.float32(1.7)),
    "Log": lambda n: op("Log", Fed(abs(w(200_000 * n)))),
    "Sin": lambda n: op("Sin", x(200_000 * n)),
    "Softplus": lambda n: op("Softplus", x(200_000 * n)),
    "Elu": lambda n: op("Elu", x(200_000 * n)),
    "Where": lambda n: op("Where", Fed(w(200_000 * n) > 0), x(200_000 * n), x(1)),
    "Transpose": lambda n: op("Transpose", x(500 * n, 500)),
    "Concat": lambda n: op("Concat", x(5000 * n, 4), x(5000 * n, 81), axis=1),
    "Pad, reflecting": lambda n: op("Pad", x(1, 16, 100 * n, 100), [0, 0, 2, 2] * 2, mode="reflect"),
    "Slice, strided": lambda n: op("Slice", x(1000 * n, 500), [0], [500], [1], [2]),
    "Tile": lambda n: op("Tile", x(100 * n, 100), [4, 5]),
    "DepthToSpace": lambda n: op("DepthToSpace", x(1, 48, 64 * n, 64), blocksize=4, mode="CRD"),
    "Gather": lambda n: op("Gather", w(5000, 256), indices(5000, 1000 * n)),
    "GatherElements": lambda n: op("GatherElements", x(200 * n, 500), indices(500, 200 * n, 500), axis=1),
    "ScatterND": lambda n: op("ScatterND", x(5000 * n, 16), indices(5000 * n, 2000 * n, 1), x(2000 * n, 16), reduction="max"),
    "ScatterElements": lambda n: op("ScatterElements", x(100 * n, 500), indices(500, 100 * n, 200), x(100 * n, 200), axis=1, reduction="add"),
    "OneHot": lambda n: op("OneHot", indices(100, 2000 * n), 100, np.array([0, 1], "f")),
    "ReduceSum, all": lambda n: op("ReduceSum", Fed(abs(w(1_000_000 * n)))),
    "ReduceMax, columns": lambda n: op("ReduceMax", x(4000 * n, 250), [0]),
    "ArgMax, rows": lambda n: op("ArgMax", x(4, 50_000 * n), axis=1),
    "ArgMax, channels": lambda n: op("ArgMax", x(1, 21, 128 * n, 128), axis=1),
    "Softmax, one row": lambda n: op("Softmax", x(1, 50_000 * n)),
    "Softmax, channels": lambda n: op("Softmax", x(1, 21, 128 * n, 128), axis=1),
    "LayerNormalization": lambda n: op("LayerNormalization", x(256 * n, 768), w(768), w(768)),
    "InstanceNormalization": lambda n: op("InstanceNormalization", x(1, 32, 64 * n, 128), w(32), w(32)),
    "LRN": lambda n: op("LRN", x(1, 64, 56 * n, 56), size=5),
    "CumSum": lambda n: op("CumSum", Fed(abs(w(100_000 * n))), 0),
    "TopK, 100": lambda n: op("TopK", x(1, 50_000 * n), [100]),
    "TopK, all": lambda n: op("TopK", x(1, 10_000 * n), [10_000 * n]),
    "Unique": lambda n: op("Unique", indices(1000 * n, 10_000 * n)),
    "NonZero": lambda n: op("NonZero", Fed(w(100 * n, 500) > 1)),
    "NonMaxSuppression": lambda n: op("NonMaxSuppression", boxes(2000 * n), x(1, 4, 2000 * n), [100], np.array([0.5], "f")),
    "MatMul": lambda n: op("MatMul", x(128 * n, 512), x(512, 256)),
    "MatMul, long sums": lambda n: op("MatMul", x(8, 20_000 * n), x(20_000 * n, 8)),
    "Einsum": lambda n: op("Einsum", x(4 * n, 64, 4, 32), x(4 * n, 64, 4, 32), equation="bqhd,bkhd->bhqk"),
    "Conv, a signal": lambda n: op("Conv", x(1, 64, 1000 * n), w(64, 64, 7), dilations=[3]),
    "Conv, depthwise 13x13": lambda n: op("Conv", x(1, 64, 28 * n, 28), w(64, 1, 13, 13), group=64, pads=[6] * 4),
    "Conv, a volume": lambda n: op("Conv", x(1, 16, 4 * n, 32, 32), w(16, 16, 3, 3, 3), pads=[1] * 6),
    "ConvTranspose": lambda n: op("ConvTranspose", x(1, 64, 16 * n, 32), w(64, 32, 4, 4), strides=[2, 2]),
    "MaxPool": lambda n: op("MaxPool", x(1, 32, 56 * n, 112), kernel_shape=[3, 3], strides=[2, 2]),
    "AveragePool, a growing window": lambda n: op("AveragePool", x(1, 16, 1000 * n), kernel_shape=[20 * n]),
    "Resize, linear": lambda n: op("Resize", x(1, 3, 128 * n, 128), None, np.array([1, 1, 2, 2], "f"), mode="linear"),
    "Resize, cubic": lambda n: op("Resize", x(1, 3, 128 * n, 128), None, np.array([1, 1, 2, 2], "f"), mode="cubic"),
    "GridSample": lambda n: op("GridSample", x(1, 16, 64, 64), x(1, 64 * n, 64, 2)),
    "RoiAlign": lambda n: op("RoiAlign", x(1, 64, 70, 70), Fed(boxes(50 * n).values[0]), indices(1, 50 * n), output_height=7, output_width=7),
    "LSTM": lambda n: op("LSTM", x(100 * n, 1, 64), w(1, 512, 64) / 8, w(1, 512, 128) / 16, hidden_size=128),
    "DFT": lambda n: op("DFT", x(1, 8000 * n, 2)),
    "DFT, a prime length": lambda n: op("DFT", x(1, {1: 2003, 10: 20_011}[n], 2)),
    "STFT": lambda n: op("STFT", x(1, 44_100 * n, 1), 512, np.hanning(2048).astype(np.float32), 2048),
}
# fmt: on


def measure(operator: Operator, rounds: int) -> tuple[float, float, float]:
    """Returns gpuacc's milliseconds, ONNX Runtime's, and the relative L2 between their results."""
    content, arrays = operator.model()
    model, theirs = gpuacc.load(content, backends=["CpuAcc"]), peers.onnx_runtime(content)
    runners: dict[str, peers.Runner] = {"": lambda given: [*model.run(given).values()]}
    apart = distance(runners[""](arrays), theirs(arrays))
    ours, peer = interleaved(runners | {"peer": theirs}, arrays, rounds, 0.1).values()
    return ours, peer, apart


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=[""], help="parts of the names that are timed")
    parser.add_argument("--rounds", type=int, default=1)
    options, rows = parser.parse_args(), []
    for name, make in FAMILIES.items():
        if any(part in name for part in options.names):
            small, large = (measure(make(n), options.rounds) for n in (1, 10))
            figures = (
                small[0],
                large[0],
                large[0] / small[0],
                small[0] / small[1],
                large[0] / large[1],
            )
            apart = max(small[2], large[2])
            rows.append((name, *figures, f"{apart:.0e}"))
    heading = "Operator", "ms", "Tenfold, ms", "Growth", "Ratio", "Tenfold ratio", "Apart"
    rows.sort(key=lambda row: -row[5])
    print_table([heading, *((row[0], *(f"{n:.2f}" for n in row[1:6]), row[6]) for row in rows)])


if __name__ == "__main__":
    main()
