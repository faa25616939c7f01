"""The README's commands work as they are written."""

import re
import shlex
import shutil

import pytest

from tests.support.machine import ROOT, device_for, python

README = (ROOT / "README.md").read_text("utf-8")


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", ["mobilenet_v1_0.25_224_float", "mobilenet_v2_224_uint8"])
def test_commands_and_code(models, tmp_path, monkeypatch, name):
    monkeypatch.setenv("GPUACC_DEVICE", str(device_for("GpuAcc").index))
    shutil.copy(models / f"{name}.tflite", tmp_path / "mobilenet.tflite")
    shutil.copy(models / "chelsea_cat.png", tmp_path / "cat.jpg")
    shutil.copy(models / "imagenet_labels.txt", tmp_path / "labels.txt")
    commands = re.findall("(?m)^gpuacc (?!chat).*", README)  # Chat has tests of its own.
    lines = [["-m", *shlex.split(command, comments=True)] for command in commands]
    scripts = [["-c", code] for code in re.findall("(?s)```python\n(.*?)```", README)]
    printed = ""
    for arguments in (*lines, *scripts):
        done = python(*arguments, cwd=tmp_path)
        assert done.returncode == 0, (arguments, done.stderr)
        printed += done.stdout
    assert re.search(r"\n\n +[\d.]+ +Egyptian cat", printed)
