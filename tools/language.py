"""Times a language model's prompts and tokens beside a peer that runs the same file.

The peer is ONNX Runtime for a folder with an ONNX file, and llama.cpp for a GGUF file.
"""

from __future__ import annotations

import argparse
import sys
import time
from pathlib import Path

import numpy as np

import gpuacc
from gpuacc.backends.policy import backend_for, best_device
from gpuacc.cli.terminal import print_table, say
from gpuacc.language.folder import Folder
from tools import decoders
from tools.benchmark import SETTLING_SECONDS
from tools.peers import cores
from tools.starts import warm_figures

_TOKENS = 32
_PROSE = Path(__file__).parents[1] / "docs" / "architecture.md"
_START = """
import sys, time
started = time.perf_counter()
import {imports}
from tools.peak import peak_bytes
before = peak_bytes()
{load}
prompt = tokenize("Why is the sky blue?") * 128
next(generate(prompt[:32]))
seconds = time.perf_counter() - started
list(zip(range(32), generate(prompt[:128])))
print(seconds, (peak_bytes() - before) / 2**20)
"""
_STARTS = {
    "gpuacc": _START.format(
        imports="gpuacc.language, pyopencl",
        load="""
model = gpuacc.load_language_model(sys.argv[1], backends=[sys.argv[2]], device=int(sys.argv[3]))
tokenize, generate = model.tokenize, lambda ids: model.generate_tokens(ids, stop_tokens=())""",
    ),
    "llama.cpp": _START.format(
        imports="llama_cpp",
        load=f"""
threads = dict(n_threads={cores()}, n_threads_batch={cores()})
model = llama_cpp.Llama(sys.argv[1], n_ctx=256, flash_attn=True, verbose=False, **threads)
tokenize, generate = lambda text: model.tokenize(text.encode()), model.generate""",
    ),
}
_LEAST_COSINE = 0.98
"""The least correlation with the peer's logits. Engines quantize a GEMM's input differently."""


def turn(reader: decoders.Reader, text: list[int]) -> tuple[float, float, np.typing.ArrayLike]:
    """Returns the seconds for a prompt and for each token after it, and the last logits."""
    reader.reset()
    time.sleep(SETTLING_SECONDS)
    started = time.perf_counter()
    reader.read(text[:-_TOKENS])
    prompted = time.perf_counter()
    for token in text[-_TOKENS:]:
        logits = reader.read([token])
    return prompted - started, (time.perf_counter() - prompted) / _TOKENS, logits


def print_starts(file: Path, arguments: list[str], rounds: int) -> None:
    """Prints a new process's time to its first token, and its peak memory after its imports."""
    engines = list(_STARTS) if file.suffix == ".gguf" else ["gpuacc"]
    figures = warm_figures([["-c", _STARTS[name], *arguments] for name in engines], rounds, True)
    files = sum(path.stat().st_size for path in file.parent.glob(f"{file.name}*")) / 2**20
    rows = [
        (name, f"{seconds:.2f}", f"{peak:.0f}", f"{peak / files:.2f}")
        for name, (seconds, peak) in zip(engines, figures, strict=True)
    ]
    print_table([("Engine", "Warm start, s", "Peak memory, MiB", "Peak memory / files"), *rows])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a folder with an ONNX file, or a GGUF file")
    parser.add_argument("--gguf", type=Path, help="the same, for llama.cpp, or on a GPU tinygrad")
    parser.add_argument("--transformers", type=Path, help="the same, for PyTorch on CUDA")
    parser.add_argument("--prompts", type=int, nargs="+", default=[128, 512, 2048])
    parser.add_argument("--turns", type=int, default=5)
    parser.add_argument("--backend", help="default: the one for the device's type")
    parser.add_argument("--device")
    parser.add_argument("--profile", help="holds the device to this profile, and times no starts")
    options = parser.parse_args()
    device, room = best_device(options.device), max(options.prompts) + _TOKENS
    backends = [options.backend or backend_for(device.type)]
    model = gpuacc.load_language_model(
        options.model, backends=backends, device=device, profile=options.profile
    )
    file = Folder.read(options.model).model
    readers: dict[str, decoders.Reader] = {"gpuacc": decoders.Gpuacc(model)}
    if file.suffix == ".gguf":
        readers[peer := "llama.cpp"] = decoders.LlamaCpp(file, room)
    else:
        shares = (options.model / "genai_config.json").exists()
        readers[peer := "ONNX Runtime"] = decoders.OnnxRuntime(file, room * shares)
    if options.transformers:
        readers["PyTorch"] = decoders.PyTorch(options.transformers)
    if options.gguf and backends == ["GpuAcc"]:
        readers["tinygrad"] = decoders.Tinygrad(options.gguf, room, device)
    elif options.gguf:
        readers["llama.cpp"] = decoders.LlamaCpp(options.gguf, room)
    prose = model.text.encode(_PROSE.read_text("utf-8"))
    rows: list[list[object]] = [["Work", *(f"{name}, ms" for name in readers), "Ratio"]]
    for length in options.prompts:
        text = prose[: length + _TOKENS]
        turns = [[turn(r, text) for r in readers.values()] for _ in range(1 + options.turns)]
        ours, theirs = (np.asarray(last) for _, _, last in turns[0][:2])
        if not (cosine := np.corrcoef(ours, theirs)[0, 1]) >= _LEAST_COSINE:
            sys.exit(f"gpuacc's logits have a cosine of only {cosine:.3f} with {peer}'s")
        medians = np.median([[result[:2] for result in each] for each in turns[1:]], 0).T * 1e3
        for work, times in zip(("A prompt of", "A token after"), medians, strict=True):
            cells = (f"{ms:.2f}" for ms in (*times, times[0] / times[1]))
            rows.append([f"{work} {length:,}", *cells])
    print_table(rows)
    say(f"A token is {model.model.launches} launches.")
    if not options.profile:
        print_starts(file, [str(options.model), backends[0], str(device.index)], options.turns)


if __name__ == "__main__":
    main()
