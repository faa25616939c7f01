"""Reads the tensors whose values shape the graph: shapes, axes and other options."""

from __future__ import annotations

import numpy as np
from numpy.typing import DTypeLike

from gpuacc.builder.shape_values import MOST_ELEMENTS, decided
from gpuacc.errors import NeedsData
from gpuacc.graph import Array, Network, Shape, Tensor
from gpuacc.graph.evaluate import Sample, static_value
from gpuacc.graph.sizes import varies
from gpuacc.layers.control import ReadBack
from gpuacc.layers.size_tensors import Sizes
from gpuacc.module.control import as_integers


def size_layer(sizes: Shape, shape: Shape, dtype: DTypeLike) -> Sizes | Tensor:
    """Returns a layer that produces these sizes, or a constant tensor if none is symbolic."""
    # Kernels compute sizes in 32 bits.
    sizes = tuple(n if varies(n) and -(2**31) <= n < 2**31 else int(n) for n in sizes)
    if varies(*sizes):
        return Sizes(np.dtype(dtype), sizes, shape)
    wrapped = [(size + 2**63) % 2**64 - 2**63 for size in sizes]
    return Tensor.of(np.array(wrapped, np.int64).astype(dtype).reshape(shape))


def value_of(network: Network, tensor: Tensor) -> Array:
    """Returns a tensor's values. If they can change, guards fix them for this network."""
    if tensor.is_static:
        return static_value(tensor)
    if (sizes := decided(tensor)) is not None:
        return (
            np.array([*map(int, sizes.flat)], np.int64)
            .astype(tensor.info.dtype)
            .reshape(sizes.shape)
        )
    values, numbers = _read(network, tensor)
    if network.symbols:
        for number in numbers:
            network.symbols.equate(number, network.symbols.values[number])
    return values


def sizes_of(network: Network, tensor: Tensor) -> Shape:
    """Returns a tensor's elements as sizes. Data-dependent elements become new symbols."""
    if not tensor.is_static and (sizes := decided(tensor)) is not None:
        return tuple(size + 0 for size in sizes.flat)
    is_countable = tensor.info.dtype.kind in "iu" and tensor.info.size <= MOST_ELEMENTS
    if tensor.is_static or not (is_countable and network.symbols):
        return tuple(map(int, value_of(network, tensor).flat))
    return tuple(map(network.symbols.symbol, _read(network, tensor)[1]))


def sample_of(network: Network) -> Sample:
    if network.sample is None:
        raise NeedsData("the model's graph depends on the values of its inputs")
    return network.sample


def _read(network: Network, tensor: Tensor) -> tuple[Array, range]:
    """Returns the tensor's values in the sample, and the symbols that a run binds to them."""
    sample, shape = sample_of(network), tuple(map(int, tensor.shape))
    if tensor in sample.bound:
        return sample.bound[tensor]
    sample.reads.append(tensor)
    name = f"read {len(sample.reads)} of {tensor.producer.name if tensor.producer else 'an input'}"
    seen = [np.asarray(value) for value in sample.observed.get(name, ())]
    is_seen = seen and (seen[0].shape, seen[0].dtype) == (shape, tensor.info.dtype)
    values = seen[0] if is_seen else sample.value(network.inputs, tensor)
    sample.observed[name] = [values]
    if network.symbols is None:
        return values, range(0)
    numbers = network.symbols.bind(as_integers(values))
    network.add_node(ReadBack(binds=tuple(numbers)), [tensor], name)
    return sample.bound.setdefault(tensor, (values, numbers))
