"""Shares a pool of buffers among tensors whose lifetimes do not overlap.

One big arena would be simpler, but would run into the device's largest allocation.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from gpuacc.graph import Tensor
from gpuacc.graph.sizes import typical


@dataclass(frozen=True)
class Pool:
    sizes: tuple[int, ...]
    """The buffers' bytes at typical sizes, largest first, so that plans' pools fit together."""
    slots: dict[Tensor, int]


def share_buffers(kernels: Sequence[Iterable[Tensor]], nbytes: Callable[[Tensor], int]) -> Pool:
    """Gives each tensor a buffer. A tensor lives from the first kernel that names it to the last.

    The largest are placed first, so that a small one with a long life holds no large buffer idle.
    """
    lives: dict[Tensor, int] = {}  # With a bit for each kernel.
    for kernel, tensors in enumerate(kernels):
        for tensor in tensors:
            life = lives.get(tensor, 1 << kernel)
            lives[tensor] = (2 << kernel) - (life & -life)
    needs = {tensor: typical(nbytes(tensor)) for tensor in lives}
    sizes: list[int] = []
    taken: list[int] = []
    slots: dict[Tensor, int] = {}
    for tensor in sorted(lives, key=lambda tensor: -needs[tensor]):
        free = (slot for slot, busy in enumerate(taken) if not busy & lives[tensor])
        slots[tensor] = slot = next(free, len(sizes))
        if slot == len(sizes):
            sizes.append(needs[tensor])
            taken.append(0)
        taken[slot] |= lives[tensor]
    return Pool(tuple(sizes), slots)
