"""What all commands promise: help with an example, valid JSON, and plain text when piped."""

import json
import shlex

import pytest
import typer

from gpuacc.cli import application
from tests.support.commands import command
from tests.support.machine import device_for, python

COMMANDS = typer.main.get_command(application()).commands


@pytest.mark.parametrize("name", COMMANDS)
def test_help_has_an_example_whose_options_exist(name, monkeypatch, capsys):
    text = command(monkeypatch, capsys, name, "--help").out
    example = shlex.split(text.split("Example: ")[1].splitlines()[0])
    assert example[:2] == ["gpuacc", name]
    known = {option for parameter in COMMANDS[name].params for option in parameter.opts}
    assert {word for word in example if word.startswith("--")} <= known


@pytest.mark.parametrize("name", ["devices", "support", "run", "compare", "bench"])
def test_json_and_plain_output(name, models, monkeypatch, capsys):
    model = [] if name == "devices" else [models / "mnist.onnx", "--backends", "GpuAcc,CpuRef"]
    arguments = [name, *model, "--device", device_for("GpuAcc").index]
    monkeypatch.setenv("FORCE_COLOR", "1")
    done = command(monkeypatch, capsys, *arguments, "--json")
    assert done.status == 0
    assert json.loads(done.out, parse_constant=pytest.fail)
    done = command(monkeypatch, capsys, *arguments, *["--layers"] * (name == "bench"))
    assert done.status == 0
    assert done.out.replace("\n", "").isprintable()
    assert "\x1b" not in done.err


def test_help_lists_every_command(monkeypatch, capsys):
    lines = command(monkeypatch, capsys, "--help").out.split("Commands:\n")[1].splitlines()
    assert [line.split()[0] for line in lines] == list(COMMANDS)


def test_running_a_model_imports_only_what_it_needs(models):
    script = "import atexit, sys; atexit.register(lambda: print(*sys.modules))\n"
    script += "import gpuacc.__main__"
    done = python("-c", script, "run", models / "kws_int8.tflite", "--backends", "CpuRef")
    modules = set(done.stdout.splitlines()[-1].split())
    assert "gpuacc.cli.run" in modules
    assert not modules & {"gpuacc.diagnose", "gpuacc.cli.check", "PIL", "rich", "onnx"}
