"""The support rules that depend on the device.

A layer is planned on its own, so that the checker cannot accept what the planner would refuse.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from gpuacc.backends.opencl.compiler.codegen import c
from gpuacc.backends.opencl.compiler.families.sequences import loops_in_kernel
from gpuacc.backends.opencl.compiler.plan import LoweredGraph
from gpuacc.backends.opencl.compiler.target import Target
from gpuacc.devices import DeviceProfile
from gpuacc.errors import UnsupportedError
from gpuacc.graph import Layer, Network, TensorInfo
from gpuacc.graph.sizes import at_most
from gpuacc.graph.symbols import describing
from gpuacc.layers.recurrent import Recurrent
from gpuacc.passes.recurrent import is_unrolled

MOST_ELEMENTS = 2**31 - 2**16
"""Kernels index with 32-bit integers, and a last tile reaches a little past the end."""


def device_refusals(layer: Layer, inputs: Sequence[TensorInfo], target: Target) -> list[str]:
    named = [(f"input {i}", info) for i, info in enumerate(inputs) if not info.is_dynamic]
    if layer.problems(inputs):
        return _tensor_refusals(named, target.profile)
    named += [("the output", info) for info in layer.outputs(inputs)]
    if reasons := _tensor_refusals(named, target.profile):
        return reasons
    if isinstance(layer, Recurrent) and _goes_step_by_step(layer, inputs, target):
        products = [("a working copy", layer.products_info(inputs))]
        if reasons := _tensor_refusals(products, target.profile):
            return reasons
        inputs = layer.one_step(inputs)
    try:
        lowered = _planned_alone(layer, tuple(inputs), target)
    except UnsupportedError as error:
        return [str(error)]
    working = [("a working copy", group.output.info) for group in lowered.groups]
    return _tensor_refusals(working, target.profile)


def needs_loop(layer: Layer, inputs: Sequence[TensorInfo], target: Target) -> bool:
    if not isinstance(layer, Recurrent) or is_unrolled(layer, inputs[0]):
        return False
    return _goes_step_by_step(layer, inputs, target)


def _goes_step_by_step(layer: Recurrent, inputs: Sequence[TensorInfo], target: Target) -> bool:
    return not at_most(layer.steps(inputs[0]), 1) and not loops_in_kernel(layer, inputs, target)


def _planned_alone(layer: Layer, inputs: tuple[TensorInfo, ...], target: Target) -> LoweredGraph:
    network = Network()
    node = network.add_node(layer, [network.input(str(i), info) for i, info in enumerate(inputs)])
    for position, tensor in enumerate(node.outputs):
        network.output(str(position), tensor)
    return LoweredGraph(network, target)


@describing()
def _tensor_refusals(named: Iterable[tuple[str, TensorInfo]], profile: DeviceProfile) -> list[str]:
    reasons = []
    for name, info in named:
        needs_int64 = info.quantization or (info.dtype.kind in "iu" and info.dtype.itemsize == 8)
        broken = {
            "has a type that kernels do not compute": info.dtype.name not in c.SUPPORTED,
            "needs float64, which the device lacks": info.dtype == "float64"
            and not profile.float64,
            "needs 64-bit integers, which the device lacks": needs_int64 and not profile.int64,
            f"takes {info.nbytes:,} bytes, over the device's largest allocation of "
            f"{profile.max_allocation:,}": info.nbytes > profile.max_allocation,
            f"has {info.size:,} elements, over the {MOST_ELEMENTS:,} that a kernel addresses": (
                info.size > MOST_ELEMENTS
            ),
        }
        reasons += [f"{name}, {info}, {reason}" for reason, applies in broken.items() if applies]
    return reasons
