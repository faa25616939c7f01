import json

from tests.support.machine import device_for, python


def test_the_benchmark_checks_and_times_each_engine(models):
    files = (models / "mnist.onnx", models / "resnet8_int8.tflite")
    options = (
        "--device",
        device_for("CpuAcc").index,
        "--backend",
        "CpuAcc",
        "--rounds",
        1,
        "--json",
    )
    done = python(
        "-m", "tools.benchmark", *files, *options, "--without", "tinygrad", "--without", "torch"
    )
    assert [list(result["engines"]) for result in json.loads(done.stdout)["results"]] == [
        ["gpuacc (CpuAcc)", "ONNX Runtime"],
        ["gpuacc (CpuAcc)", "LiteRT (XNNPACK)"],
    ]
