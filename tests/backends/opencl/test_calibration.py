"""Calibration: on simulated devices whose best schedules are known, and on the real one."""

import json
import math
import os
import random
import time
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

import gpuacc
from gpuacc import DeviceError, DeviceProfile, InputError
from gpuacc.backends.opencl import OpenClBackend, calibration
from gpuacc.backends.opencl.calibration import ceilings, probes, search, trials
from gpuacc.backends.opencl.calibration.fit import with_factors
from gpuacc.backends.opencl.compiler import costs
from gpuacc.backends.opencl.compiler.choices import Apart
from gpuacc.backends.opencl.compiler.families.gemm.gpu_ranking import (
    every_gpu_schedule,
    gemm_cycles,
    gpu_schedules,
)
from gpuacc.backends.opencl.compiler.families.gemm.problem import Gemm
from gpuacc.backends.opencl.compiler.families.reduction import choose_row_groups
from gpuacc.backends.opencl.compiler.plan import LoweredGraph
from gpuacc.backends.opencl.compiler.target import Target
from gpuacc.backends.opencl.runtime.launchers import default_launchers
from gpuacc.devices.builtin import BUILT_IN
from gpuacc.devices.calibration import Calibration
from gpuacc.devices.ceilings import assumed_ceilings, clock_mhz
from gpuacc.devices.clock import Stopwatch
from gpuacc.layers import Activation, Convolution2d
from tests.support.cases import Cases, assert_close
from tests.support.commands import command
from tests.support.machine import exhaustive, gpu_profile
from tests.support.untried import untried_device

FOUND = Calibration(123.0, 45.0, 6.0, (("choosing winograd", 0.5), ("load", 2.0)))
UNSEEN = [
    Gemm(3136, 64, 24, 1, 1, 4, "floats"),
    Gemm(196, 256, 256, 9, 1, 4, "floats"),
    Gemm(128, 384, 1536, 1, 1, 4, "floats"),
]


@pytest.fixture
def device(monkeypatch, tmp_path):
    monkeypatch.delenv("GPUACC_CALIBRATE")
    return untried_device(monkeypatch, tmp_path)


class Simulation:
    """Stands for a driver that takes `build_seconds` for a kernel, and whose speed is `truth`."""

    def __init__(self, monkeypatch, device, name, factors, noise=0.01, build_seconds=0.2):
        profile, peak = BUILT_IN[name], assumed_ceilings(BUILT_IN[name])
        self.now, self.device = 0.0, replace(device, profile=profile)
        self.truth = with_factors(replace(profile, calibration=Calibration(**vars(peak))), factors)
        draws = random.Random(0)

        def time_trial(trial):
            seconds = self.seconds(trial) * math.exp(abs(draws.gauss(0, noise)))
            trial.timings.append([seconds])

        def run(bench, profile, chosen, seconds):
            if len(chosen) > bench.room(seconds):
                return []
            for trial in chosen:
                self.now += build_seconds
                trial.offered, trial.own = bench.offered(self.truth, trial.probe), [True]
                trial.time()
            return chosen

        monkeypatch.setattr(search, "time", SimpleNamespace(monotonic=lambda: self.now))
        monkeypatch.setattr(ceilings, "measure", lambda *_, **__: peak)
        monkeypatch.setattr(trials.Trial, "time", time_trial)
        monkeypatch.setattr(trials.Trial, "names", property(lambda trial: [repr(trial.schedule)]))
        monkeypatch.setattr(trials.Bench, "run", run)
        monkeypatch.setattr(trials.Bench, "limited", lambda bench, profile, probe: profile)
        monkeypatch.setattr(trials.Bench, "launcher_factors", lambda *_: {})
        monkeypatch.setattr(trials.Bench, "room", lambda _, left: max(int(left / build_seconds), 0))

    def seconds(self, trial):
        offered, hertz = trial.offered, 1e6 * clock_mhz(self.truth)
        if offered.contest and isinstance(trial.schedule, Apart):
            return offered.contest.times.apart / hertz
        if offered.contest and trial.probe.kind != "gemm_patches":
            factor = self.truth.factor(f"choosing {trial.probe.kind}")
            return factor * offered.contest.times.fused / hertz
        return costs.corrected(self.truth, offered.estimator(self.truth, trial.schedule)) / hertz

    def loss(self, profile):
        """Returns the time of a profile's defaults over that of the best schedules."""
        ratios = []
        for p in UNSEEN:
            target = Target(profile, for_cpu=False)
            valid = [*every_gpu_schedule(p, target)]
            best = min(gemm_cycles(p, self.truth, s) for s in valid if profile.fits(s.work_group))
            ratios.append(gemm_cycles(p, self.truth, gpu_schedules(p, target)[0]) / best)
        return math.prod(ratios) ** (1 / len(ratios))


def spilling(kinds, factor):
    tiles = ("8x2", "8x1", "4x2", "4x1", "2x2", "2x1", "1x1")
    return {f"spilling {kind} {tile} in float32": factor for kind in kinds for tile in tiles}


@pytest.mark.parametrize(
    ("name", "factors"),
    [
        ("adreno-730", {"path images": 1.8}),
        ("intel-iris-xe", {"path sub_groups": 2.5, "kind gpu_staged": 2}),
        exhaustive("amd-gfx90c", {"local load": 12, "waiting": 4}),
    ],
)
def test_it_finds_where_the_table_is_wrong(monkeypatch, device, name, factors):
    simulated = Simulation(monkeypatch, device, name, factors | {"choosing depthwise_gemm": 3})
    found = calibration.calibrate(simulated.device, 10).calibration
    assert simulated.now <= 10
    assert simulated.loss(BUILT_IN[name]) > 1.2
    assert simulated.loss(replace(BUILT_IN[name], calibration=found)) < 1.06
    assert found.by_name["choosing depthwise_gemm"] > 2


def test_what_favours_small_split_tiles_elsewhere_does_not_give_them_to_large_gemms():
    favours = {"merging": 0.1, "tile 1x1 in bytes": 0.1, "tile 1x1 for few rows": 0.1}
    profile = with_factors(gpu_profile(calibration=FOUND), favours)
    for p in UNSEEN:
        s = gpu_schedules(p, Target(profile, for_cpu=False))[0]
        assert s.rows * s.vectors > 1


def test_a_tile_that_spills_stays_out_where_it_is_slow(monkeypatch, device):
    slow = spilling(("gpu", "gpu_viewing"), 5)
    simulated = Simulation(monkeypatch, device, "mali-g610", slow)
    found = calibration.calibrate(simulated.device, 10).calibration
    profile = replace(BUILT_IN["mali-g610"], calibration=found)
    for p in UNSEEN:
        s = gpu_schedules(p, Target(profile, for_cpu=False))[0]
        assert costs.fits_registers(profile, s.registers, s.group_size)


@pytest.mark.parametrize(
    ("trouble", "reason"), [({"noise": 2}, "differed by"), ({"build_seconds": 2}, "timed only")]
)
def test_timings_that_say_too_little_leave_the_table(monkeypatch, device, trouble, reason):
    simulated = Simulation(monkeypatch, device, "apple-m1", {}, **trouble)
    outcome = calibration.calibrate(simulated.device, 10)
    assert reason in outcome.failure
    assert simulated.now <= 10
    assert calibration.calibrated(simulated.device) == simulated.device.profile


def test_timings_that_are_noisy_but_far_apart_still_count(monkeypatch, device):
    simulated = Simulation(monkeypatch, device, "adreno-730", {"path images": 3}, noise=0.6)
    found = calibration.calibrate(simulated.device, 10).calibration
    assert simulated.loss(BUILT_IN["adreno-730"]) > 2
    assert simulated.loss(replace(BUILT_IN["adreno-730"], calibration=found)) < 1.2


def test_a_build_that_overruns_the_time_loses_no_timings(monkeypatch, device):
    simulated = Simulation(monkeypatch, device, "adreno-730", {"path images": 1.8})
    run = trials.Bench.run

    def stalling(*arguments):
        timed = run(*arguments)
        simulated.now += 30 * (simulated.now > 3)
        return timed

    monkeypatch.setattr(trials.Bench, "run", stalling)
    assert calibration.calibrate(simulated.device, 10).calibration.by_name["path images"] > 1.4


def test_the_most_important_probe_is_timed_and_no_slow_build_is_tried(monkeypatch, device):
    simulated = Simulation(monkeypatch, device, "intel-iris-xe", {})
    searching = search.Search(simulated.device, 10, None)
    searching.run()
    assert searching._trials[0].timings
    gemms = [trial.schedule for trial in searching._trials if trial.probe.kind == "gemm"]
    assert {s.kind for s in gemms if s.dot == "parts"} == {"gpu"}


def test_a_work_group_takes_no_more_rows_than_there_are():
    profile = gpu_profile(calibration=replace(FOUND, factors=(("sharing a row", 3.0),)))
    s = choose_row_groups(1, 250, 4, Target(profile, for_cpu=False))
    assert (s.items_per_row, s.rows_per_group) == (1, 1)
    short = choose_row_groups(20, 3, 4, Target(gpu_profile(), for_cpu=False))
    assert (short.items_per_row, short.rows_per_group) == (1, 16)


def searches(monkeypatch, *results):
    """Has each search give the next result. Returns the list of those that are left."""
    left = list(results)

    def run():
        if isinstance(result := left.pop(0), Exception):
            raise result
        return result

    monkeypatch.setattr(search, "Search", lambda *_: SimpleNamespace(run=run))
    return left


def large_case():
    t = Cases()
    t.case(Activation("relu"), t.input((2**20,)))
    return t


def test_the_first_large_model_calibrates_once(monkeypatch, device):
    left, small = searches(monkeypatch, FOUND), Cases()
    small.case(Activation("relu"), small.input((9,)))
    first = OpenClBackend("GpuAcc", device.profile, device)
    first.prepare(small.net)
    OpenClBackend("GpuAcc", replace(device.profile, name="other"), device).prepare(large_case().net)
    assert left
    before = first.identity()
    first.prepare(large_case().net)
    later = OpenClBackend("GpuAcc", device.profile, device)
    later.prepare(large_case().net)
    assert first.target.profile.calibration == later.target.profile.calibration == FOUND
    assert before != first.identity() == later.identity()
    newer = replace(device, profile=replace(device.profile, driver_version="99"))
    assert calibration.with_stored(newer).calibration is None
    monkeypatch.setenv("GPUACC_CALIBRATE", "0")
    assert OpenClBackend("GpuAcc", device.profile, device).target.profile.calibration is None


def test_a_failure_is_tried_again_after_a_day_and_loses_nothing(monkeypatch, tmp_path, device):
    left = searches(monkeypatch, DeviceError("busy"), FOUND, DeviceError("busy"))
    for _ in range(2):
        assert calibration.calibrated(device).calibration is None
    (path,) = tmp_path.glob("*/calibration/*")
    os.utime(path, (0, time.time() - 25 * 60 * 60))
    assert calibration.calibrated(device).calibration == FOUND
    assert calibration.calibrate(device, 10).failure == "busy"
    assert (calibration.calibrated(device).calibration, left) == (FOUND, [])


@pytest.mark.parametrize("text", ["", "[]", '{"calibration": {"gflops": 1}, "failure": null}'])
def test_a_damaged_file_is_made_anew(monkeypatch, tmp_path, device, text):
    searches(monkeypatch, replace(FOUND, gflops=1.0), FOUND)
    calibration.calibrated(device)
    next(tmp_path.glob("*/calibration/*")).write_text(text)
    assert calibration.calibrated(device).calibration == FOUND


def test_a_saved_profile_plans_as_its_device_does(monkeypatch, capsys, tmp_path, device):
    searches(monkeypatch, FOUND)
    chosen, saved = ("--device", device.index), tmp_path / "profile.json"
    assert "choosing winograd" in command(monkeypatch, capsys, "calibrate", *chosen).out
    command(monkeypatch, capsys, "devices", *chosen, "--save", saved)
    assert gpuacc.device_profile(saved) == replace(device.profile, calibration=FOUND)


@pytest.mark.parametrize("factor", [0, -1, "2", True, math.nan, math.inf])
def test_a_profile_with_an_impossible_factor_is_refused(factor):
    stored = json.loads(gpu_profile(calibration=FOUND).to_json())
    stored["calibration"]["factors"]["load"] = factor
    with pytest.raises(InputError, match="calibration is"):
        DeviceProfile.from_json(json.dumps(stored))


@pytest.mark.parametrize("probe", [*probes.of_contests()], ids=lambda probe: probe.kind)
def test_each_contest_is_decided_by_its_factor(probe):
    def launches(factor):
        found = Calibration(500, 30, 10, ((f"choosing {probe.kind}", factor),))
        profile = replace(BUILT_IN["apple-m1"], calibration=found)
        return len(LoweredGraph(probe.network, Target(profile, for_cpu=False)).groups)

    assert launches(0.001) != launches(1000)


@pytest.mark.parametrize(("share", "used"), [(0.5, {"recorded_launches"}), (0.95, set())])
def test_launches_are_recorded_where_that_was_faster(share, used):
    found = replace(FOUND, factors=(("launcher recorded_launches", share),))
    profile = gpu_profile(extensions=("cl_khr_command_buffer",), calibration=found)
    assert default_launchers("GpuAcc", profile) == used


def test_a_launcher_must_win_most_of_its_turns():
    assert trials.usual_share([1, 1, 1, 3, 3], [2, 2, 2, 2, 2]) == 1.5
    assert trials.usual_share([1, 1, 4, 9, 1], [2, 2, 8, 2, 2]) == 0.5


def test_the_host_times_launches_where_the_driver_has_no_clock():
    handle = SimpleNamespace(profiling_timer_resolution=0)
    stopwatch = Stopwatch(SimpleNamespace(handle=handle, profile=gpu_profile()))
    queue = SimpleNamespace(finish=lambda: time.sleep(0.002))
    assert list(stopwatch.timing(iter("ab"), queue)) == ["a", "b"]
    assert (np.diff(stopwatch.spans()) >= 2e6).all()


@pytest.mark.large
def test_the_real_device_calibrates_and_then_computes_right(monkeypatch, device):
    """Kernels are counted instead of seconds, and any noise passes, so no timing decides it."""
    monkeypatch.setattr(trials.Bench, "room", lambda bench, _: max(9 - len(bench._built), 0))
    monkeypatch.setattr(search, "_MOST_NOISE", math.inf)
    monkeypatch.setattr(calibration, "SECONDS", 1e6)
    t, reports = Cases(), []
    t.weighted(Convolution2d, t.input((1, 256, 256, 24)), (16, 1, 1, 24))
    model = gpuacc.load(
        t.net, backends=["GpuAcc"], device=device, progress=lambda *r: reports.append(r)
    )
    assert model.backends[0].target.profile.calibration.by_name.keys() > set(costs.CONSTANTS)
    assert reports[0] == (0, 100)
    assert (100, 100) in reports
    assert_close(*model.run(t.feeds).values(), *t.expected().values())
