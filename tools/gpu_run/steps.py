"""The steps of a run, most important first.

Compiling takes most of the time, and needs only the processor. So the checks run side by side and
fill the caches, and then each measurement has the device to itself.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from tools.gpu_run.bundle import IMAGE_MODELS, PHOTO, ROOT, UINT8_MOBILENET
from tools.gpu_run.runner import Step

KERNEL_TESTS = ROOT / "tests" / "backends" / "opencl"
TEST_FILES = (
    "fast_paths",
    "convolution",
    "schedules",
    "elementwise",
    "gemm",
    "reduction",
    "statistics",
    "movement",
    "transfers",
    "attention",
    "blocks",
    "bytes",
    "precision",
    "recurrent",
    "rounding",
)
_RANKS = tuple(range(6))
"""The ranks of each kernel's candidate schedules to try. The first few cover each fast path."""
_PEERS = ("torch", "tinygrad", "onnxruntime", "ai_edge_litert")
_MOBILENET, _RESNET = "mobilenet_v2_1.onnx", "resnet_50_1.onnx"
_RESNET_8, _RESNET_32 = "resnet_50_8.onnx", "resnet_50_32.onnx"
_SEEDED = (_MOBILENET, _RESNET, _RESNET_8, _RESNET_32)
_PRECISIONS = ("fp32", "fp16")
_SCHEDULED = (
    (_RESNET, "fp32"),
    (UINT8_MOBILENET, "fp32"),
    (_MOBILENET, "fp32"),
    *((_RESNET_8, precision) for precision in _PRECISIONS),
)


def module_step(name: str, seconds: float, module: str, *arguments: object) -> Step:
    return Step(name, (sys.executable, "-m", module, *map(str, arguments)), seconds)


@dataclass(frozen=True)
class Steps:
    samples: Path
    seeded: Path
    """The folder for the models with seeded weights."""
    device: str

    def preparations(self) -> list[Step]:
        paths = [self.seeded / name for name in _SEEDED]
        return [module_step("write seeded models", 60, "tools.gpu_run.seeded", *paths)]

    def checks(self) -> Iterator[Step]:
        """Yields the checks, which may share the device."""
        yield module_step("self-test", 60, "gpuacc", "check", f"--device={self.device}", "--json")
        for name in TEST_FILES:
            path = (KERNEL_TESTS / f"test_{name}.py").relative_to(ROOT)
            yield module_step(f"test {name}", 150, "tools.gpu_run.kernel_tests", path)
        for model in IMAGE_MODELS:
            yield self._compare(model, "fp32", self.samples / PHOTO)
        # The tuner takes each kernel's least time, which the other steps seldom disturb.
        for precision in _PRECISIONS:
            arguments = ("tune", *self._model(_RESNET_32, precision), "--backends=GpuAcc", "--json")
            yield module_step(f"tune {_RESNET_32} {precision}", 150, "gpuacc", *arguments)
        for precision in _PRECISIONS:
            yield self._compare(_RESNET, precision)
        for step in (*self._beside("tinygrad"), *self._beside("torch")):
            yield Step(f"warm up {step.name}", step.command, 120, keeps_results=False)
        for rank in _RANKS:
            for model, precision in _SCHEDULED:
                name = f"check schedule {rank} {model} {precision}"
                arguments = ("check", *self._model(model, precision), f"--ranks={rank}")
                yield module_step(name, 90, "tools.gpu_run.schedules", *arguments)

    def measurements(self) -> Iterator[Step]:
        """Yields the measurements, each of which needs the device to itself."""
        options = ("--measure", f"--device={self.device}", "--json")
        yield module_step("measure ceilings", 30, "gpuacc", "devices", *options)
        yield from self._beside("torch")
        yield self._benchmark(UINT8_MOBILENET, "fp32", None, 30)
        for model, precision in _SCHEDULED:
            arguments = ("time", *self._model(model, precision), "--ranks", *_RANKS)
            name = f"time schedules {model} {precision}"
            yield module_step(name, 30, "tools.gpu_run.schedules", *arguments)
        yield from self._beside("tinygrad")
        for precision in _PRECISIONS:
            yield self._benchmark(_RESNET_32, precision, "torch", 100)

    def _model(self, name: str, precision: str) -> tuple[str, ...]:
        path = (self.seeded if name in _SEEDED else self.samples) / name
        return str(path), f"--device={self.device}", f"--precision={precision}"

    def _compare(self, model: str, precision: str, *inputs: Path) -> Step:
        arguments = ("compare", *self._model(model, precision), *inputs, "--json")
        return module_step(f"compare {model} {precision}", 120, "gpuacc", *arguments)

    def _beside(self, peer: str) -> list[Step]:
        return [self._benchmark(model, "fp32", peer, 60) for model in (_MOBILENET, _RESNET)]

    def _benchmark(self, model: str, precision: str, peer: str | None, seconds: float) -> Step:
        """Returns a benchmark against at most one peer, since a peer's crash ends the benchmark."""
        name = f"benchmark {model} {precision}" + (f" beside {peer}" if peer else "")
        without = (f"--without={other}" for other in _PEERS if other != peer)
        options = ("--backend=GpuAcc", "--rounds=5", "--json", *without)
        arguments = (*self._model(model, precision), *options)
        step = module_step(name, seconds, "tools.benchmark", *arguments)
        return replace(step, must_mention=peer or "")
