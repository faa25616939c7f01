"""Tuning results and profiles that a release stored still open whole."""

import json
import shutil

import pytest

import gpuacc
from gpuacc.backends.opencl.compiler.plan import Plan
from gpuacc.backends.opencl.compiler.target import Target
from gpuacc.backends.opencl.tuning.results import TunedSchedules, name_of
from gpuacc.backends.opencl.tuning.results_v1 import migrate
from gpuacc.frontends import open_model
from tests.support.machine import samples


@pytest.mark.parametrize("version", [1, 2])
def test_every_released_result_is_used_before_and_after_saving(
    models, tmp_path, monkeypatch, version
):
    monkeypatch.setenv("GPUACC_CACHE_DIR", str(tmp_path))
    released = samples("released")
    profile = gpuacc.device_profile(released / "profile-v1.json")
    path = TunedSchedules(profile, "GpuAcc", "fp32").path
    path.parent.mkdir()
    shutil.copyfile(released / f"tuning-v{version}.json", path)
    document = json.loads(path.read_text())
    stored = migrate(document) if version == 1 else document["results"]
    assert len(stored) == len(document["schedules" if version == 1 else "results"]) == 11
    source = open_model(models / "resnet8_float.tflite")

    for _ in ("as released", "as saved again"):
        store, chosen = TunedSchedules(profile, "GpuAcc", "fp32"), {}

        def chooser(problem, candidates, store=store, chosen=chosen):
            schedule = store(problem, candidates)
            chosen[store.key(problem)] = json.loads(name_of(schedule))
            return schedule

        Plan.of(source.build(source.usual_shapes), Target(profile, False, chooser=chooser))
        for row in json.loads(json.dumps(stored)):
            assert row["schedule"].items() <= chosen[store.key(row["problem"])].items()
        store.save({})
        assert json.loads(path.read_text())["format_version"] == 2


def test_every_field_of_the_released_profile_is_read():
    path = samples("released") / "profile-v1.json"
    stored, profile = json.loads(path.read_text()), gpuacc.device_profile(path)
    assert stored.pop("format_version") == 1
    assert json.loads(profile.to_json()).items() >= stored.items()
    assert profile.calibration is None


def test_the_problems_of_a_cpu_migrate():
    gemm = "Product(rows=9, columns=8, depth=7, taps=1, groups=1, sum_bytes=4, operands='floats')"
    schedules = {
        f"CpuAcc fp16 ('bands', {gemm}, (1, 3, 3, 8), (3, 3), (1, 1))": "Bands(rows=3, band=2)",
        f"CpuAcc fp32 ('winograd', {gemm})": "Chunks(rows=4, chunk=16)",
        "CpuAcc fp32 ('sweep', 5, 6, 1, 4)": "Sweep(width=4, group=0, block=(512, 1024))",
        "CpuAcc fp32 ('cut short": "Sweep(",
    }
    bands, winograd, grid = migrate({"schedules": schedules})
    sizes = {"m": 9, "n": 8, "k_per_tap": 7, "taps": 1, "groups": 1}
    assert bands["problem"].items() >= {**sizes, "kind": "gemm_depthwise", "window": (3, 3)}.items()
    assert winograd["problem"].items() >= {**sizes, "kind": "winograd"}.items()
    assert grid["schedule"] == {"kind": "grid", "width": 4, "group": 0, "block": (512, 1024)}
