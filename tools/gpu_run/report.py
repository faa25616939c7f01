"""The JSON file of a run. It is replaced whole at each change, so it is valid at any moment."""

from __future__ import annotations

import json
from collections import Counter
from pathlib import Path
from typing import Any

from tools.gpu_run.bars import bars


class Report:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._facts: dict[str, Any] = {"format_version": 1}
        self.steps: dict[str, dict[str, Any]] = {}

    @property
    def counts(self) -> Counter[str]:
        return Counter(step["status"] for step in self.steps.values())

    @property
    def bars(self) -> list[dict[str, Any]]:
        is_real = self._facts.get("is_gpu", False) and not self._facts.get("is_small")
        return bars(self.steps, is_real)

    def note(self, **facts: Any) -> None:
        self._facts |= facts
        self._write()

    def record(self, name: str, status: str, **details: Any) -> None:
        self.steps[name] = {"status": status, **details}
        self._write()

    def _write(self) -> None:
        # Not `gpuacc.files`: this must work where gpuacc cannot be imported.
        partial = self._path.with_name(f"{self._path.name}.partial")
        document = self._facts | {"bars": self.bars, "counts": self.counts, "steps": self.steps}
        partial.write_text(json.dumps(document, indent=1))
        partial.replace(self._path)
