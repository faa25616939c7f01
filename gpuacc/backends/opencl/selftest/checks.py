"""Runs the self-test's cases, with plain schedules or with one fast path."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from gpuacc.backends.base import Executable
from gpuacc.backends.opencl.compiler.plan import Plan
from gpuacc.backends.opencl.compiler.target import Problem, Schedule, Target, simplest
from gpuacc.backends.opencl.fallbacks import Fallbacks
from gpuacc.backends.opencl.loading import plan_and_load
from gpuacc.backends.opencl.runtime.context import Context
from gpuacc.backends.opencl.runtime.errors import KernelRefused
from gpuacc.backends.opencl.runtime.launchers import offered_launchers
from gpuacc.backends.opencl.selftest.cases import Case, path_cases, plain_case
from gpuacc.devices import Device, DeviceProfile
from gpuacc.devices.verdicts import PLAIN, is_trusted


@dataclass(frozen=True)
class Offer:
    """A schedule that the compiler proposes for a case."""

    case: Case
    target: Target
    schedule: Schedule


def run(device: Device, backend: str, profile: DeviceProfile, check: str) -> str | None:
    """Returns why a check fails, or `None`. A trusted device need only build and launch."""
    context = Context(device)
    if check == PLAIN or check in offered_launchers(backend, device.profile):
        case = plain_case(profile.int64)
        attempt = partial(plan_and_load, case.network, backend, context, may_launch=check.__eq__)
        _, executor = Fallbacks().bind(case.network, _plain_target(backend, profile), attempt)
        if check not in (PLAIN, executor.launcher.fast_path):
            return "the driver would not build its kernels"
        # A launcher may record a run, and replay only later ones.
        return _fault(case, executor) or (None if check == PLAIN else _fault(case, executor))
    has_run = False
    for offer in offered(backend, profile).get(check, {}).values():
        target = replace(offer.target, chooser=(chooser := _Like(offer.schedule)))
        try:
            _, executor = plan_and_load(offer.case.network, backend, context, target)
            if fault := _fault(offer.case, executor):
                return fault
        except KernelRefused as error:
            return error.cause
        has_run |= any(chooser.found.values())
    return None if has_run else "no case of the self-test can use it on this device"


def planned(
    backend: str, profile: DeviceProfile, paths: Iterable[str]
) -> Iterator[tuple[str, Case, Target]]:
    """Yields the plain check and those of these fast paths, for an export to run."""
    yield PLAIN, plain_case(profile.int64), _plain_target(backend, profile)
    offers = offered(backend, profile)
    for path in paths:
        for offer in offers.get(path, {}).values():
            yield path, offer.case, replace(offer.target, chooser=_Like(offer.schedule))


def offered(backend: str, profile: DeviceProfile) -> dict[str, dict[str, Offer]]:
    """Returns, for each fast path, an offer of each kind of schedule that takes it.

    A schedule that takes more paths than it must is left out, since the others may be to blame.
    """
    # Small cases split their sums wherever they may, so they are also planned where they may not.
    offers = [*_offers(backend, profile), *_offers(backend, replace(profile, local_memory=0))]
    found: dict[str, dict[str, Offer]] = {}
    fewest: dict[str, int] = {}
    for offer in sorted(offers, key=lambda offer: len(offer.schedule.fast_paths)):
        for path in (paths := offer.schedule.fast_paths):
            if fewest.setdefault(path, len(paths)) == len(paths):
                found.setdefault(path, {}).setdefault(offer.schedule.kind, offer)
    return found


def _offers(backend: str, profile: DeviceProfile) -> Iterator[Offer]:
    proposed: list[Schedule] = []

    def chooser(problem: Problem, candidates: Sequence[Schedule]) -> Schedule:
        proposed.extend(candidates)
        return candidates[0]

    for case in path_cases(profile.int64):
        target = replace(Target.of(backend, profile, case.precision), offers_every_fusion=True)
        Plan.of(case.network, replace(target, chooser=chooser))
        yield from (Offer(case, target, schedule) for schedule in proposed)
        proposed.clear()


def _fault(case: Case, executor: Executable) -> str | None:
    faults = [case.fault(executor.run(each.inputs), each.answers) for each in case.examples]
    return None if is_trusted() else next(filter(None, faults), None)


def _plain_target(backend: str, profile: DeviceProfile) -> Target:
    return replace(Target.of(backend, profile), chooser=_plain)


def _plain(problem: Problem, candidates: Sequence[Schedule]) -> Schedule:
    return next((s for s in candidates if not s.fast_paths), simplest(problem, candidates))


@dataclass(eq=False)
class _Like:
    """A `Chooser` of schedules of the same kind and paths as `model`, and otherwise plain ones."""

    model: Schedule
    found: dict[str, bool] = field(default_factory=dict)
    """Whether each problem last got such a schedule. A built kernel's limits may forbid it."""

    def __call__(self, problem: Problem, candidates: Sequence[Schedule]) -> Schedule:
        wanted = self.model.kind, self.model.fast_paths
        alike = [s for s in candidates if (s.kind, s.fast_paths) == wanted]
        self.found[repr(problem)] = bool(alike)
        return alike[0] if alike else _plain(problem, candidates)
