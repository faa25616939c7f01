"""What kernels are made for, and how their schedules are chosen."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias, TypeVar, cast

from gpuacc.devices import DeviceProfile
from gpuacc.devices.vendors import Architecture, architecture_of, quirks_of
from gpuacc.errors import UnsupportedError
from gpuacc.graph.sizes import as_key, map_sizes, typical

if TYPE_CHECKING:
    from gpuacc.passes.precision import Halves

MOST_STACK_BYTES = 112 * 1024
"""The most that a CPU kernel's private arrays may take. musl gives a thread 128 KiB of stack."""
_MOST_STEPS = 2**18
"""So many reads from memory take up to a quarter of a second. Watchdogs allow 0.5 to 10."""


class Schedule(Protocol):
    """A frozen dataclass of choices that change a kernel's speed and never its answer."""

    @property
    def kind(self) -> str:
        """The schedule's name in tuning files, which also hold the names of its fields."""

    @property
    def work_group(self) -> tuple[int, ...]: ...

    @property
    def local_bytes(self) -> int: ...

    @property
    def fast_paths(self) -> frozenset[str]:
        """The features that it needs and a driver may get wrong. A plain schedule has none."""


def paths(**needs: object) -> frozenset[str]:
    """Returns the names of the fast paths whose value is true."""
    return frozenset(name for name, is_needed in needs.items() if is_needed)


S = TypeVar("S", bound=Schedule)
Problem: TypeAlias = Mapping[str, Any]
"""What a schedule is chosen for, as plain data: a "kind", and sizes. Tuning files hold it."""
Chooser: TypeAlias = Callable[[Problem, Sequence[Schedule]], Schedule]
"""Picks a schedule for a problem. The candidates all fit the device; the best guess is first."""


@dataclass(frozen=True)
class Cost:
    """A kernel's estimated cycles, before the corrections for its traits."""

    cycles: float
    traits: Mapping[str, float]
    """How much it has of each trait. A trait's factor is raised to that power."""


@dataclass(frozen=True)
class Times:
    """The estimated cycles of some layers, with their launches and their memory traffic."""

    apart: float
    fused: float

    @property
    def gain(self) -> float:
        return self.apart - self.fused


@dataclass(frozen=True)
class Contest:
    """A choice between two ways to compute some layers, which differ in their kernels."""

    layers: frozenset[str]
    times: Times


Estimator: TypeAlias = Callable[[DeviceProfile, Any], Cost]
"""Returns the cost of one of a problem's schedules."""


class Candidates(list[Schedule]):
    """The schedules that are worth trying. `others` gives the rest of those that are valid."""

    def __init__(
        self,
        best: Iterable[Schedule],
        others: Callable[[], Iterable[Schedule]],
        estimator: Estimator | None = None,
        contest: Contest | None = None,
    ) -> None:
        super().__init__(best)
        self.others, self.estimator, self.contest = others, estimator, contest


def best_guess(problem: Problem, candidates: Sequence[Schedule]) -> Schedule:
    return candidates[0]


def simplest(problem: Problem, candidates: Sequence[Schedule]) -> Schedule:
    """Picks the schedule that asks least of a compiler: no fast path, and small tiles."""

    def demands(schedule: Schedule) -> tuple[int, int, int]:
        sizes = (value for value in vars(schedule).values() if isinstance(value, int) and value)
        return len(schedule.fast_paths), schedule.local_bytes, math.prod(sizes)

    return min(candidates, key=demands)


def any_path(path: str) -> bool:
    return True


@dataclass(frozen=True)
class Target:
    profile: DeviceProfile
    for_cpu: bool
    """Whether kernels are shaped for a CPU: few work-items, each with long loops."""
    half_storage: bool = False
    """Whether float32 tensors between kernels are kept as float16."""
    chooser: Chooser = best_guess
    keep_float32: frozenset[str] = frozenset()
    """The model's layers whose kernels read and write float32 in spite of `half_storage`."""
    halves: Halves | None = None
    """Which tensors `half_storage` keeps as float16, in the network that is being lowered."""
    allows: Callable[[str], bool] = any_path
    """Whether a fast path may be used. It may run a self-test, so it is asked only when wanted."""
    shares_weights: bool = False
    """Whether kernels for other sizes use the same weights, which must then be packed alike."""
    offers_every_fusion: bool = False
    """Whether a chooser is also offered the fusions that are estimated to lose by far."""

    @staticmethod
    def of(backend: str, profile: DeviceProfile, precision: str = "fp32") -> Target:
        """A driver that cuts long loops short gets a GPU's kernels even for CpuAcc."""
        for_cpu = backend == "CpuAcc" and not quirks_of(profile).most_loop_steps
        return Target(profile, for_cpu, half_storage=precision == "fp16")

    @property
    def vector_width(self) -> int:
        if not self.for_cpu:
            return 4
        return next(width for width in (16, 8, 4) if width <= max(self.profile.vector_width, 4))

    @property
    def architecture(self) -> Architecture:
        return architecture_of(self.profile)

    @property
    def busy_items(self) -> int:
        """About how many work-items keep the whole device busy."""
        per_unit = 8 if self.for_cpu else self.architecture.resident_items // 2
        return self.profile.compute_units * per_unit

    @property
    def most_steps(self) -> int:
        """How often a GPU's work-item may loop. Half a driver's limit leaves room for error."""
        return min(quirks_of(self.profile).most_loop_steps // 2 or _MOST_STEPS, _MOST_STEPS)

    def require_steps(self, steps: int) -> None:
        """Refuses a GPU's kernel whose work-items would loop `steps` times, if that is unsafe."""
        if not self.for_cpu and steps > self.most_steps:
            raise UnsupportedError(
                f"a work-item would loop {steps:,} times, over the {self.most_steps:,} that are "
                "safe from a display's watchdog and the driver's limit"
            )

    def choose(
        self,
        problem: Problem,
        candidates: Sequence[S],
        others: Callable[[], Iterable[S]] = tuple,
        estimator: Estimator | None = None,
        contest: Contest | None = None,
    ) -> S:
        """Picks a schedule that works here. A stored result may also name one of the `others`.

        Calibration fits the `estimator`, and the times of the `contest`, to the device.
        """
        profile, failures = self.profile, set[str]()

        def usable(schedules: Iterable[S]) -> Iterator[S]:
            fitting = (s for s in schedules if profile.fits(s.work_group, s.local_bytes))
            return (s for s in fitting if failures.isdisjoint(s.fast_paths))

        distinct = {as_key(schedule): schedule for schedule in candidates}.values()
        sizes = {name: map_sizes(value, typical) for name, value in problem.items()}
        while offered := Candidates(usable(distinct), lambda: usable(others()), estimator, contest):
            chosen = self.chooser(sizes, offered)
            failed = next((p for p in sorted(chosen.fast_paths) if not self.allows(p)), None)
            if failed is None:
                return cast(S, chosen)
            failures.add(failed)
        raise UnsupportedError(
            f"no schedule fits a work-group of {profile.max_work_group_size} "
            f"and {profile.local_memory} bytes of local memory, with the fast paths that work"
        )


def ceil_div(a: int, b: int) -> int:
    return (a + (b - 1)) // b


def round_up(a: int, multiple: int) -> int:
    return ceil_div(a, multiple) * multiple
