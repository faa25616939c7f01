"""Runs libraries that are built on ONNX Runtime twice: on it, and after `compat.install()`."""

from __future__ import annotations

import argparse
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

import gpuacc.compat
from gpuacc.cli.terminal import print_table
from gpuacc.graph import Array
from gpuacc.runtime import Model
from tools import zoo

_ENCODER = "Xenova/all-MiniLM-L6-v2"
_SENTENCES = ["A laptop's GPU is idle most of the day.", "So give it work.", "Yes"]
_TOLERANCE = 1e-3
"""The relative L2 error allowed in floats. Text and tokens must be equal."""


@cache
def _folder(repository: str, *patterns: str) -> str:
    from huggingface_hub import snapshot_download

    return str(snapshot_download(repository, allow_patterns=["*.json", "*.txt", *patterns]))


def fastembed() -> Any:
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType

    source, file = ModelSource(hf=_ENCODER), "onnx/model.onnx"
    TextEmbedding.add_custom_model(_ENCODER, PoolingType.MEAN, True, source, 384, file)
    embedder = TextEmbedding(_ENCODER, specific_model_path=_folder(_ENCODER, file))
    return list(embedder.embed(_SENTENCES))


def optimum_features() -> Any:
    from optimum.onnxruntime import ORTModelForFeatureExtraction
    from transformers import AutoTokenizer

    folder = _folder(_ENCODER, "onnx/model.onnx")
    tokens = AutoTokenizer.from_pretrained(folder)(_SENTENCES, padding=True, return_tensors="pt")
    results = []
    for binds in (False, True):
        model = ORTModelForFeatureExtraction.from_pretrained(folder, use_io_binding=binds)
        results.append(model(**tokens).last_hidden_state.numpy())
    return results


def optimum_generation() -> Any:
    from optimum.onnxruntime import ORTModelForCausalLM
    from transformers import AutoTokenizer

    name = "distilbert/distilgpt2"
    tokens = AutoTokenizer.from_pretrained(name)(_SENTENCES[0], return_tensors="pt")
    model = ORTModelForCausalLM.from_pretrained(name, export=True)
    return model.generate(**tokens, max_new_tokens=24, do_sample=False).numpy()


def rapidocr() -> Any:
    from rapidocr_onnxruntime import RapidOCR
    from skimage import data

    lines, _ = RapidOCR()(data.page())  # type: ignore[no-untyped-call]
    return [text for _, text, _ in lines]


def piper() -> Any:
    from piper import PiperVoice, SynthesisConfig

    path = zoo.piper_file()
    voice = PiperVoice.load(path, zoo.piper_file(".json"))
    steady = SynthesisConfig(noise_scale=0, noise_w_scale=0)  # Each engine draws its own noise.
    chunks = voice.synthesize(" ".join(_SENTENCES), steady)
    return np.concatenate([chunk.audio_float_array for chunk in chunks])


def silero_vad() -> Any:
    import torch
    from silero_vad import load_silero_vad

    seconds = np.arange(48_000) / 16_000
    pitch = np.cumsum(120 + 30 * np.sin(9 * seconds)) / 16_000
    vowels = sum(np.sin(2 * np.pi * n * pitch) / n for n in range(1, 20)) * (seconds % 1 < 0.6)
    sound = torch.from_numpy(np.asarray(vowels / 5, np.float32))
    return load_silero_vad(onnx=True).audio_forward(sound, 16_000).numpy()


JOBS: dict[str, Callable[[], Any]] = {
    job.__name__: job
    for job in (fastembed, optimum_features, optimum_generation, rapidocr, piper, silero_vad)
}


def _work(name: str, is_installed: bool, path: Path) -> None:
    """Writes the job's result, and the kernels that gpuacc launched for it."""
    launches, run = [], Model.run

    def counted(model: Model, *arguments: Any) -> Any:
        results = run(model, *arguments)
        launches.append(model.launches)
        return results

    Model.run = counted  # type: ignore[method-assign,assignment]
    if is_installed:
        gpuacc.compat.install()
    path.write_bytes(pickle.dumps((np.asarray(JOBS[name]()), sum(launches))))


def _result(name: str, *options: str) -> tuple[Array, int]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "result"
        command = [sys.executable, "-m", "tools.ecosystem", name, "--write", str(path), *options]
        subprocess.run(command, check=True)
        result: tuple[Array, int] = pickle.loads(path.read_bytes())
    return result


def _distance(actual: Array, expected: Array) -> float:
    if actual.shape != expected.shape or expected.dtype.kind != "f":
        return 0 if np.array_equal(actual, expected) else np.inf
    return float(np.linalg.norm(actual - expected) / np.linalg.norm(expected))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", help=f"default: {', '.join(JOBS)}")
    parser.add_argument("--write", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("--install", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.write:
        return _work(options.jobs[0], options.install, options.write)
    rows = [("Library", "Launches", "From ONNX Runtime", "")]
    for name in options.jobs or JOBS:
        try:
            (expected, _), (actual, launches) = _result(name), _result(name, "--install")
        except subprocess.CalledProcessError:
            rows.append((name, "", "", "fails"))
            continue
        distance = _distance(actual, expected)
        verdict = "agrees" if launches and expected.size and distance <= _TOLERANCE else "differs"
        rows.append((name, f"{launches:,}", f"{distance:.1e}", verdict))
    print_table(rows)
    sys.exit(any(row[-1] != "agrees" for row in rows[1:]))


if __name__ == "__main__":
    main()
