"""Keeps the results of a long run in a file, so that the run can go on after it stops."""

from __future__ import annotations

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

T = TypeVar("T")


class Journal:
    """Each line of the file is a name and a result, in JSON. The last line of a name counts."""

    def __init__(self, path: Path | None) -> None:
        self._path = path
        lines = path.read_text().splitlines() if path and path.exists() else []
        self._results: dict[str, Any] = dict(map(json.loads, lines))

    def result(self, name: str, compute: Callable[[], T], if_killed: T) -> T:
        """Returns the kept result, or else computes it. A driver's crash leaves `if_killed`."""
        if self._results.get(name) is None:
            self._keep(name, if_killed)
            try:
                self._keep(name, compute())
            except KeyboardInterrupt:
                self._keep(name, None)
                raise
        result: T = self._results[name]
        return result

    def _keep(self, name: str, result: object) -> None:
        self._results[name] = result
        if self._path:
            with self._path.open("a") as file:
                print(json.dumps([name, result]), file=file)
