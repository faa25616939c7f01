"""Plans a model's general variant with no driver, and asks which shapes it serves."""

import copy

import numpy as np
import onnx

from gpuacc import GpuAccError, TensorInfo
from gpuacc.backends.cpuref import CpuRef
from gpuacc.backends.opencl.compiler.plan import Plan
from gpuacc.frontends.onnx import OnnxSource
from gpuacc.module.format import Generality, HostLayers
from gpuacc.runtime.compiler import Compiler
from gpuacc.runtime.executor import Call, Executor
from gpuacc.runtime.tracing import trace


class _Unbuilt:
    command = HostLayers((), (), ())


def _planned(backend, network):
    if backend.name != "CpuRef":
        Plan.of(network, backend.target)
    return _Unbuilt()


def general_variant(source, feeds, backend):
    """Returns the variant that these inputs would compile, with every dimension open."""
    accepted = {name: TensorInfo([None] * x.ndim) for name, x in feeds.items()}
    call = Call([*feeds.values(), *source.variables.values()], ())
    network = trace(source, accepted, call, True, Generality.GENERAL)
    return Compiler([backend, CpuRef()], _planned, {}).variant(network)


def serves(variant, source, feeds):
    call = Call([*feeds.values(), *source.variables.values()], ())
    return Executor([], None, None).entry_sizes(variant, call) is not None


def with_one_axis_resized(source, feeds, sizes):
    """Yields each axis with its inputs at other sizes, where the model accepts those.

    Inputs of the first one's shape change with it. So does any axis of the same size, if it must.
    """
    first = next(iter(feeds.values())).shape
    for axis, old in enumerate(first):
        for size in sizes:
            alone = (*first[:axis], size, *first[axis + 1 :])
            ways = [
                {name: alone if x.shape == first else x.shape for name, x in feeds.items()},
                {
                    name: tuple(
                        size if (at, n) == (axis, old) else n for at, n in enumerate(x.shape)
                    )
                    for name, x in feeds.items()
                },
            ]
            for shapes in ways:
                resized = {name: np.resize(x, shapes[name]) for name, x in feeds.items()}
                try:
                    source.build(shapes, resized)
                except GpuAccError:
                    continue
                yield axis, size, resized
                break


def with_constant_operands(model, arrays):
    """Returns an ONNX model in which only inputs of the first one's shape are fed, and those."""
    model, feeds = copy.deepcopy(model), {}
    for value, array in zip(model.graph.input, map(np.asarray, arrays), strict=False):
        if array.shape == np.shape(arrays[0]):
            feeds[value.name] = array
        else:
            model.graph.initializer.append(onnx.numpy_helper.from_array(array, value.name))
    return OnnxSource(model), feeds
