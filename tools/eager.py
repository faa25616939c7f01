"""Runs the benchmark's ONNX files as eager PyTorch calls, the same that timm's modules make."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import onnx
import torch
from torch.nn import functional

from gpuacc.graph import Array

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


def eager_runner(path: Path, device: str) -> Callable[[Sequence[Array]], list[Array]]:
    graph = onnx.load(path).graph
    if unknown := {node.op_type for node in graph.node} - _CALLS.keys():
        raise NotImplementedError(f"no eager call is listed for {', '.join(sorted(unknown))}")
    arrays = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
    weights = {n: torch.tensor(a, device=device) if a.ndim else a.item() for n, a in arrays.items()}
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

    def run(given: Sequence[Array]) -> list[Array]:
        with torch.inference_mode():
            values = weights | {
                n: torch.from_numpy(x).to(device) for n, x in zip(inputs, given, strict=True)
            }
            for call, operands, attributes, result in steps:
                values[result] = call(*(values[name] for name in operands), **attributes)
            return [values[name].cpu().numpy() for name in outputs]

    return run
