import json
import math
import re
import subprocess
import sys
import zipfile
from dataclasses import replace
from pathlib import Path

import pytest

from tests.support.machine import ROOT, device_for, python
from tools.gpu_run import driver
from tools.gpu_run.pack import lacking, travelling_bytes
from tools.gpu_run.report import Report
from tools.gpu_run.runner import Runner, documents
from tools.gpu_run.steps import Step, Steps


def script(name, code, seconds=math.inf):
    return Step(name, (sys.executable, "-c", code), seconds)


def run_steps(folder, steps, deadline=math.inf):
    Runner(Report(folder / "report.json"), folder, {}).run(steps, deadline)
    return json.loads((folder / "report.json").read_text())["steps"]


@pytest.fixture
def bundle(tmp_path):
    """One empty wheel: the tests' own environment has the packages."""
    (tmp_path / "wheels").mkdir()
    with zipfile.ZipFile(tmp_path / "wheels" / "empty-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr(
            "empty-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: empty\nVersion: 1"
        )
        wheel.writestr("empty-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
        wheel.writestr("empty-1.dist-info/RECORD", "")
    return tmp_path


def test_a_crash_or_a_hang_loses_only_its_step(tmp_path):
    steps = run_steps(
        tmp_path,
        [
            script("crash", "import os; print('[1]', flush=True); os.kill(os.getpid(), 9)"),
            script("hang", "import signal; signal.pause()", seconds=0),
            script("fail", "raise SystemExit('no such kernel')"),
            script("read", "print(open('report.json').read())"),
        ],
    )
    assert [step["status"] for step in steps.values()] == [
        "crashed",
        "timed out",
        "failed",
        "passed",
    ]
    assert steps["crash"]["results"] == [[1]]
    assert steps["fail"]["log"] == "no such kernel\n"
    (so_far,) = steps["read"]["results"]
    assert so_far["steps"]["fail"] == steps["fail"]


@pytest.mark.parametrize(("engine", "status"), [("PyTorch", "passed"), ("gpuacc", "incomplete")])
def test_a_benchmark_without_its_peer_is_incomplete(tmp_path, engine, status):
    step = replace(script("race", f"print('[\"{engine}\"]')"), must_mention="torch")
    assert run_steps(tmp_path, [step])["race"]["status"] == status


def test_no_step_starts_after_the_deadline(tmp_path):
    assert run_steps(tmp_path, [script("late", "")], deadline=0) == {"late": {"status": "not run"}}


def test_an_interrupted_run_says_what_it_left(tmp_path):
    interrupt = "import os, signal; os.kill(os.getppid(), signal.SIGINT); signal.pause()"
    with pytest.raises(KeyboardInterrupt):
        run_steps(tmp_path, [script("first", interrupt), script("second", "")])
    assert json.loads((tmp_path / "report.json").read_text())["counts"] == {
        "cut short": 1,
        "not run": 1,
    }


def test_results_are_read_between_a_drivers_messages():
    assert documents('[driver] hello\n{"a":\n[1]}\nwarning\n[2]\n{"cut": ') == [{"a": [1]}, [2]]


def test_an_unlisted_nvidia_driver_gets_an_icd_file(tmp_path):
    for name, head in (("lib", b"\x7fELF\x01"), ("lib64", b"\x7fELF\x02")):
        (folder := tmp_path / "usr/local/nvidia" / name).mkdir(parents=True)
        (folder / "libnvidia-nvvm.so.4").write_bytes(head)
        (folder / "libnvidia-opencl.so.1").write_bytes(head)
    libraries, vendors = driver.nvidia_libraries(tmp_path), tmp_path / "vendors"
    assert driver.nvidia_environment(libraries[:-1], vendors, {}) == {}
    assert driver.nvidia_environment(libraries, vendors, {"LD_LIBRARY_PATH": "/cuda"}) == {
        "OCL_ICD_VENDORS": str(vendors),
        "LD_LIBRARY_PATH": f"{folder}:/cuda",
    }
    assert (vendors / "nvidia.icd").read_text() == f"{folder}/libnvidia-opencl.so.1\n"


def test_the_size_counts_the_bundle_but_no_other_ignored_file(tmp_path):
    subprocess.run(["git", "init", "--quiet", tmp_path], check=True)
    (tmp_path / "build" / "bundle").mkdir(parents=True)
    files = {".gitignore": "build", "new": "x" * 10, "build/bundle/a": "x" * 100, "build/b": "x"}
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert travelling_bytes(tmp_path, tmp_path / "build" / "bundle") == 115


def test_the_bundle_brings_what_the_machine_lacks_and_what_that_needs():
    wanted = ["numpy>=2", "pyopencl", "New_Package", "old; python_version < '3.12'"]
    names = lacking(wanted, "3.12")
    assert names >= {"pyopencl", "pytools", "siphash24", "new-package"}
    assert not names & {"numpy", "old"}


def test_the_steps_have_distinct_names_and_their_test_files_exist():
    steps = Steps(Path("models"), Path("seeded"), "gpu")
    checks, measurements = steps.chosen("bars", re.compile(""))
    every = [*steps.preparations(), *checks, *measurements]
    assert len({step.name for step in every}) == len(every)
    files = [ROOT / step.command[-1] for step in every if step.name.startswith("test ")]
    assert files
    assert [path for path in files if not path.is_file()] == []


def test_no_other_device_stands_in_for_the_one_asked_for(bundle):
    output = bundle / "report.json"
    done = python("-m", "tools.gpu_run", output, "--bundle", bundle, "--device", "no such device")
    assert done.returncode == 2
    steps = json.loads(output.read_text())["steps"]
    assert {name: step["status"] for name, step in steps.items()} == {
        "install": "passed",
        "find device": "failed",
    }


def test_kernels_are_checked_and_timed_under_other_schedules(models):
    def results(action):
        options = ("--device", device_for("GpuAcc").index, "--ranks", 0, 1)
        done = python("-m", "tools.gpu_run.schedules", action, models / "mnist.onnx", *options)
        assert done.returncode == 0, done.stderr
        return documents(done.stdout)

    assert [result["distance"] < 1e-4 for result in results("check")] == [True, True]
    first, second = ([k["schedule"] for k in result["kernels"]] for result in results("time"))
    assert first != second
