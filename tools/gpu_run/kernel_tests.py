"""Runs the GPU's tests in the given files, and prints each outcome as JSON once it is known."""

from __future__ import annotations

import argparse
import json
import os
import sys
from typing import TextIO

import pytest

_DETAIL_CHARACTERS = 3000


class Outcomes:
    """A pytest plugin that prints each outcome at once, so that a crash does not lose it."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.when == "call" or not report.passed:
            detail = report.longreprtext[-_DETAIL_CHARACTERS:]
            row = {"test": report.nodeid, "outcome": report.outcome, "detail": detail}
            print(json.dumps(row), file=self._stream, flush=True)


class FirstOnly:
    """A pytest plugin for rehearsals. It imports every test, and runs only the first."""

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        del session.items[1:]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+")
    parser.add_argument("--small", action="store_true", help="run only the first test")
    given = parser.parse_args()
    with os.fdopen(os.dup(1), "w") as results:
        os.dup2(2, 1)  # pytest's own text belongs in the log.
        # "cpu" leaves out the cases for CpuAcc and CpuRef.
        options = ["-q", "--tb=short", "-p", "no:cacheprovider", "-k", "not cpu"]
        plugins = [Outcomes(results), *[FirstOnly()] * given.small]
        sys.exit(pytest.main([*options, *given.files], plugins=plugins))


if __name__ == "__main__":
    main()
