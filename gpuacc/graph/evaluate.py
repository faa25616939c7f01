"""Evaluates nodes in NumPy."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gpuacc.graph.layer import Layer
from gpuacc.graph.nodes import LazyConstant, Node, Tensor
from gpuacc.graph.sizes import current, map_sizes
from gpuacc.graph.types import Array, TensorInfo

LEAST_LAZY_BYTES = 2**18


def evaluate(node: Node, arrays: Sequence[Array]) -> list[Array]:
    """Computes a node's outputs. Symbolic sizes take their current values."""
    parts = node.layer, node.infos, tuple(tensor.info for tensor in node.outputs)
    return computed(*(map_sizes(parts, current) if node.varies else parts), arrays)


def computed(
    layer: Layer,
    inputs: Sequence[TensorInfo],
    outputs: Sequence[TensorInfo],
    arrays: Sequence[Array],
) -> list[Array]:
    """Computes a layer in NumPy, and casts each result to its output's type."""
    if not any(info.size for info in outputs):
        return [np.empty(info.shape, info.dtype) for info in outputs]
    # Overflow and NaN are results like any other, as they are on a device.
    with np.errstate(all="ignore"):
        given = (arrays, inputs) if layer.only_moves else _without_bfloat16(arrays, inputs)
        made = layer.compute(*given)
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
    """Widens bfloat16 arrays and their infos to float32, in which layers compute."""
    wide = [TensorInfo(info.shape) if info.is_bfloat16 else info for info in infos]
    return [a.astype(info.dtype, copy=False) for a, info in zip(arrays, wide, strict=True)], wide


def folded(layer: Layer, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
    """Returns a layer's results for static inputs as constants. Large copies are made lazily."""
    largest, key = max(inputs, key=lambda tensor: tensor.info.nbytes), (layer, *inputs)
    if largest.derived and key in largest.derived:
        return largest.derived[key]
    node = Node(layer, tuple(inputs), layer.kind, ())

    def values() -> list[Array]:
        return evaluate(node, [static_value(tensor) for tensor in inputs])

    infos = [tensor.info for tensor in node.outputs]
    is_large = len(infos) == 1 and infos[0].nbytes >= LEAST_LAZY_BYTES
    results: Sequence[Tensor]
    if is_large and not _is_view(layer, inputs[0]):
        results = [LazyConstant(infos[0], lambda: values()[0])]
    else:
        results = [*map(Tensor, infos, values())]
    if largest.info.nbytes >= LEAST_LAZY_BYTES:
        largest.derived = (largest.derived or {}) | {key: results}
    return results


def _is_view(layer: Layer, x: Tensor) -> bool:
    if isinstance(x, LazyConstant) or x.data is None:
        return False
    return layer.gives_view(x.data.flags.c_contiguous)


def static_value(
    tensor: Tensor,
    known: dict[Tensor, Array] | None = None,
    fed: Callable[[Tensor], Array] | None = None,
) -> Array:
    """Evaluates a static tensor, or any tensor if `known` or `fed` supplies the network's inputs.

    Every value that is computed is added to `known`.
    """
    known = {} if known is None else known
    pending = [tensor]
    while pending:
        top, node = pending[-1], pending[-1].producer
        if top in known:
            pending.pop()
        elif top.is_constant:
            known[top] = np.asarray(top.data)
        elif top.info.is_empty and top.is_static:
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
    """The run that a network is traced for. Its tensors are evaluated on demand."""

    def __init__(
        self,
        inputs: Callable[[str], ArrayLike],
        observed: dict[str, Sequence[Any]] | None = None,
    ) -> None:
        self.observed = {} if observed is None else observed
        """The values that the device or an earlier trace found, by control layer."""
        self.known: dict[Tensor, Array] = {}
        self.reads: list[Tensor] = []
        """The tensors whose values were read while tracing."""
        self.bound: dict[Tensor, tuple[Array, range]] = {}
        """For each such tensor, its value and the symbols that a run binds to its elements."""
        self._inputs = inputs

    def afresh(self) -> Sample:
        """Returns the same run, for another trace."""
        return Sample(self._inputs, self.observed)

    def value(self, inputs: Mapping[str, Tensor], tensor: Tensor) -> Array:
        """Evaluates a tensor of the network that has these inputs."""

        def fed(wanted: Tensor) -> Array:
            (name,) = (name for name, given in inputs.items() if given is wanted)
            return np.asarray(self._inputs(name))

        return static_value(tensor, self.known, fed)
