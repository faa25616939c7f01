"""What a user does with an installed gpuacc. Each step raises `Failure` if its result is wrong."""

from __future__ import annotations

import json
import shutil
import subprocess
from collections.abc import Callable, Sequence
from importlib.resources import files
from pathlib import Path

import numpy as np

from tools import zoo
from tools.platforms import samples
from tools.platforms.base import Failure, Platform, copy_from_project

_NETWORK = ("network.onnx", "image.npy")
_FOR_TESTS = (
    *("docs", "examples", "templates", "tests", "tools"),
    *("CHANGELOG.md", "Makefile", "README.md", "pyproject.toml"),
)
"""The package itself is left out, so that the tests import the installed one."""
_FAILED_PATHS = """
from gpuacc.devices import select_device, verdicts
print(*verdicts.failed_paths(select_device("cpu").profile))
"""


def _gpuacc(platform: Platform, *arguments: str, text: str = "") -> str:
    printed = platform.run([*platform.python(), "-m", "gpuacc", *arguments], text)
    # A fast path that fails its self-test is left out silently, and the answers stay right.
    if failed := platform.run([*platform.python(), "-c", _FAILED_PATHS]).strip():
        raise Failure(f"these fast paths failed the self-test: {failed}")
    return printed


def classify(platform: Platform) -> None:
    shutil.copy(zoo.onnx_file("mobilenet_v2"), platform.work / "mobilenet.onnx")
    shutil.copy(str(files("skimage") / "data" / "chelsea.png"), platform.work / "cat.png")
    (platform.work / "labels.txt").write_text("\n".join(zoo.imagenet_labels()), "utf-8")
    options = ("--scaling=imagenet", "--labels=labels.txt", "--backends=CpuAcc", "--json")
    report = json.loads(_gpuacc(platform, "run", "mobilenet.onnx", "cat.png", *options))
    label = report["top"][0][0]["label"]
    print(f"{report['backends'][0]['device']}: {label}")
    if label != "Egyptian cat":
        raise Failure("the photo shows an Egyptian cat")


def compare(platform: Platform) -> None:
    samples.write_network(*(platform.work / name for name in _NETWORK))
    print(_gpuacc(platform, "compare", *_NETWORK, "--backends=CpuAcc,CpuRef"))
    actual, expected = (_outputs(platform, name)["features"] for name in ("CpuAcc", "CpuRef"))
    if not np.array_equal(actual, expected):
        raise Failure("the quantized results differ from CpuRef's")


def chat(platform: Platform) -> None:
    samples.write_decoder(platform.work / "decoder")
    options = ("--bits=4", "--backends=CpuAcc")
    printed = _gpuacc(platform, "chat", "decoder", *options, text=f"{samples.PROMPT}\n")
    print(printed)
    if samples.ANSWER not in printed:
        raise Failure(f"the answer is not {samples.ANSWER!r}")


def export(platform: Platform) -> None:
    work, folder = platform.work, platform.work / "export"
    samples.write_network(*(work / name for name in _NETWORK))
    shutil.rmtree(folder, ignore_errors=True)
    _gpuacc(platform, "export", *_NETWORK, "--backends=CpuAcc", f"--output={folder.name}")
    target = (f"-DCMAKE_SYSTEM_NAME={platform.system}", f"-DCMAKE_C_COMPILER={platform.compiler}")
    for arguments in (["-S", ".", "-B", "build", *target], ["--build", "build"]):
        subprocess.run(["cmake", *arguments], cwd=folder, stdout=subprocess.DEVNULL, check=True)

    np.load(work / "image.npy").tofile(work / "image.raw")
    expected = _outputs(platform, "CpuAcc")
    [program] = (folder / "build").glob("run*")
    paths = ("--weights", "export/network.weights", "image.raw", *(f"{n}.raw" for n in expected))
    print(platform.run([*platform.launcher(), str(program), *paths]))
    for name, values in expected.items():
        if (work / f"{name}.raw").read_bytes() != values.tobytes():
            raise Failure(f"the export's {name} differ from Python's")


def tests(platform: Platform, arguments: Sequence[str]) -> None:
    copy_from_project(_FOR_TESTS, platform.work)
    command = [*platform.python(), "-m", "pytest", "-q", "-rfEs", "--tb=short", *arguments]
    environment = platform.environment()
    if subprocess.call(command, cwd=platform.work, env=environment, stdin=subprocess.DEVNULL):
        raise Failure("pytest failed")


def _outputs(platform: Platform, backend: str) -> dict[str, np.typing.NDArray[np.generic]]:
    path = Path(f"{backend}.npz")
    _gpuacc(platform, "run", *_NETWORK, f"--backends={backend}", f"--output={path}")
    with np.load(platform.work / path) as saved:
        return dict(saved)


JOB: dict[str, Callable[[Platform], None]] = {
    step.__name__: step for step in (classify, compare, chat, export)
}
