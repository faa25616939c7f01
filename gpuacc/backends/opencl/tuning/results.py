"""The schedules that the tuner found, stored for each device and driver."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any

from gpuacc.backends.opencl.compiler.target import Candidates, Problem, Schedule
from gpuacc.backends.opencl.tuning.results_v1 import migrate
from gpuacc.devices import DeviceProfile
from gpuacc.devices.cache import cache_folder
from gpuacc.errors import InputError
from gpuacc.files import write_whole
from gpuacc.graph.sizes import map_sizes, typical

FORMAT_VERSION = 2


class TunedSchedules:
    """A `Chooser`. The file only names a valid schedule, so it cannot cause a wrong result.

    In memory, problems and schedules are known by their JSON text.
    """

    def __init__(self, profile: DeviceProfile, backend: str, precision: str) -> None:
        self._device = {
            "device": profile.name,
            "platform": profile.platform,
            "driver": profile.driver_version,
        }
        digest = hashlib.sha256(json.dumps(self._device).encode()).hexdigest()
        self.path = cache_folder() / "tuning" / f"{digest[:16]}.json"
        self._variant = {"backend": backend, "precision": precision}
        self._schedules = self._read() or {}

    @property
    def results(self) -> list[tuple[str, str]]:
        """The stored problems and schedules for this backend and precision."""
        own = self._variant.items()
        return sorted(row for row in self._schedules.items() if own <= json.loads(row[0]).items())

    def key(self, problem: Problem) -> str:
        return _text({**self._variant, **problem})

    def __call__(self, problem: Problem, candidates: Sequence[Schedule]) -> Schedule:
        name = self._schedules.get(self.key(problem)) if self._schedules else None
        return named(name, candidates)

    def save(self, found: Mapping[str, str]) -> None:
        """Adds to the file as it is now, since another process may have tuned meanwhile."""
        if (stored := self._read()) is None:
            raise InputError(f"{self.path} was written by a newer gpuacc, and is left as it is")
        self._schedules = stored | dict(found)
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"cannot write {self.path}: {error.strerror}") from None
        results = [
            {"problem": json.loads(problem), "schedule": json.loads(schedule)}
            for problem, schedule in self._schedules.items()
        ]
        document = {"format_version": FORMAT_VERSION, **self._device, "results": results}
        write_whole(self.path, json.dumps(document, indent=1).encode())

    def _read(self) -> dict[str, str] | None:
        """Returns no results for a missing or damaged file, and `None` for a newer gpuacc's."""
        try:
            stored = json.loads(self.path.read_bytes())
            if stored["format_version"] > FORMAT_VERSION:
                return None
            results = migrate(stored) if stored["format_version"] == 1 else stored["results"]
            return {_text(row["problem"]): _text(row["schedule"]) for row in results}
        except (OSError, ValueError, TypeError, KeyError):
            return {}


def name_of(schedule: Schedule) -> str:
    return _text({"kind": schedule.kind, **vars(map_sizes(schedule, typical))})


def named(name: str | None, candidates: Sequence[Schedule]) -> Schedule:
    """Returns the first schedule that has all the fields in `name`, or else the best guess.

    An earlier gpuacc ranked them otherwise, so its choice may no longer be among the candidates.
    """
    if not name or not (stored := json.loads(name)):
        return candidates[0]
    wanted = {key: tuple(v) if isinstance(v, list) else v for key, v in stored.items()}.items()
    others = candidates.others() if isinstance(candidates, Candidates) else ()
    valid = chain(candidates, others)
    fields = ((s, {"kind": s.kind, **vars(map_sizes(s, typical))}) for s in valid)
    return next((s for s, own in fields if wanted <= own.items()), candidates[0])


def _text(fields: Mapping[str, Any]) -> str:
    return json.dumps({**fields}, sort_keys=True)
