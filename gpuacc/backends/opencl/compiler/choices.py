"""Whether several kernels become one. It is chosen like a schedule, so the tuner may change it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from gpuacc.backends.opencl.compiler.target import (
    Chooser,
    Contest,
    Estimator,
    Problem,
    S,
    Schedule,
    Target,
    Times,
    paths,
)
from gpuacc.graph import Shape

_HOPELESS = 1.5
"""A fused form that is estimated to take this much longer is not worth the tuner's time."""


@dataclass(frozen=True)
class Apart:
    """Stands among the schedules of a fused kernel for leaving its kernels as they are."""

    kind = "apart"
    work_group = (1,)
    local_bytes = 0
    fast_paths = frozenset[str]()


@dataclass(frozen=True)
class Fused:
    """Stands for a fusion whose kernel has the schedule of an ordinary one."""

    path: str
    work_group: Shape = (1,)
    local_bytes: int = 0
    kind = "fused"

    @property
    def fast_paths(self) -> frozenset[str]:
        return paths(**{self.path: True}, local_memory=self.local_bytes)


def keeping_apart(chooser: Chooser) -> Chooser:
    """Returns a chooser that merges no kernels, and otherwise asks `chooser`."""

    def choose(problem: Problem, candidates: Sequence[Schedule]) -> Schedule:
        apart = next((s for s in candidates if isinstance(s, Apart)), None)
        return apart or chooser(problem, candidates)

    return choose


def contest_name(problem: Problem) -> str:
    """Returns the name of the factor that corrects the fused time of this kind of problem."""
    return f"choosing {problem['kind']}"


def choose_fusion(
    target: Target,
    problem: Problem,
    schedules: Sequence[S],
    times: Times,
    layers: Iterable[str],
    estimator: Estimator | None = None,
) -> S | None:
    """Returns the fused kernel's schedule, or `None` to leave the kernels of `layers` apart.

    The schedules come with the best guess first, and `times` is for that one.
    """
    fused = times.fused * target.profile.factor(contest_name(problem))
    if fused > _HOPELESS * times.apart and not target.offers_every_fusion:
        return None
    candidates: list[Schedule] = [*schedules]
    candidates.insert(int(fused < times.apart), Apart())
    contest = Contest(frozenset(layers), times)
    chosen = target.choose(problem, candidates, estimator=estimator, contest=contest)
    return None if isinstance(chosen, Apart) else chosen  # type: ignore[return-value]
