"""`gpuacc check`."""

import getpass
import json
import platform

import pytest

from gpuacc import DeviceProfile
from gpuacc.backends.opencl.calibration import ceilings
from gpuacc.backends.opencl.selftest import checks
from gpuacc.devices.verdicts import PLAIN, failed_paths, verdicts_of
from gpuacc.diagnose import device_report
from tests.support.commands import command
from tests.support.faults import idle, plant_where
from tests.support.machine import exhaustive
from tests.support.untried import untried_device


@pytest.fixture
def device(monkeypatch, tmp_path):
    return untried_device(monkeypatch, tmp_path / "cache")


@pytest.fixture
def check(monkeypatch, capsys, device):
    return lambda *options: command(
        monkeypatch, capsys, "check", "--device", device.index, *options
    )


def test_it_says_which_paths_passed_and_tests_them_anew(monkeypatch, check, device):
    with monkeypatch.context() as patch:
        plant_where(patch, lambda kernel: "local_memory" in kernel.schedule.fast_paths, idle)
        done = check()
    rows = [" ".join(line.split()) for line in done.out.splitlines()]
    assert done.status == 1
    assert "plain kernels passed" in rows
    assert any(row.startswith("local_memory FAILED: a") for row in rows)
    assert "local_memory" in failed_paths(device.profile)
    done = check("--json")
    assert done.status == 0
    assert all(row["passed"] for row in json.loads(done.out)["self_test"])
    assert not failed_paths(device.profile)


def test_a_kernel_that_crashed_is_tried_again_only_when_asked(monkeypatch, check, device):
    monkeypatch.setattr(checks, "run", lambda *_: None)
    verdicts = verdicts_of(device.profile)
    monkeypatch.setitem(verdicts._record.crashes, "gemm_0123", 2)
    assert check().status == 0
    assert verdicts.crashes("gemm_0123") == 2
    assert check("--retry-crashed").status == 0
    assert verdicts.crashes("gemm_0123") == 0


def test_the_report_of_a_broken_device_names_no_file(monkeypatch, check, tmp_path):
    log = r"error: /home/Ada L/.cache/k.cl:3:1: x / y; see C:\Users\Ada L\k.cl:2"
    monkeypatch.setattr(checks, "run", lambda *_: log)
    assert check("--report", tmp_path / "report.json").status == 1
    report = json.loads((tmp_path / "report.json").read_text())
    reason = "error: FILE:3:1: x / y; see FILE:2"
    assert report["self_test"] == [{"check": PLAIN, "passed": False, "reason": reason}]
    assert (report["ceilings"], report["schedules"]) == (None, [])


@pytest.mark.parametrize("ranks", [1, exhaustive(6)])
def test_the_report(monkeypatch, check, device, tmp_path, ranks):
    monkeypatch.setattr(device_report, "_RANKS", range(ranks))
    monkeypatch.setattr(ceilings, "_REPEATS", 1)
    assert check("--report", tmp_path / "report.json").status == 0
    text = (tmp_path / "report.json").read_text()
    report = json.loads(text, parse_constant=pytest.fail)
    assert DeviceProfile.from_json(json.dumps(report["profile"])) == device.profile
    assert report["ceilings"]["gflops"] > 0
    assert len(report["schedules"]) == 2 * ranks
    for timed in report["schedules"]:
        times = {kernel["name"]: kernel["milliseconds"]["min"] for kernel in timed["kernels"]}
        assert min(times["GEMM"], times["1x1 convolution"]) > 0
    assert not any(word in text for word in (str(tmp_path), f'"{getpass.getuser()}"'))
    assert f'"{platform.node()}"' not in text
