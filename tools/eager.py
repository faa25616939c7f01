"""Runs the benchmark's ONNX files as eager PyTorch calls, the same that their modules make."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import onnx
import torch
from torch.nn import functional

from gpuacc.graph import Array
from tools import seeded_bert, zoo
from tools.peers import Runner

Forward: TypeAlias = Callable[[Sequence[Any]], list[Any]]
"""Computes float32 tensors from tensors on the same device. It never waits for that device."""

_CALLS: dict[str, Callable[..., Any]] = {
    "Add": torch.add,
    "BatchNormalization": lambda x, scale, offset, mean, variance, epsilon=1e-5: (
        functional.batch_norm(x, mean, variance, scale, offset, eps=epsilon)
    ),
    "Clip": torch.clamp,
    "Conv": lambda x, weights, *, group, kernel_shape, strides, pads: functional.conv2d(
        x, weights, None, strides, pads[:2], groups=group
    ),
    "Flatten": lambda x: x.flatten(1),
    "Gemm": lambda x, weights, bias, transB: functional.linear(x, weights, bias),
    "GlobalAveragePool": lambda x: functional.adaptive_avg_pool2d(x, 1),
    "MaxPool": lambda x, *, kernel_shape, strides, pads: functional.max_pool2d(
        x, kernel_shape, strides, pads[:2]
    ),
    "Relu": functional.relu,
}


def eager_runner(forward: Forward, device: str) -> Runner:
    def run(given: Sequence[Array]) -> list[Array]:
        with torch.inference_mode():
            results = forward([torch.from_numpy(x).to(device) for x in given])
            return [y.cpu().numpy() for y in results]

    return run


def forward_of(path: Path, device: str, dtype: Any) -> Forward:
    graph = onnx.load(path).graph
    arrays = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
    if graph.name == seeded_bert.GRAPH_NAME:
        return _minilm(arrays, device, dtype)
    is_bert = [given.name for given in graph.input][:2] == ["input_ids", "attention_mask"]
    if is_bert and path.samefile(zoo.minilm_file()):
        return _minilm(zoo.minilm_weights(), device, dtype)
    if unknown := {node.op_type for node in graph.node} - _CALLS.keys():
        raise NotImplementedError(f"no eager call is listed for {', '.join(sorted(unknown))}")
    weights = {
        n: torch.tensor(a).to(device, dtype) if a.ndim else a.item() for n, a in arrays.items()
    }
    steps = [
        (
            _CALLS[node.op_type],
            list(node.input),
            {a.name: onnx.helper.get_attribute_value(a) for a in node.attribute},
            node.output[0],
        )
        for node in graph.node
    ]
    inputs, outputs = [v.name for v in graph.input], [v.name for v in graph.output]

    def forward(given: Sequence[Any]) -> list[Any]:
        values = weights | {name: x.to(dtype) for name, x in zip(inputs, given, strict=True)}
        for call, operands, attributes, result in steps:
            values[result] = call(*(values[name] for name in operands), **attributes)
        return [values[name].float() for name in outputs]

    return forward


def _minilm(arrays: Mapping[str, Array], device: str, dtype: Any) -> Forward:
    """Runs MiniLM with PyTorch's fused calls.

    Its ONNX file's many small operators would be unfair.
    """
    weights = {name: torch.tensor(a).to(device, dtype) for name, a in arrays.items()}
    layers = sum(name.endswith("query.weight") for name in weights)

    def linear(name: str, x: Any) -> Any:
        return functional.linear(x, weights[f"{name}.weight"], weights[f"{name}.bias"])

    def norm(name: str, x: Any) -> Any:
        affine = weights[f"{name}.LayerNorm.weight"], weights[f"{name}.LayerNorm.bias"]
        return functional.layer_norm(x, x.shape[-1:], *affine, seeded_bert.EPSILON)

    def encode(name: str, x: Any, mask: Any) -> Any:
        query, key, value = (
            linear(f"{name}.attention.self.{part}", x)
            .unflatten(2, (seeded_bert.HEADS, -1))
            .swapaxes(1, 2)
            for part in ("query", "key", "value")
        )
        heads = functional.scaled_dot_product_attention(query, key, value, mask)
        mixed = linear(f"{name}.attention.output.dense", heads.swapaxes(1, 2).flatten(2))
        x = norm(f"{name}.attention.output", x + mixed)
        inner = functional.gelu(linear(f"{name}.intermediate.dense", x))
        return norm(f"{name}.output", x + linear(f"{name}.output.dense", inner))

    def forward(given: Sequence[Any]) -> list[Any]:
        ids, mask, types = given
        words, kinds, places = (
            weights[f"embeddings.{name}_embeddings.weight"]
            for name in ("word", "token_type", "position")
        )
        x = norm("embeddings", words[ids] + kinds[types] + places[: ids.shape[1]])
        mask = mask.bool()[:, None, None]
        for layer in range(layers):
            x = encode(f"encoder.layer.{layer}", x, mask)
        return [x.float()]

    return forward
