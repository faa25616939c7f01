"""`gpuacc bench --layers`, `--trace` and `--dump-kernels`, and `gpuacc devices --measure`."""

import json
from itertools import pairwise

import pytest

from gpuacc.backends.policy import open_backends
from gpuacc.diagnose.dissection import Traced
from gpuacc.diagnose.timing import Timeline
from gpuacc.frontends import open_model
from gpuacc.layers import Activation, Convolution2d
from tests.support.cases import Cases
from tests.support.commands import command
from tests.support.machine import device_for, limited_device
from tests.support.onnx_models import parsed


def test_each_kernel_is_timed_traced_and_dumped(models, tmp_path, monkeypatch, capsys):
    device = device_for("GpuAcc")
    bench = ("bench", models / "mnist.onnx", "--backends", "GpuAcc", "--device", device.index)
    files = ("--trace", tmp_path / "trace.json", "--dump-kernels", tmp_path / "kernels")
    report = json.loads(command(monkeypatch, capsys, *bench, "--layers", *files, "--json").out)
    rows = report["layers"]
    assert len(rows) == report["launches"]
    first = rows[0]
    assert first["layers"] == ["Convolution28", "Plus30", "ReLU32"]
    assert first["flops"] == 2 * 28 * 28 * 8 * 25
    # The input, the output, the weights, the bias, and the zeros that stand for padding.
    assert first["bytes"] == 4 * (28 * 28 + 28 * 28 * 8 + 8 * 25 + 8 + 2)
    assert first["gflops"] == pytest.approx(first["flops"] / first["milliseconds"] / 1e6)
    peak = report["ceilings"]["GpuAcc"]["gflops"]
    assert first["share_of_gflops"] == pytest.approx(first["gflops"] / peak)
    for row in rows:
        shares = {"arithmetic": row["share_of_gflops"], "memory": row["share_of_bandwidth"]}
        assert row["share_of_ceilings"] == shares[row["bound"]] == max(shares.values())

    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    slices = [event for event in events if event["ph"] == "X"]
    assert [event["name"] for event in slices] == [row["name"] for row in rows]
    assert all(a["ts"] + a["dur"] <= b["ts"] + 1e-3 for a, b in pairwise(slices))
    assert {path.stem for path in (tmp_path / "kernels").iterdir()} == {r["kernel"] for r in rows}
    program = device.build((tmp_path / "kernels" / f"{first['kernel']}.cl").read_text())
    assert program.kernel_names == first["kernel"]


def test_layers_in_numpy_are_on_the_timeline_too():
    t = Cases()
    x = t.add(Activation("relu"), t.input((1, 1, 1, 400)))
    t.case(Activation("tanh"), t.add(Convolution2d(), x, t.constant((300, 1, 1, 400))))
    backends = open_backends(["GpuAcc", "CpuRef"], limited_device(max_allocation=100_000))
    timeline = Timeline(Traced.of(open_model(t.net), t.feeds), backends)
    assert [step.backend for step in timeline.steps] == ["GpuAcc", "CpuRef", "GpuAcc"]
    moments = timeline.run().ravel().tolist()
    assert len(moments) == 6
    assert moments == sorted(moments)


def test_control_flow_is_counted_once(tmp_path, monkeypatch, capsys):
    content = parsed("""(float[2] x) => (float[2] y) {
        size = Abs(x)  total = ReduceSum<keepdims = 0>(size)
        limit = Constant<value_float = -1.0>()  is_over = Greater(total, limit)
        z = If(is_over) <then_branch = a () => (float[2] t) { t = Tanh(x) },
                         else_branch = b () => (float[2] e) { e = Exp(x) }>
        trips = Constant<value_int = 70>()
        y = Loop(trips, "", z) <body = step (int64 i, bool c, float[2] u) => (bool d, float[2] v) {
            d = Identity(c)  v = Softmax(u)
        }>
    }""")
    (tmp_path / "m.onnx").write_bytes(content)
    options = ("--backends", "CpuAcc", "--layers", "--runs", 1, "--json")
    rows = json.loads(command(monkeypatch, capsys, "bench", tmp_path / "m.onnx", *options).out)
    assert [(row["kind"], row["calls"]) for row in rows["layers"]] == [
        ("Reduce", 1),
        ("Activation", 1),
        ("Softmax", 70),
    ]


def test_devices_can_be_measured(monkeypatch, capsys):
    device = device_for("CpuAcc").index
    done = command(monkeypatch, capsys, "devices", "--device", device, "--measure", "--json")
    (entry,) = json.loads(done.out)
    assert entry["measured"].keys() == {"gflops", "gigabytes_per_second", "launch_microseconds"}
    assert all(value > 0 for value in entry["measured"].values())
