"""Tunes each OpenCL partition of a model."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from gpuacc.backends.base import Backend
from gpuacc.backends.opencl import OpenClBackend
from gpuacc.backends.opencl.tuner import Effort, Tuning
from gpuacc.frontends.source import Source
from gpuacc.graph import Network, Shape
from gpuacc.runtime.inputs import random_input
from gpuacc.runtime.partition import partition
from gpuacc.runtime.placement import place
from gpuacc.runtime.program import Program
from gpuacc.runtime.stages import Stages


def tune(
    source: Source, shapes: Mapping[str, Shape], backends: Sequence[Backend], effort: Effort
) -> Tuning:
    """Of a model whose graph depends on its data, only what comes before the first decision."""
    tunable = {backend.name: backend for backend in backends if isinstance(backend, OpenClBackend)}
    results = []

    def tuned_program(network: Network) -> Program:
        for part in partition(network, place(network, backends)):
            if part.backend in tunable:
                inputs = [
                    random_input(tensor.info, seed) for seed, tensor in enumerate(part.inputs)
                ]
                results.append(tunable[part.backend].tune(part.network, inputs, effort))
        return Program(network, backends)

    Stages(source, tuned_program).prepare(shapes)
    return sum(results, Tuning())
