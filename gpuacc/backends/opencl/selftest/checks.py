"""Runs the self-test's cases, with plain schedules or with one fast path."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from gpuacc.backends.base import Executable
from gpuacc.backends.opencl import OpenClBackend
from gpuacc.backends.opencl.compiler.plan import Plan
from gpuacc.backends.opencl.compiler.target import Chooser, Problem, Schedule, any_path, simplest
from gpuacc.backends.opencl.runtime.launchers import chains
from gpuacc.backends.opencl.runtime.programs import KernelRefused
from gpuacc.backends.opencl.selftest import SelfTest, Subject
from gpuacc.backends.opencl.selftest.cases import Case, path_cases, plain_case
from gpuacc.devices.verdicts import PLAIN, is_trusted


@dataclass(frozen=True)
class Offer:
    """A schedule that the planner proposes for a case."""

    test: Subject
    case: Case
    schedule: Schedule


def run(test: SelfTest, check: str) -> str | None:
    """Why the check fails, or `None`. A trusted device need only build and launch the kernels."""
    may_chain = chains.are_offered(test.backend, test.device.profile)
    if check == PLAIN and may_chain and not test.run(chains.PATH):
        return None  # That ran the same kernels.
    if check in (PLAIN, chains.PATH):
        case = plain_case(test.profile.int64)
        return _fault(case, _backend(test, case, _plain), is_chained=check == chains.PATH)
    has_run = False
    for offer in offered(test).get(check, {}).values():
        backend = _backend(offer.test, offer.case, chooser := _Like(offer.schedule))
        backend.fallbacks.enabled = False
        try:
            if fault := _fault(offer.case, backend):
                return fault
        except KernelRefused as error:
            return error.cause
        has_run |= any(chooser.found.values())
    return None if has_run else "no case of the self-test can use it on this device"


def planned(test: Subject, paths: Iterable[str]) -> Iterator[tuple[str, Case, OpenClBackend]]:
    """The plain check and those of these fast paths, for whoever runs them elsewhere."""
    case, offers = plain_case(test.profile.int64), offered(test)
    yield PLAIN, case, _backend(test, case, _plain)
    for path in paths:
        for offer in offers.get(path, {}).values():
            yield path, offer.case, _backend(offer.test, offer.case, _Like(offer.schedule))


def offered(test: Subject) -> dict[str, dict[str, Offer]]:
    """For each fast path, an offer of each kind of schedule that takes it.

    A schedule that takes more paths than it must is left out, since the others may be to blame.
    """
    # Small cases split their sums wherever they may, so they are also planned where they may not.
    unshared = replace(test, profile=replace(test.profile, local_memory=0))
    offers = [*_offers(test), *_offers(unshared)]
    found: dict[str, dict[str, Offer]] = {}
    fewest: dict[str, int] = {}
    for offer in sorted(offers, key=lambda offer: len(offer.schedule.fast_paths)):
        for path in (paths := offer.schedule.fast_paths):
            if fewest.setdefault(path, len(paths)) == len(paths):
                found.setdefault(path, {}).setdefault(offer.schedule.kind, offer)
    return found


def _offers(test: Subject) -> Iterator[Offer]:
    proposed: list[Schedule] = []

    def chooser(problem: Problem, candidates: Sequence[Schedule]) -> Schedule:
        proposed.extend(candidates)
        return candidates[0]

    for case in path_cases(test.profile.int64):
        Plan.of(case.network, _backend(test, case, chooser).target)
        yield from (Offer(test, case, schedule) for schedule in proposed)
        proposed.clear()


def _backend(test: Subject, case: Case, chooser: Chooser) -> OpenClBackend:
    backend = OpenClBackend(test.backend, test.profile, test.device, case.precision)
    backend.target = replace(backend.target, chooser=chooser, allows=any_path)
    return backend


def _fault(case: Case, backend: OpenClBackend, is_chained: bool = False) -> str | None:
    _, executor = backend.bind(case.network, may_chain=is_chained)
    if executor.is_chained != is_chained:
        return "the driver would not build a chain of kernels"
    executable: Executable = executor
    faults = [case.fault(executable.run(each.inputs), each.answers) for each in case.examples]
    return None if is_trusted() else next(filter(None, faults), None)


def _plain(problem: Problem, candidates: Sequence[Schedule]) -> Schedule:
    return next((s for s in candidates if not s.fast_paths), simplest(problem, candidates))


@dataclass(eq=False)
class _Like:
    """A `Chooser` of schedules of the same kind and paths as `model`, and otherwise plain ones."""

    model: Schedule
    found: dict[str, bool] = field(default_factory=dict)
    """For each problem, whether the last choice was one. A built kernel's limits may forbid it."""

    def __call__(self, problem: Problem, candidates: Sequence[Schedule]) -> Schedule:
        wanted = self.model.kind, self.model.fast_paths
        alike = [s for s in candidates if (s.kind, s.fast_paths) == wanted]
        self.found[repr(problem)] = bool(alike)
        return alike[0] if alike else _plain(problem, candidates)
