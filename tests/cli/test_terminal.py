"""Advice can be pasted into the user's own shell."""

from types import SimpleNamespace

import pytest

from gpuacc.cli import terminal


@pytest.mark.parametrize(
    ("system", "argument", "typed"),
    [
        ("linux", "my app", "'my app'"),
        ("win32", r"C:\apps\net", r"C:\apps\net"),
        ("win32", "C:\\my app\\", r'"C:\my app\\"'),
        ("win32", "ids=1,128", '"ids=1,128"'),
        ("win32", 'conv;add&"relu"', r'"conv;add&\"relu\""'),
    ],
)
def test_quoting(monkeypatch, system, argument, typed):
    monkeypatch.setattr(terminal, "sys", SimpleNamespace(platform=system))
    assert terminal.quoted(argument) == typed
