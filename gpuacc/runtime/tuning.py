"""Tunes each OpenCL partition of a model, including those in loops and branches."""

from __future__ import annotations

from collections.abc import Sequence

from gpuacc.backends.base import Backend, Executable
from gpuacc.backends.opencl import OpenClBackend
from gpuacc.backends.opencl.tuning.tuner import Effort, Tuning
from gpuacc.graph import Network
from gpuacc.graph.sizes import current, map_sizes
from gpuacc.runtime.compiler import Compiler
from gpuacc.runtime.inputs import random_input


def tune(networks: Sequence[Network], backends: Sequence[Backend], effort: Effort) -> Tuning:
    results = []

    def prepare(backend: Backend, network: Network) -> Executable:
        if isinstance(backend, OpenClBackend):
            infos = [map_sizes(tensor.info, current) for tensor in network.inputs.values()]
            inputs = [random_input(info, seed) for seed, info in enumerate(infos)]
            results.append(backend.tune(network, inputs, effort))
        return backend.prepare(network)

    for network in networks:
        Compiler(backends, prepare, {}).variant(network)
    return sum(results, Tuning())
