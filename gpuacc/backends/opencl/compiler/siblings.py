"""Decides whether convolutions of one input become one launch on a GPU."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gpuacc.backends.opencl.compiler import costs
from gpuacc.backends.opencl.compiler.choices import Fused, choose_fusion
from gpuacc.backends.opencl.compiler.families import weighted
from gpuacc.backends.opencl.compiler.families.gemm.gpu_ranking import best_cycles
from gpuacc.backends.opencl.compiler.families.gemm.problem import Gemm
from gpuacc.backends.opencl.compiler.target import Target, Times
from gpuacc.graph import Network
from gpuacc.graph.sizes import at_most, typical
from gpuacc.passes.sibling_convolutions import Sibling

_MOST_BYTES = 2**31
"""Kernels index with 32-bit integers."""


def wants_joined(family: Sequence[Sibling], network: Network, target: Target) -> bool:
    profile, halves = target.profile, target.halves
    x, weights, *_ = family[0].convolution.inputs
    ends = [sibling.end.output for sibling in family]
    nbytes = sum(y.info.nbytes for y in ends) + sum(s.convolution.infos[1].nbytes for s in family)
    fits = at_most(nbytes, min(profile.max_allocation, _MOST_BYTES))
    if not (fits and _compute_alike(family, network, target)):
        return False
    filters = [y.shape[3] for y in ends]
    pixels, taps = math.prod(ends[0].shape[:3]), weights.shape[1] * weights.shape[2]
    p = Gemm(pixels, sum(filters), weights.shape[3], taps, 1, 4, "floats")
    element_bytes = 2 if halves and halves.holds(network, x) else x.info.dtype.itemsize
    reading = costs.traffic_cycles(profile, typical(x.info.size) * element_bytes)

    def cycles(n: int) -> float:
        return best_cycles(replace(p, n=n), target) + reading + costs.launch_cycles(profile)

    times = Times(sum(map(cycles, filters)), cycles(p.n))
    problem = p.problem("sibling_convolutions") | {"filters": tuple(filters)}
    layers = (origin for sibling in family for origin in sibling.origins)
    return bool(choose_fusion(target, problem, [Fused("joined_convolutions")], times, layers))


def _compute_alike(family: Sequence[Sibling], network: Network, target: Target) -> bool:
    """Whether joining leaves each member the types that it would have alone."""
    if not (halves := target.halves):
        return True
    kinds = {
        (
            halves.holds(network, sibling.end.output),
            halves.computed.issuperset(sibling.convolution.origins),
            weighted.is_exact_in(sibling.convolution.inputs[1], np.float16),
            weighted.halves_weights(sibling.convolution.inputs[1], sibling.origins, target),
        )
        for sibling in family
    }
    total = sum(sibling.convolution.inputs[1].info.size for sibling in family)
    (*_, are_exact, are_halved), *others = kinds
    return not others and (are_exact or are_halved or total < weighted.FEWEST_HALVED_WEIGHTS)
