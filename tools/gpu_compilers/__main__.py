"""Builds each model's default kernels with real GPU compilers, and prints their counts.

It needs Debian on x86-64 and no GPU. The counts are no timings. It fails if a kernel spills or
uses scratch memory.
"""

from __future__ import annotations

import argparse
import gzip
import hashlib
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path

from gpuacc.backends.opencl.compiler.codegen.writer import Kernel
from gpuacc.backends.opencl.compiler.families.gemm.problem import Gemm
from gpuacc.backends.opencl.compiler.families.gemm.tiled import TiledGemm
from gpuacc.backends.opencl.compiler.plan import Plan
from gpuacc.backends.opencl.compiler.target import Target
from gpuacc.backends.opencl.runtime.programs import build_options
from gpuacc.diagnose.dissection import Traced
from gpuacc.files import write_whole
from gpuacc.frontends import open_model
from gpuacc.graph import Network
from gpuacc.graph.sizes import current
from gpuacc.language.folder import Folder
from gpuacc.language.reader import TOKENS
from gpuacc.module.kernels import program_source
from gpuacc.runtime.inputs import given_or_random
from tools import yolo, zoo
from tools.gpu_compilers import roots
from tools.gpu_compilers.compilers import COMPILERS
from tools.gpu_compilers.listings import Counts

_TOKENS = 128
_ROW = "{:<16} {:<34} {:>7} {:>6} {:>7} {:>9} {:>11} {:>5} {:>5} {:>7}"
_HEADINGS = ("Kernels", "Spills", "Scratch", "Occupancy", "Multiplying", "1x1", "3x3", "Dots")


@dataclass(frozen=True)
class Launch:
    kernel: Kernel
    gemm: Gemm | None
    counts: Counts

    @property
    def multiply_adds(self) -> int:
        p = self.gemm
        return current(p.m * p.n * p.k * p.groups) if p else 0


def counts_of(gpu: str, kernel: Kernel) -> Counts:
    """Returns a kernel's counts. Listings are cached, since Mali's compiler is slow."""
    source = program_source([kernel.code])
    digest = hashlib.sha256(source.encode()).hexdigest()[:8]
    path = roots.FOLDER / "listings" / gpu / f"{kernel.name}_{digest}.gz"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        options = build_options(COMPILERS[gpu].profile, kernel.fast_paths)
        write_whole(path, gzip.compress(COMPILERS[gpu].listing(source, options).encode(), 1))
    return COMPILERS[gpu].counts(gzip.decompress(path.read_bytes()).decode())


def launches_of(gpu: str, network: Network, precision: str) -> list[Launch]:
    plan = Plan.of(network, Target(COMPILERS[gpu].profile, False, precision == "fp16"))
    distinct = {kernel.name: kernel for kernel in plan.kernels}
    counts = {name: counts_of(gpu, kernel) for name, kernel in distinct.items()}
    launches = []
    for kernel, group in zip(plan.kernels, plan.lowered.groups, strict=True):
        gemms = (a.layer.gemm for a in group.anchors if isinstance(a.layer, TiledGemm))
        launches.append(Launch(kernel, next(gemms, None), counts[kernel.name]))
    return launches


def summary(launches: Sequence[Launch]) -> list[str]:
    """Returns the cells under `_HEADINGS`. Means are over the GEMMs, weighted by multiply-adds."""

    def mean(pairs: Iterable[tuple[Launch, float | None]], form: str) -> str:
        known = [(n.multiply_adds, value) for n, value in pairs if value is not None]
        total = sum(weight for weight, _ in known)
        return format(sum(w * value for w, value in known) / total, form) if total else "-"

    distinct = {n.kernel.name: n for n in launches}.values()
    slots = [(n, n.counts.slots_per_multiply) for n in launches]
    dots = [n.counts.has_dot for n in distinct if n.gemm and n.kernel.tensors[1].info.quantization]
    return [
        str(len(distinct)),
        str(sum(n.counts.spills > 0 for n in distinct)),
        str(sum(n.counts.scratch_bytes > 0 for n in distinct)),
        mean(((n, n.counts.occupancy) for n in launches), ".0%"),
        mean(((n, ratio and 1 / ratio) for n, ratio in slots), ".0%"),
        *(mean(((n, r) for n, r in slots if n.gemm and n.gemm.taps == t), ".2f") for t in (1, 9)),
        f"{dots.count(True)} of {len(dots)}" if dots and None not in dots else "-",
    ]


def print_kernels(launches: Iterable[Launch]) -> None:
    for n in {n.kernel.name: n for n in launches}.values():
        counts, loop = n.counts, n.counts.loop
        dots = counts.slots_per_dot_term
        print(
            f"    {n.kernel.name}: {counts.spills} spills, {counts.scratch_bytes} B scratch, "
            f"occupancy {counts.occupancy:.0%}, {sum(i.multiplies for i in loop)} of "
            f"{sum(i.slots for i in loop)} slots multiply"
            + (f", {dots:.2f} for each 8-bit multiply-add" if dots else "")
        )


def network_of(path: Path, batch: int) -> Network:
    model = open_model(path)
    shapes = {
        name: tuple(n or (_TOKENS if axis else batch) for axis, n in enumerate(info.shape))
        for name, info in model.inputs.items()
    }
    return model.build(shapes)


def steps_of(folder: Path, precision: str) -> dict[str, Network]:
    """Traces a language model for one token and for a prompt, with symbolic sizes."""
    decoder, networks = Folder.read(folder).decoder(precision=precision), {}
    for work, count in (("token", 1), ("prompt", _TOKENS)):
        shapes = {
            name: [n or (count if name == TOKENS else 2 * _TOKENS) for n in info.shape]
            for name, info in decoder.inputs.items()
        }
        arrays = given_or_random(None, decoder.inputs, {}, shapes)
        networks[f"{folder.name}'s {work}"] = Traced.of(decoder, arrays).network
    return networks


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "models",
        nargs="*",
        type=Path,
        help="files, or language models' folders or GGUF files; default: four networks",
    )
    parser.add_argument("--gpu", action="append", choices=COMPILERS, help="default: all")
    parser.add_argument("--precision", action="append", choices=("fp32", "fp16"))
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--kernels", action="store_true", help="list every kernel")
    options = parser.parse_args()
    paths = {path.stem: path for path in options.models} or {
        **{name: zoo.onnx_file(name, False, options.batch) for name in zoo.NETWORKS},
        "minilm": zoo.minilm_file(),
        "yolov8n": yolo.onnx_file(options.batch),
    }
    networks: dict[tuple[str, str], Network] = {}
    precisions = options.precision or ("fp32", "fp16")
    for name, path in paths.items():
        if path.is_dir() or path.suffix == ".gguf":
            networks |= {(n, p): step for p in precisions for n, step in steps_of(path, p).items()}
        else:
            networks |= dict.fromkeys(product([name], precisions), network_of(path, options.batch))
    print(_ROW.format("GPU", "Model", *_HEADINGS))
    has_failed = False
    for gpu in options.gpu or COMPILERS:
        for (name, precision), network in networks.items():
            launches = launches_of(gpu, network, precision)
            print(_ROW.format(gpu, f"{name}, {precision}", *summary(launches)), flush=True)
            faulty = [n for n in launches if n.counts.spills or n.counts.scratch_bytes]
            print_kernels(launches if options.kernels else faulty)
            has_failed |= bool(faulty)
    sys.exit(has_failed)


if __name__ == "__main__":
    main()
