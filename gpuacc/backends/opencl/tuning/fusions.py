"""How the tuner decides whether kernels are merged, which changes the kernels that there are."""

from __future__ import annotations

import statistics
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

from gpuacc.backends.opencl.compiler.choices import Apart
from gpuacc.backends.opencl.compiler.codegen.writer import Kernel
from gpuacc.backends.opencl.compiler.target import Candidates, Schedule
from gpuacc.backends.opencl.tuning.results import name_of

_APART = name_of(Apart())


@dataclass(frozen=True)
class Timed:
    name: str
    layers: frozenset[str]
    nanoseconds: float
    """The kernel's time, with the usual gap before the next one starts."""
    is_right: bool | None
    """This is `None` if CpuRef has no answer to go by."""


def timed_kernels(
    kernels: Sequence[Kernel],
    runs: Sequence[Sequence[tuple[int, int]]],
    verdicts: Sequence[bool | None],
) -> list[Timed]:
    """`runs` has each kernel's start and end in each run."""
    gaps = [after[0] - before[1] for run in runs for before, after in pairwise(run)]
    gap = max(statistics.median(gaps or [0]), 0)
    times = (min(end - start for start, end in spans) + gap for spans in zip(*runs, strict=True))
    return [
        Timed(kernel.name, frozenset(kernel.origins), time, verdict)
        for kernel, time, verdict in zip(kernels, times, verdicts, strict=True)
    ]


def saving(
    before: Sequence[Timed], after: Sequence[Timed], layers: frozenset[str], least_share: float
) -> float | None:
    """Returns the nanoseconds that `after` saves on these layers, or `None` if it is no better.

    The kernels that differ between the two plans count, if shared layers link them to `layers`.
    """
    common = {(k.name, k.layers) for k in before} & {(k.name, k.layers) for k in after}
    old, new = ([k for k in plan if (k.name, k.layers) not in common] for plan in (before, after))
    while more := {n for k in (*old, *new) if k.layers & layers for n in k.layers} - layers:
        layers |= more
    old, new = ([k for k in plan if k.layers & layers] for plan in (old, new))
    if not new or not all(kernel.is_right for kernel in new):
        return None
    was, now = (sum(kernel.nanoseconds for kernel in plan) for plan in (old, new))
    is_better = now < (1 - least_share) * was or any(kernel.is_right is False for kernel in old)
    return max(was - now, 0) if is_better else None


@dataclass(frozen=True)
class _Fusion:
    default: str
    rival: str
    """The best guess among the schedules that go the other way."""


class Fusions:
    """The problems that have `Apart` among their candidates, by their keys."""

    def __init__(self) -> None:
        self._found: dict[str, _Fusion] = {}
        self._layers: defaultdict[str, frozenset[str]] = defaultdict(frozenset)
        self._is_apart: dict[str, bool] = {}

    def offered(
        self, key: str, usable: list[Schedule], candidates: Sequence[Schedule], is_default: bool
    ) -> list[Schedule]:
        """Notes a problem of the default plan. Returns the schedules that go its settled way."""
        if key in self._is_apart:
            return [s for s in usable if isinstance(s, Apart) == self._is_apart[key]] or usable
        fused = [s for s in usable if not isinstance(s, Apart)]
        contest = candidates.contest if isinstance(candidates, Candidates) else None
        if is_default and contest and 0 < len(fused) < len(usable):
            rival = name_of(fused[0]) if isinstance(usable[0], Apart) else _APART
            self._found[key] = _Fusion(name_of(usable[0]), rival)
            self._layers[key] |= contest.layers
        return usable

    def layers(self, key: str) -> frozenset[str]:
        return self._layers[key]

    def rivals(self) -> list[dict[str, str]]:
        """Returns rounds of choices against the defaults. No two of a round share a layer."""
        rounds: list[dict[str, str]] = []
        for key, fusion in self._found.items():
            own = self._layers[key]
            free = (r for r in rounds if all(own.isdisjoint(self._layers[other]) for other in r))
            if (chosen := next(free, None)) is None:
                rounds.append(chosen := {})
            chosen[key] = fusion.rival
        return rounds

    def settle(self, winners: Mapping[str, str]) -> dict[str, str]:
        """Fixes each fusion's way, and returns the names of the schedules that say so."""
        names = {key: winners.get(key, fusion.default) for key, fusion in self._found.items()}
        self._is_apart = {key: name == _APART for key, name in names.items()}
        return names

    def kept(self, key: str, names: list[str]) -> list[str]:
        """Returns the candidates that go the way that is settled, or else the way of the first."""
        is_apart = self._is_apart.setdefault(key, names[0] == _APART) if _APART in names else False
        return [name for name in names if (name == _APART) == is_apart] or names
