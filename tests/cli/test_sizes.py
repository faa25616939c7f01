"""Commands say which sizes they covered, and ask for those that decide their answer."""

import json
import time

import numpy as np
import pytest

from gpuacc import Model
from tests.support.commands import command
from tests.support.machine import device_for
from tests.support.onnx_models import parsed


@pytest.fixture
def call(tmp_path, monkeypatch, capsys):
    """Runs a command on a model that adds two inputs of the given dimensions."""

    def call(name, dimensions, *options, backends="CpuRef"):
        kind = f"float[{dimensions}]"
        text = f"({kind} a, {kind} b) => ({kind} y) {{ y = Add(a, b) }}"
        (tmp_path / "m.onnx").write_bytes(parsed(text))
        return command(monkeypatch, capsys, name, "m.onnx", "--backends", backends, *options)

    monkeypatch.chdir(tmp_path)
    return call


@pytest.mark.parametrize("name", ["bench", "support", "tune"])
@pytest.mark.parametrize(
    ("dimensions", "advice"),
    [
        ("batch, tokens", ": --shape tokens=SIZE\n"),
        ("seq_len, 1, 8", ": --shape seq_len=SIZE\n"),
        ("samples", ": --shape samples=SIZE\n"),
        ("1, 3, ?, ?", ": --shape a=1,3,SIZE,SIZE --shape b=1,3,SIZE,SIZE\n"),
    ],
)
def test_sizes_that_decide_the_answer_are_asked_for(call, name, dimensions, advice):
    done = call(name, dimensions)
    assert (done.status, done.out) == (2, "")
    assert done.err.replace('"', "").endswith(advice)  # Windows' shells need quotes.


@pytest.mark.parametrize("given", ["--shape tokens=7", "--shape b=1,7", "x.npy x.npy"])
def test_one_size_serves_every_dimension_of_its_name(call, given):
    np.save("x.npy", np.ones((1, 7), np.float32))
    fed = json.loads(call("bench", "batch, tokens", "--json", *given.split()).out)["inputs"]
    assert [each["type"] for each in fed.values()] == ["float32[1, 7]"] * 2


@pytest.mark.parametrize("name", ["bench", "support", "run"])
def test_a_batch_is_one_and_that_is_said(call, name):
    line = (
        "a float32[1, 4] (the model says float32[?, 4]): seeded random values, at an assumed size"
    )
    assert line in call(name, "n, 4").out
    assert "assumed" not in call(name, "n, 4", "--shape", "n=2").out


def test_compare_says_that_it_checked_one_size(call):
    options = ("--device", device_for("CpuAcc").index, "--shape", "a=1,3")
    caveat = "Only one size of its dynamic inputs was checked: a [1, 3], b [1, 3]."
    assert caveat in call("compare", "n, m", *options, backends="CpuAcc").out
    assert "Only one size" not in call("compare", "1, 3", *options, backends="CpuAcc").out


def test_run_prints_the_size_that_an_output_has(call):
    assert "Output y float32[2, 5]:" in call("run", "n, m", "--shape", "a=2,5").out


def test_run_counts_a_slow_first_run_as_compiling(call, monkeypatch):
    clock, costs, run = [0.0], iter([9.0, 0.25]), Model.run

    def costly(model, inputs):
        clock[0] += next(costs)
        return run(model, inputs)

    monkeypatch.setattr(Model, "run", costly)
    monkeypatch.setattr(time, "perf_counter", lambda: clock[0])
    options = ("--device", device_for("CpuAcc").index, "--json")
    report = json.loads(call("run", "1, 3", *options, backends="CpuAcc").out)
    assert (report["load_seconds"], report["milliseconds"]) == (9, 250)
