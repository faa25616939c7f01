import shutil
import zipfile

import pytest

from tests.support.machine import ROOT, device_for, python

SOURCES = ("gpuacc", "templates", "kernels_cl")


@pytest.mark.skipif(not (ROOT / "gpuacc").exists(), reason="the package's sources are not here")
def test_the_wheel_is_whole_and_classifies_a_photo(tmp_path, models):
    checkout, site = tmp_path / "checkout", tmp_path / "site"
    shutil.copytree(
        ROOT, checkout, ignore=shutil.ignore_patterns(".*", "__pycache__", "build", "*.egg-info")
    )
    built = python("-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, cwd=checkout)
    assert built.returncode == 0, built.stderr
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(site)
    for folder in SOURCES:
        for path in (checkout / folder).rglob("*.*"):
            inside = site / ("" if folder == "gpuacc" else "gpuacc") / path.relative_to(checkout)
            assert inside.exists()

    isolated = {"cwd": tmp_path, "PYTHONPATH": str(site)}
    assert str(site) in python("-c", "import gpuacc.templates as t; print(t)", **isolated).stdout
    files = (models / "mobilenet_v2_224_uint8.tflite", models / "grace_hopper.bmp")
    options = ("--labels", models / "imagenet_labels.txt", "--device", device_for("CpuAcc").index)
    lines = python("-m", "gpuacc", "run", *files, *options, **isolated).stdout.splitlines()
    assert "military uniform" in lines[-5]


def test_tflite_models_run_without_importing_onnx(models):
    script = (
        "import sys, gpuacc; gpuacc.load(sys.argv[1], backends=['CpuRef']); print(*sys.modules)"
    )
    imported = python("-c", script, models / "kws_int8.tflite").stdout.split()
    assert "tflite" in imported
    assert not {"onnx", "ml_dtypes", "pyopencl"} & set(imported)
