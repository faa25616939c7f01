"""`gpuacc support`, and profiles of devices that are not there."""

import json

import numpy as np
import pytest

import gpuacc
from gpuacc import DeviceProfile, InputError
from gpuacc.backends.opencl.calibration import ceilings
from gpuacc.devices.builtin import BUILT_IN
from gpuacc.devices.ceilings import Ceilings
from tests.support.cases import assert_close
from tests.support.commands import command
from tests.support.machine import device_for, gpu_profile, load, python, without_drivers
from tests.support.onnx_models import OnnxModel

REASON = "takes 480,000 bytes, over the device's largest allocation of 100,000"


@pytest.fixture
def wide(tmp_path, monkeypatch):
    """A model whose middle layer is too large for the device of small.json."""
    m = OnnxModel()
    m.case("Tanh", m.node("Conv", m.node("Relu", m.input(1, 400, 1, 1)), m.weights(300, 400, 1, 1)))
    (tmp_path / "m.onnx").write_bytes(m.content())
    (tmp_path / "small.json").write_text(gpu_profile(max_allocation=100_000).to_json())
    monkeypatch.chdir(tmp_path)
    return m


def test_a_small_allocation_is_refused_with_no_driver_installed(wide, tmp_path):
    arguments = ("-m", "gpuacc", "support", "m.onnx", "--profile", "small.json", "--json")
    done = python(*arguments, cwd=tmp_path, **without_drivers(tmp_path / "none"))
    report = json.loads(done.stdout)
    assert (done.returncode, done.stderr) == (0, "")
    (refused,) = (row for row in report["layers"] if row["refusals"])
    assert (refused["kind"], refused["backend"]) == ("Convolution2d", "CpuRef")
    assert REASON in refused["refusals"]["GpuAcc"][0]
    assert [(c["source"], c["bytes"]) for c in report["copies"]] == [
        ("GpuAcc", 1600),
        ("CpuRef", 1200),
    ]
    assert [b["work"] for b in report["backends"]] == pytest.approx(
        [700 / 120_700, 120_000 / 120_700]
    )


def test_bytes_and_the_estimate_follow_from_the_kernels(wide, monkeypatch, capsys):
    options = ("support", "m.onnx", "--profile", "mali-g610")
    share, host = json.loads(command(monkeypatch, capsys, *options, "--json").out)["backends"]
    # The GEMM computes the ReLU of 400 floats itself, and writes 300.
    assert (share["launches"], share["activation_bytes"]) == (1, 4 * (400 + 300))
    assert (host["activation_bytes"], host["estimate"]) == (0, None)
    estimate = share["estimate"]
    assumed = {"gflops": 2 * 4 * 64 * 0.8, "gigabytes_per_second": 27, "launch_microseconds": 20}
    assert (estimate["ceilings"], estimate["is_measured"]) == (pytest.approx(assumed), False)
    # It is bound by memory, and the weights are padded to 320 columns.
    assert estimate["milliseconds"] == pytest.approx(0.02 + 4 * (400 * 320 + 700) / 27e6)
    assert "Estimate, not a measurement" in command(monkeypatch, capsys, *options).out


def test_a_gather_reads_only_the_rows_that_it_picks(tmp_path, monkeypatch, capsys):
    m = OnnxModel()
    m.case("Gather", m.input(1000, 8), m.constant(np.int32([5, 700, 2])))
    (path := tmp_path / "m.onnx").write_bytes(m.content())
    options = ("support", str(path), "--profile", "mali-g610", "--json")
    share = json.loads(command(monkeypatch, capsys, *options).out)["backends"][0]
    assert share["activation_bytes"] == 2 * 3 * 8 * 4


def test_the_estimate_may_use_measured_ceilings(wide, monkeypatch, capsys):
    monkeypatch.setattr(ceilings, "measure", lambda device: Ceilings(0.24, 1e9, 0))
    options = ("support", "m.onnx", "--measure", "--json")
    report = json.loads(command(monkeypatch, capsys, *options, "--backends", "CpuAcc").out)
    estimate = report["backends"][0]["estimate"]
    assert (estimate["arithmetic_milliseconds"], estimate["is_measured"]) == (
        pytest.approx(1),
        True,
    )
    assert command(monkeypatch, capsys, *options, "--profile", "mali-g610").status == 2


def test_a_layer_that_fits_nowhere_is_a_no(wide, monkeypatch, capsys):
    options = ("--profile", "small.json", "--backends", "GpuAcc")
    done = command(monkeypatch, capsys, "support", "m.onnx", *options)
    assert done.status == 1
    assert REASON in done.out


def test_an_unknown_operator_is_a_no_in_json_too(wide, tmp_path, monkeypatch, capsys):
    wide.graph.node[0].op_type = "Unheard"
    (tmp_path / "m.onnx").write_bytes(wide.content())
    done = command(monkeypatch, capsys, "support", "m.onnx", "--json")
    assert (done.status, json.loads(done.out)["supported"]) == (1, False)
    assert "Unheard" in done.err


def test_load_under_a_profile_moves_that_layer_to_the_next_backend(wide):
    backends, device = ["GpuAcc", "CpuRef"], device_for("GpuAcc")
    model = gpuacc.load("m.onnx", backends=backends, device=device, profile="small.json")
    refused = [(row.kind, row.backend) for row in model.placement if row.refusals]
    assert refused == [("Convolution2d", "CpuRef")]
    expected = load("m.onnx", "CpuRef").run(wide.feeds)
    assert_close(*model.run(wide.feeds).values(), *expected.values())


def test_a_profile_cannot_promise_what_its_stand_in_lacks():
    held = BUILT_IN["mali-g610"].within(gpu_profile())
    assert (held.name, held.max_work_group_size, held.max_work_item_sizes[2]) == (
        "Mali-G610",
        256,
        64,
    )
    assert not (held.float16 or held.integer_dot_product)


def test_the_forecast_is_what_a_load_takes(models, monkeypatch, capsys):
    path, device = models / "kws_int8.tflite", device_for("GpuAcc").index
    done = command(
        monkeypatch, capsys, "support", path, "--backends", "GpuAcc", "--device", device, "--json"
    )
    (share,), model = json.loads(done.out)["backends"], load(path, "GpuAcc")
    assert share["launches"] == model.launches
    assert model.device_bytes <= share["device_bytes"] <= 1.05 * model.device_bytes


@pytest.mark.parametrize("name", BUILT_IN)
def test_built_in_profiles_say_where_they_are_from(wide, name, monkeypatch, capsys):
    done = command(monkeypatch, capsys, "support", "m.onnx", "--profile", name)
    assert done.status == 0
    assert "from public listings" in done.out
    assert "also assumed:" in done.out
    assert ("compute_units" in done.out) == ("compute_units" in BUILT_IN[name].assumed)
    assert DeviceProfile.from_json(BUILT_IN[name].to_json()) == BUILT_IN[name]


def test_finding_a_profile_by_name():
    assert gpuacc.device_profile("Adreno 650").max_allocation == 952 * 2**20
    assert "max_allocation" in gpuacc.device_profile("iris xe").assumed
    with pytest.raises(InputError, match="built-in profiles are mali-g52, mali-g610"):
        gpuacc.device_profile("mali")


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"int64": true', '"int64": "false"', 'int64 is "false", not true or false'),
        ('"local_memory": 32768', '"local_memory": -1', "local_memory is -1, not a whole number"),
        ('"clock_mhz": 800', '"clock_mhz": true', "clock_mhz is true"),
        ('"compute_units": 8', '"compute_units": 0', "compute_units is 0"),
        ('"GPU"', '["GPU"]', "not CPU or GPU or ACCELERATOR"),
        ('"images"', '"pictures"', "'pictures' is not a field; images is missing"),
        ('"images"', '"int64"', "'int64' is given twice"),
        ("{", "<", "it is not JSON"),
    ],
)
def test_a_damaged_profile_is_named(old, new, cause):
    with pytest.raises(InputError, match=cause):
        DeviceProfile.from_json(gpu_profile().to_json().replace(old, new))
