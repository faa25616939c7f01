"""Evaluates nodes in NumPy."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from gpuacc.errors import NeedsData
from gpuacc.graph.network import Network, Node, Tensor
from gpuacc.graph.types import Array, TensorInfo


def evaluate(node: Node, arrays: Sequence[Array]) -> list[Array]:
    """The node's results, each in its output's type."""
    if not any(tensor.info.size for tensor in node.outputs):
        return [np.empty(tensor.shape, tensor.info.dtype) for tensor in node.outputs]
    # Overflow and NaN are results like any other, as they are on a device.
    with np.errstate(all="ignore"):
        computed = node.layer.compute(*_without_bfloat16(arrays, node.infos))
        results = [
            np.asarray(result).astype(tensor.info.dtype, copy=False)
            for result, tensor in zip(
                computed if isinstance(computed, tuple) else (computed,), node.outputs, strict=True
            )
        ]
    assert [r.shape for r in results] == [t.shape for t in node.outputs], node
    return results


def _without_bfloat16(
    arrays: Sequence[Array], infos: Sequence[TensorInfo]
) -> tuple[list[Array], list[TensorInfo]]:
    """Layers compute on it as on float32, and their results are then rounded."""
    wide = [TensorInfo(info.shape) if info.is_bfloat16 else info for info in infos]
    return [a.astype(info.dtype, copy=False) for a, info in zip(arrays, wide, strict=True)], wide


def value_of(network: Network, tensor: Tensor, keep: Sequence[Tensor] = ()) -> Array:
    """A value that decides how the network goes on: a shape, an axis, a condition.

    If it depends on the inputs, the network is good only for runs that give the same value. A loop
    names in `keep` the tensors that it carries, so that they are not computed again.
    """
    network.asked.append(tensor)
    if tensor.is_static:
        return static_value(tensor)
    if network.resolver is None:
        raise NeedsData("the model's graph depends on the values of its inputs")
    return network.resolver(tensor, keep)


def static_value(tensor: Tensor, known: dict[Tensor, Array] | None = None) -> Array:
    """The value of a static tensor, or of any if `known` has the inputs. It gains the results."""
    known = {} if known is None else known
    pending = [tensor]
    while pending:
        top = pending[-1]
        if top in known:
            pending.pop()
        elif top.data is not None:
            known[top] = top.data
        elif top.info.size == 0:
            known[top] = np.empty(top.shape, top.info.dtype)
        else:
            node = top.producer
            assert node is not None, "the tensor depends on an input"
            if missing := [source for source in node.inputs if source not in known]:
                pending += missing
            else:
                results = evaluate(node, [known[source] for source in node.inputs])
                known.update(zip(node.outputs, results, strict=True))
    return known[tensor]
