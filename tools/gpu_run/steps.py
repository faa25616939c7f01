"""The steps of a run, most important first.

Compiling takes most of the time, and needs only the processor. So the checks run side by side and
fill the caches, and then each measurement has the device to itself.
"""

from __future__ import annotations

import re
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path

from tools.gpu_run.bundle import IMAGE_MODELS, PHOTO, ROOT, UINT8_MOBILENET

PARTS = ("bars", "rest")
"""The first part holds all that the bars need, and the kernel tests. Each fills one run."""
CALIBRATION = "calibrate"
MOBILENET, RESNET, MINILM = "mobilenet_v2_1.onnx", "resnet_50_1.onnx", "minilm_1.onnx"
NETWORKS = (MOBILENET, RESNET, MINILM)
LARGE_LLAMA = "7b"
GRAPHS_PEER = "PyTorch (CUDA graphs)"
PRECISIONS = ("fp32", "fp16")

KERNEL_TESTS = ROOT / "tests" / "backends" / "opencl"
TEST_FILES = (
    *("gpu_blocks", "merging", "attention", "fast_paths", "convolution", "schedules", "gemm"),
    *("blocks", "weight_formats", "summaries", "image_views", "elementwise", "reduction"),
    *("statistics", "movement", "transfers", "bytes", "precision", "recurrent", "rounding"),
)
_RANKS = tuple(range(6))
"""The ranks of each kernel's candidate schedules to try. The first few cover each fast path."""
_PEERS = ("torch", "tinygrad", "onnxruntime", "ai_edge_litert")
_LLAMAS = (LARGE_LLAMA, "1b")
_RESNET_8, _RESNET_32 = "resnet_50_8.onnx", "resnet_50_32.onnx"
_SEEDED = (*NETWORKS, _RESNET_8, _RESNET_32)
_SCHEDULED = (
    (RESNET, "fp32"),
    (UINT8_MOBILENET, "fp32"),
    (MOBILENET, "fp32"),
    *((_RESNET_8, precision) for precision in PRECISIONS),
)


@dataclass(frozen=True)
class Step:
    """A command that prints its results as JSON, in one document or several."""

    name: str
    command: tuple[str, ...]
    seconds: float
    """The time after which the step is killed."""
    keeps_results: bool = True
    """Whether to keep the step's results. A warm-up's are timed on a busy device, and dropped."""
    must_mention: str = ""
    """Text that the results must contain, such as a peer's name. Otherwise they are incomplete."""


def module_step(name: str, seconds: float, module: str, *arguments: object) -> Step:
    return Step(name, (sys.executable, "-m", module, *map(str, arguments)), seconds)


def benchmark_name(model: str, precision: str, peer: str | None) -> str:
    return f"benchmark {model} {precision}" + (f" beside {peer}" if peer else "")


def tokens_name(action: str, size: str, precision: str) -> str:
    return f"{action} tokens {size} {precision}"


def untuned_name(action: str, model: str) -> str:
    return f"tune {model} fp32" if action == "tune" else f"{action} untuned {model} fp32"


@dataclass(frozen=True)
class Steps:
    """Checks may share the device, and each measurement needs it to itself."""

    samples: Path
    seeded: Path
    """The folder for the models with seeded weights."""
    device: str
    is_small: bool = False
    """Whether tiny models stand in for the seeded ones, under the same names."""

    def preparations(self) -> list[Step]:
        """Calibration needs an idle device, and decides which kernels the checks have to check."""
        paths = [self.seeded / name for name in _SEEDED]
        return [
            module_step(CALIBRATION, 60, "tools.gpu_run.calibrate", self.device),
            module_step("write seeded models", 60, "tools.gpu_run.seeded", *self._small, *paths),
        ]

    def chosen(self, part: str, only: re.Pattern[str] | None) -> tuple[list[Step], list[Step]]:
        """Returns the checks and measurements of a part, or those of any part that `only` finds."""
        parts = PARTS if only else (part,)
        checks = {"bars": self._first_checks(), "rest": self._other_checks()}
        measurements = {"bars": self._first_measurements(), "rest": self._other_measurements()}

        def kept(steps: dict[str, Iterator[Step]]) -> list[Step]:
            return [s for name in parts for s in steps[name] if not only or only.search(s.name)]

        return kept(checks), kept(measurements)

    def _first_checks(self) -> Iterator[Step]:
        yield module_step("self-test", 150, "gpuacc", "check", f"--device={self.device}", "--json")
        for model in NETWORKS:
            yield self._compare(model, "fp32")
        yield from self._tokens("check", _LLAMAS, 280)
        # The tuner takes each kernel's least time, which the other steps seldom disturb.
        yield from self._untuned("tune", 500)
        yield from self._untuned("check", 150)
        yield from _warm_ups(self._beside("torch", NETWORKS))
        for name in TEST_FILES:
            path = (KERNEL_TESTS / f"test_{name}.py").relative_to(ROOT)
            yield module_step(f"test {name}", 200, "tools.gpu_run.kernel_tests", *self._small, path)

    def _first_measurements(self) -> Iterator[Step]:
        yield from self._beside("torch", NETWORKS)
        yield from self._tokens("time", _LLAMAS[:1], 90)
        yield from self._untuned("time", 60)
        yield from self._tokens("time", _LLAMAS[1:], 60)
        options = ("--measure", f"--device={self.device}", "--json")
        yield module_step("measure ceilings", 30, "gpuacc", "devices", *options)

    def _other_checks(self) -> Iterator[Step]:
        for model in IMAGE_MODELS:
            yield self._compare(model, "fp32", self.samples / PHOTO)
        for model in (RESNET, MINILM):
            yield self._compare(model, "fp16")
        for precision in PRECISIONS:
            arguments = ("tune", *self._model(_RESNET_32, precision), "--backends=GpuAcc", "--json")
            yield module_step(f"tune {_RESNET_32} {precision}", 280, "gpuacc", *arguments)
        for rank in self._ranks:
            for model, precision in _SCHEDULED:
                name = f"check schedule {rank} {model} {precision}"
                arguments = ("check", *self._model(model, precision), f"--ranks={rank}")
                yield module_step(name, 120, "tools.gpu_run.schedules", *arguments)
        yield from _warm_ups(self._beside("tinygrad", (MOBILENET, RESNET)))

    def _other_measurements(self) -> Iterator[Step]:
        yield self._benchmark(UINT8_MOBILENET, "fp32", None, 30)
        for model, precision in _SCHEDULED:
            arguments = ("time", *self._model(model, precision), "--ranks", *self._ranks)
            name = f"time schedules {model} {precision}"
            yield module_step(name, 45, "tools.gpu_run.schedules", *arguments)
        for precision in PRECISIONS:
            yield self._benchmark(_RESNET_32, precision, "torch", 100)
        yield from self._beside("tinygrad", (MOBILENET, RESNET))

    @property
    def _small(self) -> list[str]:
        return ["--small"] * self.is_small

    @property
    def _ranks(self) -> tuple[int, ...]:
        return _RANKS[:2] if self.is_small else _RANKS

    def _model(self, name: str, precision: str) -> tuple[str, ...]:
        path = (self.seeded if name in _SEEDED else self.samples) / name
        return str(path), f"--device={self.device}", f"--precision={precision}"

    def _compare(self, model: str, precision: str, *inputs: Path) -> Step:
        arguments = ("compare", *self._model(model, precision), *inputs, "--json")
        return module_step(f"compare {model} {precision}", 150, "gpuacc", *arguments)

    def _tokens(self, action: str, sizes: Iterable[str], seconds: float) -> Iterator[Step]:
        for size, precision in product(sizes, PRECISIONS):
            arguments = (action, "tiny" if self.is_small else size, self.seeded)
            options = (f"--device={self.device}", f"--precision={precision}")
            name = tokens_name(action, size, precision)
            yield module_step(name, seconds, "tools.gpu_run.tokens", *arguments, *options)

    def _untuned(self, action: str, seconds: float) -> Iterator[Step]:
        for model in NETWORKS:
            paths = self.seeded / model, self.seeded / f"tuned_{model}"
            arguments = (action, *paths, f"--device={self.device}")
            name = untuned_name(action, model)
            yield module_step(name, seconds, "tools.gpu_run.untuned", *arguments)

    def _beside(self, peer: str, models: Iterable[str]) -> list[Step]:
        return [self._benchmark(model, "fp32", peer, 60) for model in models]

    def _benchmark(self, model: str, precision: str, peer: str | None, seconds: float) -> Step:
        """Returns a benchmark against at most one peer, since a peer's crash ends the benchmark."""
        name = benchmark_name(model, precision, peer)
        without = (f"--without={other}" for other in _PEERS if other != peer)
        options = ("--backend=GpuAcc", "--rounds=5", "--json", *without)
        arguments = (*self._model(model, precision), *options)
        step = module_step(name, seconds, "tools.benchmark", *arguments)
        needs_graphs = peer == "torch" and not self.is_small
        return replace(step, must_mention=GRAPHS_PEER.lower() if needs_graphs else peer or "")


def _warm_ups(steps: Iterable[Step]) -> list[Step]:
    return [Step(f"warm up {step.name}", step.command, 150, keeps_results=False) for step in steps]
