"""Runs each step in a process of its own, so that a driver's crash or hang loses only that step."""

from __future__ import annotations

import json
import os
import re
import signal
import subprocess
import tempfile
import time
from collections import deque
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from tools.gpu_run.report import Report
from tools.gpu_run.steps import Step

_POLL_SECONDS = 0.05
_LOG_CHARACTERS = 6000


def documents(text: str) -> list[Any]:
    """Returns the JSON objects and arrays that start a line, skipping what drivers print."""
    found, end, decoder = [], 0, json.JSONDecoder()
    for start in re.finditer(r"(?m)^[{\[]", text):
        if start.start() >= end:
            with suppress(ValueError):
                document, end = decoder.raw_decode(text, start.start())
                found.append(document)
    return found


class _Process:
    def __init__(self, step: Step, folder: Path, environment: Mapping[str, str]) -> None:
        self.step, self.started = step, time.monotonic()
        # Files, since a full pipe would block the step. `finish` closes them.
        self._output, self._log = (tempfile.TemporaryFile() for _ in range(2))  # noqa: SIM115
        self._process = subprocess.Popen(
            step.command,
            cwd=folder,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=self._output,
            stderr=self._log,
            process_group=0,
        )

    def status(self, deadline: float) -> str | None:
        """Returns how the step ended, or `None` if it may go on."""
        if (code := self._process.poll()) is not None:
            return "passed" if code == 0 else "crashed" if code < 0 else "failed"
        if time.monotonic() >= deadline:
            return "cut short"
        return "timed out" if time.monotonic() >= self.started + self.step.seconds else None

    def finish(self) -> dict[str, Any]:
        """Kills what is left of the step, and returns what it had printed."""
        code = self._process.poll()
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        with suppress(subprocess.TimeoutExpired):  # A process stuck in a driver may not die.
            self._process.wait(1)
        output, log = _drain(self._output), _drain(self._log)
        return {
            "command": self.step.command,
            "exit_status": code,
            "seconds": round(time.monotonic() - self.started, 1),
            "results": documents(output) if self.step.keeps_results else [],
            "log": log[-_LOG_CHARACTERS:],
        }


def _drain(file: IO[bytes]) -> str:
    with file:
        file.seek(0)
        return file.read().decode(errors="replace")


@dataclass
class Runner:
    report: Report
    folder: Path
    environment: dict[str, str]

    def run(self, steps: Iterable[Step], deadline: float, jobs: int = 1) -> None:
        """Starts the steps in order, `jobs` at a time. `deadline` is by `time.monotonic`."""
        waiting = deque(steps)
        running: list[_Process] = []
        try:
            while running or (waiting and time.monotonic() < deadline):
                while waiting and len(running) < jobs and time.monotonic() < deadline:
                    running.append(_Process(waiting.popleft(), self.folder, self.environment))
                    self.report.record(running[-1].step.name, "running")
                time.sleep(_POLL_SECONDS)
                for process in list(running):
                    if status := process.status(deadline):
                        running.remove(process)
                        self._record(process, status)
        finally:
            for process in running:
                self._record(process, "cut short")
            for step in waiting:
                self.report.record(step.name, "not run")

    def _record(self, process: _Process, status: str) -> None:
        details = process.finish()
        if status == "passed" and process.step.must_mention not in str(details["results"]).lower():
            status = "incomplete"
        self.report.record(process.step.name, status, **details)
        print(f"{details['seconds']:6.1f} s  {status:10}  {process.step.name}", flush=True)
