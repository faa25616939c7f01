"""Evaluates nodes in NumPy."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from gpuacc.graph.layer import Layer
from gpuacc.graph.nodes import Node, Tensor
from gpuacc.graph.sizes import current, map_sizes
from gpuacc.graph.types import Array, TensorInfo


def evaluate(node: Node, arrays: Sequence[Array]) -> list[Array]:
    """The node's results. A symbolic size counts as its current value."""
    parts = node.layer, node.infos, tuple(tensor.info for tensor in node.outputs)
    return computed(*(map_sizes(parts, current) if node.varies else parts), arrays)


def computed(
    layer: Layer,
    inputs: Sequence[TensorInfo],
    outputs: Sequence[TensorInfo],
    arrays: Sequence[Array],
) -> list[Array]:
    """A layer's results, each in its output's type."""
    if not any(info.size for info in outputs):
        return [np.empty(info.shape, info.dtype) for info in outputs]
    # Overflow and NaN are results like any other, as they are on a device.
    with np.errstate(all="ignore"):
        made = layer.compute(*_without_bfloat16(arrays, inputs))
        results = [
            np.asarray(result).astype(info.dtype, copy=False)
            for result, info in zip(
                made if isinstance(made, tuple) else (made,), outputs, strict=True
            )
        ]
    assert [r.shape for r in results] == [info.shape for info in outputs], layer
    return results


def _without_bfloat16(
    arrays: Sequence[Array], infos: Sequence[TensorInfo]
) -> tuple[list[Array], list[TensorInfo]]:
    """Layers compute on it as on float32, and their results are then rounded."""
    wide = [TensorInfo(info.shape) if info.is_bfloat16 else info for info in infos]
    return [a.astype(info.dtype, copy=False) for a, info in zip(arrays, wide, strict=True)], wide


def static_value(
    tensor: Tensor,
    known: dict[Tensor, Array] | None = None,
    fed: Callable[[Tensor], Array] | None = None,
) -> Array:
    """The value of a static tensor, or of any if `known` or `fed` has the inputs.

    `known` gains the results.
    """
    known = {} if known is None else known
    pending = [tensor]
    while pending:
        top, node = pending[-1], pending[-1].producer
        if top in known:
            pending.pop()
        elif top.data is not None:
            known[top] = top.data
        elif top.info.size == 0:
            known[top] = np.empty(top.shape, top.info.dtype)
        elif node is None:
            assert fed is not None, "the tensor depends on an input"
            known[top] = fed(top)
        elif missing := [source for source in node.inputs if source not in known]:
            pending += missing
        else:
            arrays = [known[source] for source in node.inputs]
            results = arrays if node.layer.observes else evaluate(node, arrays)
            known.update(zip(node.outputs, results, strict=True))
    return known[tensor]


class Sample:
    """The run that a network is traced for. Its tensors are evaluated only if asked about."""

    def __init__(
        self,
        inputs: Callable[[str], ArrayLike],
        observed: Mapping[str, Sequence[ArrayLike]] | None = None,
    ) -> None:
        self.observed = observed or {}
        """By control layer, what the device found. That counts where NumPy's rounding differs."""
        self.known: dict[Tensor, Array] = {}
        self.reads: list[Tensor] = []
        """The tensors whose values decided something."""
        self.bound: dict[Tensor, tuple[Array, range]] = {}
        """Their values, and the symbols that a run binds to those."""
        self._inputs = inputs

    def value(self, inputs: Mapping[str, Tensor], tensor: Tensor) -> Array:
        """Evaluates a tensor of the network that has these inputs."""

        def fed(wanted: Tensor) -> Array:
            (name,) = (name for name, given in inputs.items() if given is wanted)
            return np.asarray(self._inputs(name))

        return static_value(tensor, self.known, fed)
