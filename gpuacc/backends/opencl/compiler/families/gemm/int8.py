"""Products of 8-bit values, several in one instruction, with the zero points taken out of the loop.

With x and w recoded to the signs that the instruction takes, and their zero points moved alike:

    sum((x - x0) * (w - w0)) = sum(x * w) - w0 * sum(x) - x0 * sum(w - w0)

The kernel computes the first two terms. The third is a constant for each filter.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gpuacc.backends.opencl.compiler.codegen import Site, emit
from gpuacc.backends.opencl.compiler.lowering import Primitive, lower
from gpuacc.backends.opencl.compiler.target import Target
from gpuacc.devices import DeviceProfile
from gpuacc.devices.vendors import architecture_of, quirks_of
from gpuacc.graph import Array, Tensor, TensorInfo, rules
from gpuacc.layers.elementwise import Elementwise
from gpuacc.passes.rewrite import Rewriter

LONGEST_SUM = 2**14
"""Up to this length, no term of the formula, and no two together, overflow 32 bits."""
DOT_EXTENSIONS = {
    "arm": "cl_arm_integer_dot_product_int8",
    "qualcomm": "cl_qcom_dot_product8",
    "amd": "cl_amd_media_ops",
    "khronos": "cl_khr_integer_dot_product",
}
"""No extension announces AMD's instruction, but only AMD's own compiler lists that one."""
_EITHER_SIGN = ("khronos", "amd")


def offered_dots(profile: DeviceProfile) -> list[str]:
    """Returns the dot instructions that a GPU's driver has, the vendor's own first."""
    listed = [name for name, needed in DOT_EXTENSIONS.items() if needed in profile.extensions]
    if architecture_of(profile).dots == "none":
        listed = [name for name in listed if name != "amd"]
    return ["nvidia"] * quirks_of(profile).inline_ptx + listed


def takes_signed_input(dot: str, profile: DeviceProfile) -> bool:
    return dot == "arm" or (dot in _EITHER_SIGN and architecture_of(profile).dots == "signed")


def dot_function(dot: str, signed_input: bool) -> str:
    """Returns the kernel library's function for that instruction and that sign."""
    return f"dot_by_{dot}" + "_signed" * (dot in _EITHER_SIGN and signed_input)


def are_bytes(x: Tensor, weights: Tensor) -> bool:
    return (
        all(tensor.info.type_name in rules.QUANTIZED_8 for tensor in (x, weights))
        and len(set(weights.info.qparams.zero_points)) == 1
        and weights.info.size // weights.shape[0] <= LONGEST_SUM
    )


@dataclass(frozen=True)
class SignShift:
    signed_input: bool
    flips_input: bool
    """Whether the input's top bit is flipped, which moves it to the other sign's range."""
    input_zero: int
    weights_zero: int

    @staticmethod
    def of(x: TensorInfo, weights: TensorInfo, signed_input: bool) -> SignShift:
        """Recodes the input to the sign that is asked for, and the weights to signed bytes."""
        shift = 128 * ((x.dtype == np.int8) - signed_input)
        weights_zero = weights.qparams.zero_points[0] - 128 * (weights.dtype == np.uint8)
        return SignShift(signed_input, bool(shift), x.qparams.zero_point + shift, weights_zero)


@dataclass(frozen=True)
class SignedBytes(Primitive, Elementwise):
    folds = True

    def infer(self, inputs: Sequence[TensorInfo]) -> TensorInfo:
        return TensorInfo(inputs[0].shape, np.int8)

    def compute(self, arrays: Sequence[Array], inputs: Sequence[TensorInfo]) -> Array:
        (quants,) = arrays
        return quants if quants.dtype == np.int8 else (quants ^ 128).view(np.int8)


@dataclass(frozen=True)
class ConstantTerm(Primitive):
    """Computes the formula's third term, from signed weights as [filter, ...]."""

    folds = True

    sign_shift: SignShift

    def infer(self, inputs: Sequence[TensorInfo]) -> TensorInfo:
        return TensorInfo(inputs[0].shape[:1], np.int32)

    def compute(self, arrays: Sequence[Array], inputs: Sequence[TensorInfo]) -> Array:
        rows = arrays[0].reshape(len(arrays[0]), -1)
        centred = rows.sum(1, np.int32) - rows.shape[1] * self.sign_shift.weights_zero
        return np.asarray(-self.sign_shift.input_zero * centred)


@emit.register
def _(layer: SignedBytes, site: Site) -> str:
    return site.operands()[0] + " - 128" * (site.node.infos[0].dtype == np.uint8)


@lower.register
def _(layer: ConstantTerm, graph: Rewriter, inputs: Sequence[Tensor], target: Target) -> Tensor:
    """Computes the term in kernels, for weights that arrive at run time."""
    (weights,), shift = inputs, layer.sign_shift
    terms = graph.math("sub", graph.cast(weights, np.int32), shift.weights_zero)
    totals = graph.reduce("sum", terms, range(1, weights.info.rank))
    return graph.math("mul", totals, -shift.input_zero)
