"""From a plan, which refers to the graph, to a command, which is plain data."""

from __future__ import annotations

from collections import Counter
from functools import cache

import numpy as np

from gpuacc.backends.opencl.compiler.codegen import arguments
from gpuacc.backends.opencl.compiler.plan import Plan
from gpuacc.graph import Tensor
from gpuacc.graph.evaluate import static_value
from gpuacc.graph.sizes import expression
from gpuacc.module.constants import Constant
from gpuacc.module.expressions import Expression
from gpuacc.module.format import CACHE_ORDER, Argument, Dispatch, Kernels, Port, Spec


def link(plan: Plan, backend: str) -> Kernels:
    lowered = plan.lowered
    inputs, outputs = lowered.network.inputs.values(), lowered.network.outputs.values()
    owners = [lowered.owner(tensor) for tensor in (*inputs, *outputs)]
    counts = Counter(owners)
    # Memory that two ports share cannot be replaced for one of them.
    ports = {owner: n for n, owner in enumerate(owners) if counts[owner] == 1}
    ports |= {owner: n for n, owner in enumerate(owners) if owner in lowered.caches}
    aligned = {lowered.owner(tensor) for kernel in plan.kernels for tensor in kernel.aligned}

    @cache
    def home(tensor: Tensor) -> Argument:
        # A constant that is reshaped to symbolic sizes is not static itself, but its owner is.
        if (source := tensor if tensor.is_static else lowered.owner(tensor)).is_static:
            return "constant", Constant.packed(static_value(source))
        return "scratch", plan.pool.slots[lowered.owner(tensor)]

    def port(tensor: Tensor) -> Port:
        if (owner := lowered.owner(tensor)) in lowered.caches:
            shape = tuple(expression(tensor.shape[axis]) for axis in np.argsort(CACHE_ORDER))
            return Port(Spec(tensor.info.dtype, shape), ("cache", ports[owner]), 0)
        lanes = lowered.target.vector_width if lowered.owner(tensor) in aligned else 1
        spec = Spec(tensor.info.dtype, tuple(map(expression, tensor.shape)))
        return Port(spec, home(tensor), lanes * spec.dtype.itemsize)

    def linked(argument: arguments.Argument) -> Argument:
        match argument:
            case arguments.Image(tensor):
                return "image", home(tensor)[1]
            case arguments.FaultBuffer():
                return "faults", None
            case arguments.FaultNumber(message):
                return "fault", message
            case arguments.SizeArgument(size):
                return "size", expression(size)
            case Tensor() if argument.is_static or lowered.owner(argument).is_static:
                return home(argument)
            case Tensor() if lowered.owner(argument) in ports:
                return "port", ports[lowered.owner(argument)]
            case Tensor():
                return home(argument)
        return "number", Constant(np.asarray(argument))

    dispatches = (
        Dispatch(
            kernel.name,
            kernel.source,
            tuple(map(linked, kernel.arguments)),
            tuple(map(expression, kernel.global_size)),
            tuple(map(int, kernel.schedule.work_group)),
            kernel.schedule.fast_paths,
        )
        for kernel in plan.kernels
    )
    needs: list[dict[Expression, None]] = [{} for _ in plan.pool.sizes]
    for tensor, slot in plan.pool.slots.items():
        needs[slot][expression(lowered.nbytes(tensor))] = None
    return Kernels(
        backend,
        tuple(dispatches),
        tuple(_largest(list(sizes)) for sizes in needs),
        tuple(map(port, inputs)),
        tuple(map(port, outputs)),
    )


def _largest(sizes: list[Expression]) -> Expression:
    fixed = max((size for size in sizes if isinstance(size, int)), default=0)
    varying = [size for size in sizes if not isinstance(size, int)]
    return ("max", fixed, *varying) if varying else fixed
