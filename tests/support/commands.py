"""Runs the command in this process, where a test can plant faults and start-up is paid once."""

import sys
import warnings
from types import SimpleNamespace

import pytest

from gpuacc.cli import main


def command(monkeypatch, capsys, *arguments):
    monkeypatch.setattr(sys, "argv", ["gpuacc", *map(str, arguments)])
    with warnings.catch_warnings(), pytest.raises(SystemExit) as exited:
        main()
    out, err = capsys.readouterr()
    return SimpleNamespace(status=exited.value.code, out=out, err=err)
