"""The tensors and nodes that a network is made of."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from gpuacc.graph.layer import Layer
from gpuacc.graph.sizes import contains, is_fixed, same, varies
from gpuacc.graph.types import Array, Quantization, Shape, TensorInfo


@dataclass(frozen=True)
class Packed:
    """A front end's statement of how a matrix is stored, so that layers can keep it so."""

    layer: Layer
    """Makes the matrix from `parts`, with padding after its last column."""
    parts: tuple[Tensor, ...]
    is_transposed: bool = False


@dataclass(eq=False)
class Tensor:
    """A value in a network: an input, a constant (with `data`) or a result (with `producer`)."""

    info: TensorInfo
    data: Array | None = field(default=None, repr=False)
    producer: Node | None = field(default=None, repr=False)
    packed: Packed | None = field(default=None, repr=False)
    derived: dict[object, Sequence[Tensor]] | None = field(default=None, repr=False)
    """The constants that were folded from this large one. Other variants then get the same."""

    def __getstate__(self) -> dict[str, object]:
        """Leaves out what was derived, which a helper process folds again."""
        return vars(self) | {"derived": None}

    @staticmethod
    def of(values: ArrayLike, quantization: Quantization | None = None) -> Tensor:
        """A constant that shares the memory of `values`."""
        data = np.asarray(values)
        info = TensorInfo(data.shape, data.dtype, quantization)
        return Tensor(info, data.astype(info.dtype, copy=False))

    @property
    def shape(self) -> Shape:
        return self.info.shape

    @property
    def is_constant(self) -> bool:
        """Whether it has `data`. Asking for that instead may compute it."""
        return self.data is not None

    @property
    def number(self) -> Array | None:
        """The data of a constant that has one element."""
        return self.data if self.is_constant and same(self.info.size, 1) else None

    @property
    def is_static(self) -> bool:
        """Whether the value is the same in every run."""
        if self.is_constant or (self.info.is_empty and all(map(is_fixed, self.shape))):
            return True
        return self.producer is not None and self.producer.is_static


class LazyConstant(Tensor):
    """A large constant that is computed each time it is read, and never kept.

    A model's weights then pass through memory one at a time, on their way to the device.
    """

    def __init__(self, info: TensorInfo, compute: Callable[[], Array]) -> None:
        self.info, self._compute = info, compute

    @property
    def data(self) -> Array:  # type: ignore[override]
        return self._compute()

    @property
    def is_constant(self) -> bool:
        return True


@dataclass(eq=False)
class Node:
    """A layer applied to tensors."""

    layer: Layer
    inputs: tuple[Tensor, ...] = field(repr=False)
    name: str
    origins: tuple[str, ...]
    """The names of the model's own layers whose work this node does."""
    outputs: tuple[Tensor, ...] = field(init=False, repr=False)
    is_static: bool = field(init=False)

    def __post_init__(self) -> None:
        self.outputs = tuple(Tensor(info, producer=self) for info in self.layer.outputs(self.infos))
        is_foldable = self.layer.folds and all(tensor.is_static for tensor in self.inputs)
        self.is_static = is_foldable and not self.varies

    @property
    def varies(self) -> bool:
        """Whether a symbolic size is among its shapes or its options."""
        shapes = (size for tensor in (*self.inputs, *self.outputs) for size in tensor.shape)
        return varies(*shapes) or contains(self.layer)

    @property
    def infos(self) -> tuple[TensorInfo, ...]:
        return tuple(tensor.info for tensor in self.inputs)

    @property
    def output(self) -> Tensor:
        """The result of a layer that has just one."""
        (output,) = self.outputs
        return output
