"""Shares a pool of buffers among tensors whose lifetimes do not overlap.

One big arena would be simpler, but would run into the device's largest allocation.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from gpuacc.graph import Tensor
from gpuacc.graph.sizes import current


@dataclass(frozen=True)
class Pool:
    sizes: tuple[int, ...]
    """For the current sizes. The largest come first, so that all plans' pools fit together."""
    slots: dict[Tensor, int]


def share_buffers(steps: Sequence[Iterable[Tensor]], nbytes: Callable[[Tensor], int]) -> Pool:
    """A tensor lives from the first step that names it to the last."""
    last_step = {tensor: step for step, tensors in enumerate(steps) for tensor in tensors}
    sizes: list[int] = []
    slots: dict[Tensor, int] = {}
    free: list[int] = []
    for step, named in enumerate(steps):
        tensors = dict.fromkeys(named)
        for tensor in tensors:
            if tensor in slots:
                continue
            if not free:
                free.append(len(sizes))
                sizes.append(0)
            # The tightest buffer that is large enough, or else the one that grows least.
            needed = current(nbytes(tensor))
            slot = min(free, key=lambda slot: (sizes[slot] < needed, abs(sizes[slot] - needed)))
            free.remove(slot)
            slots[tensor], sizes[slot] = slot, max(sizes[slot], needed)
        free += [slots[tensor] for tensor in tensors if last_step[tensor] == step]
    order = sorted(range(len(sizes)), key=lambda slot: -sizes[slot])
    return Pool(tuple(sizes[n] for n in order), {t: order.index(n) for t, n in slots.items()})
