"""Writes a BERT encoder with MiniLM's shape and seeded weights, for work offline.

Its operators are those that PyTorch's exporter gave all-MiniLM-L6-v2, at one fixed length.
"""

from __future__ import annotations

import math
from pathlib import Path

import numpy as np
import onnx
from onnx import helper

from gpuacc.files import write_whole
from tools.zoo import Writer

GRAPH_NAME = "seeded_bert"
"""In a graph of this name, the weights have PyTorch's names and layouts."""
HEADS, EPSILON = 12, 1e-12
_WIDTH, _INNER, _POSITIONS = 384, 1536, 512
_INPUTS = ("input_ids", "attention_mask", "token_type_ids")


class _Encoder(Writer):
    def __init__(self, tokens: int) -> None:
        super().__init__(None)
        self._tokens = tokens

    def node(self, kind: str, *inputs: str, **attributes: object) -> str:
        self.channels.setdefault(inputs[0], 0)
        return super().node(kind, *inputs, **attributes)

    def number(self, value: float) -> str:
        return self.constant(f"number_{len(self.initializers)}", np.array(value))

    def linear(self, x: str, name: str, shape: tuple[int, int] = (_WIDTH, _WIDTH)) -> str:
        weights = self.weight(f"{name}.weight", shape, 0, math.sqrt(3 / shape[1]))
        y = self.node("MatMul", x, self.node("Transpose", weights))
        return self.node("Add", self.weight(f"{name}.bias", shape[:1], 0, 0.1), y)

    def norm(self, x: str, name: str) -> str:
        centred = self.node("Sub", x, self.node("ReduceMean", x, axes=[-1]))
        variance = self.node("ReduceMean", self.node("Pow", centred, self.number(2)), axes=[-1])
        deviation = self.node("Sqrt", self.node("Add", variance, self.number(EPSILON)))
        gains = self.weight(f"{name}.LayerNorm.weight", (_WIDTH,), 1, 0.1)
        y = self.node("Mul", self.node("Div", centred, deviation), gains)
        return self.node("Add", y, self.weight(f"{name}.LayerNorm.bias", (_WIDTH,), 0, 0.1))

    def embeddings(self, vocabulary: int) -> str:
        places = self.integers(*range(self._tokens))
        tables = {
            "word": (vocabulary, "input_ids"),
            "token_type": (2, "token_type_ids"),
            "position": (_POSITIONS, places),
        }
        rows = []
        for name, (count, indices) in tables.items():
            table = self.weight(f"embeddings.{name}_embeddings.weight", (count, _WIDTH), 0, 0.1)
            rows.append(self.node("Gather", table, indices))
        return self.norm(self.node("Add", self.node("Add", *rows[:2]), rows[2]), "embeddings")

    def mask(self) -> str:
        kept = self.node("Unsqueeze", "attention_mask", self.integers(1, 2))
        hidden = self.node(
            "Sub", self.number(1), self.node("Cast", kept, to=onnx.TensorProto.FLOAT)
        )
        return self.node("Mul", hidden, self.number(float(np.finfo(np.float32).min)))

    def attention(self, x: str, name: str, mask: str) -> str:
        def heads(part: str, *order: int) -> str:
            y = self.linear(x, f"{name}.self.{part}")
            y = self.node("Reshape", y, self.integers(1, self._tokens, HEADS, _WIDTH // HEADS))
            return self.node("Transpose", y, perm=order)

        scores = self.node("MatMul", heads("query", 0, 2, 1, 3), heads("key", 0, 2, 3, 1))
        scores = self.node("Div", scores, self.number(math.sqrt(_WIDTH // HEADS)))
        weights = self.node("Softmax", self.node("Add", scores, mask), axis=-1)
        y = self.node("MatMul", weights, heads("value", 0, 2, 1, 3))
        y = self.node("Transpose", y, perm=(0, 2, 1, 3))
        y = self.node("Reshape", y, self.integers(1, self._tokens, _WIDTH))
        y = self.linear(y, f"{name}.output.dense")
        return self.norm(self.node("Add", y, x), f"{name}.output")

    def mlp(self, x: str, name: str) -> str:
        y = self.linear(x, f"{name}.intermediate.dense", (_INNER, _WIDTH))
        gate = self.node("Erf", self.node("Div", y, self.number(math.sqrt(2))))
        y = self.node("Mul", y, self.node("Add", gate, self.number(1)))
        y = self.node("Mul", y, self.number(0.5))
        y = self.linear(y, f"{name}.output.dense", (_WIDTH, _INNER))
        return self.norm(self.node("Add", y, x), f"{name}.output")


def write(path: Path, layers: int = 6, tokens: int = 128, vocabulary: int = 30_522) -> None:
    w = _Encoder(tokens)
    mask, x = w.mask(), w.embeddings(vocabulary)
    for name in (f"encoder.layer.{layer}" for layer in range(layers)):
        x = w.mlp(w.attention(x, f"{name}.attention", mask), name)
    inputs = [
        helper.make_tensor_value_info(n, onnx.TensorProto.INT64, (1, tokens)) for n in _INPUTS
    ]
    output = helper.make_tensor_value_info(x, onnx.TensorProto.FLOAT, (1, tokens, _WIDTH))
    graph = helper.make_graph(w.nodes, GRAPH_NAME, inputs, [output], w.initializers)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    write_whole(path, model.SerializeToString())
