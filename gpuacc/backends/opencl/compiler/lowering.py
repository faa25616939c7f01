"""Replaces each layer with those that kernels can compute: injective ops, and anchor ops."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import singledispatch
from typing import ClassVar

from gpuacc.backends.opencl.compiler.codegen import KernelSpec
from gpuacc.backends.opencl.compiler.codegen.block import is_injective
from gpuacc.backends.opencl.compiler.target import Target
from gpuacc.errors import UnsupportedError
from gpuacc.graph import Array, Layer, Network, Tensor, TensorInfo
from gpuacc.layers import Cast
from gpuacc.passes.folding import fold_constants
from gpuacc.passes.provenance import Rewritten
from gpuacc.passes.rewrite import Replacement, Rewriter, rewrite


@dataclass(frozen=True)
class Primitive(Layer):
    """A layer that only lowering makes, from layers that were already checked."""

    arity = (1, None)
    folds = False

    def check(self, inputs: Sequence[TensorInfo]) -> list[str]:
        return []

    def compute(self, arrays: Sequence[Array], inputs: Sequence[TensorInfo]) -> Array:
        raise TypeError(f"{self.kind} runs only in a kernel")


@dataclass(frozen=True)
class AnchorOp(Primitive):
    """A layer with loops of its own, and so with a template."""

    inlines_inputs: ClassVar[bool] = False
    """Whether the template reads through `k.read`, and seldom enough to compute on the spot."""
    owns_output: ClassVar[bool] = False
    """Whether the template reads its own output back, so that nothing can be fused after it."""

    def inlines(self, position: int, is_view: bool) -> bool:
        """Whether the layer that makes this input may be fused. A view only changes the index."""
        return self.inlines_inputs

    @abstractmethod
    def kernel_spec(self, inputs: Sequence[TensorInfo], target: Target) -> KernelSpec: ...


@dataclass(frozen=True)
class Grow(AnchorOp):
    """A state with more rows, in the state's own memory. It has no kernel.

    The second input is the new rows, which their own kernel writes there. Without it there is one
    new row, which the reader writes.
    """

    owns_output = True
    takes_empty = True

    def infer(self, inputs: Sequence[TensorInfo]) -> TensorInfo:
        past, *new = inputs
        rows = new[0].shape[0] if new else 1
        return past.with_shape((past.shape[0] + rows, *past.shape[1:]))

    def kernel_spec(self, inputs: Sequence[TensorInfo], target: Target) -> KernelSpec:
        raise TypeError("Grow has no kernel")


@singledispatch
def lower(layer: Layer, graph: Rewriter, inputs: Sequence[Tensor], target: Target) -> Replacement:
    """Families register here the layers that are not injective ops as they stand."""
    return None


@singledispatch
def split(layer: Layer, graph: Rewriter, inputs: Sequence[Tensor], target: Target) -> Replacement:
    """Replaces a layer whose loops would be too long for a GPU. It is asked before `lower`."""
    return None


def lower_network(network: Network, target: Target) -> Rewritten:
    def rule(graph: Rewriter, layer: Layer, inputs: Sequence[Tensor]) -> Replacement:
        results = None if target.for_cpu else split(layer, graph, inputs, target)
        results = results or lower(layer, graph, inputs, target)
        if results is None and not (isinstance(layer, AnchorOp) or is_injective(layer)):
            raise UnsupportedError(f"{layer.kind} has no OpenCL kernel")
        return results

    lowered = rewrite(network, fold_constants, rule)
    for name, tensor in lowered.outputs.items():
        if target.halves and target.halves.holds(lowered, tensor):  # Its layer lowered to nothing.
            lowered.outputs[name] = lowered.add(Cast(tensor.info.dtype), tensor)
    return lowered
