"""Replays PyTorch's calls as one CUDA graph, from host arrays to host arrays."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from gpuacc.graph import Array
from tools.eager import Forward

_WARM_UPS = 3


class Replayer:
    """Captures the graph on its first call. Later calls must bring the same shapes."""

    def __init__(self, forward: Forward) -> None:
        self._forward = forward  # The graph holds only the addresses of its weights.
        self._graph: Any = None

    def __call__(self, arrays: Sequence[Array]) -> list[Array]:
        with torch.inference_mode():
            if self._graph is None:
                self._capture(arrays)
            for (tensor, pinned), array in zip(self._inputs, arrays, strict=True):
                pinned.numpy()[...] = array
                tensor.copy_(pinned, non_blocking=True)
            self._graph.replay()
            for tensor, pinned in self._outputs:
                pinned.copy_(tensor, non_blocking=True)
            torch.cuda.current_stream().synchronize()
            return [pinned.numpy().copy() for _, pinned in self._outputs]

    def _capture(self, arrays: Sequence[Array]) -> None:
        # The capture sees only ones, so a replay that ignored its inputs would give wrong results.
        inputs = [torch.ones_like(torch.from_numpy(array), device="cuda") for array in arrays]
        # cuDNN's search and cuBLAS's set-up wait for the device, which a capture does not allow.
        stream = torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            for _ in range(_WARM_UPS):
                self._forward(inputs)
        torch.cuda.current_stream().wait_stream(stream)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=stream):
            outputs = self._forward(inputs)
        self._inputs, self._outputs = _with_pinned(inputs), _with_pinned(outputs)
        self._graph = graph


def _with_pinned(tensors: Sequence[Any]) -> list[tuple[Any, Any]]:
    """Pairs each tensor with page-locked host memory, whose copies need no wait of their own."""
    return [(x, torch.empty(x.shape, dtype=x.dtype, pin_memory=True)) for x in tensors]
