"""Runs one job on one engine, twice, and prints its times as JSON.

It needs only gpuacc's released interface, so another installation's Python can run this file.
"""

from __future__ import annotations

import json
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

Feeds = dict[str, Any]
Runner = Callable[[Feeds], Feeds]
Results = Callable[[], Iterator[object]]
"""Goes through a job, and yields a summary of each result that engines must agree on."""

_PROMPT_LENGTHS = (14, 9, 2, 40, 3, 21, 7, 64, 12, 5, 33, 18, 1, 27, 10, 50)
_ANSWER_TOKENS = 8
_SENTENCE_LENGTHS = (30, 45, 20, 60, 37, 12, 52, 26)


def _opened(engine: str, path: Path) -> tuple[Runner, dict[str, Any]]:
    """Returns a model's runner, and the declared shape of each of its inputs."""
    if engine == "gpuacc":
        import gpuacc

        model = gpuacc.load(path)
        return model.run, {name: info.shape for name, info in model.inputs.items()}
    import onnxruntime

    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    shapes = {given.name: given.shape for given in session.get_inputs()}
    return lambda feeds: dict(zip(names, session.run(None, feeds), strict=True)), shapes


def t5(engine: str, folder: Path, beams: int = 1) -> Results:
    """Answers 16 prompts with Optimum's export of flan-t5-small."""
    encode, _ = _opened(engine, folder / "encoder_model.onnx")
    decode, shapes = _opened(engine, folder / "decoder_model_merged.onnx")
    pasts = {name: shape for name, shape in shapes.items() if name.startswith("past")}

    def answer(ids: Any) -> list[int]:
        mask = np.ones((beams, ids.size), np.int64)
        (states,) = encode({"input_ids": ids, "attention_mask": mask[:1]}).values()
        feeds = {name: np.zeros((beams, s[1], 0, s[3]), np.float32) for name, s in pasts.items()}
        feeds |= {"encoder_attention_mask": mask, "encoder_hidden_states": states.repeat(beams, 0)}
        texts, scores = np.zeros((beams, 1), np.int64), np.where(np.arange(beams), -np.inf, 0)
        for step in range(_ANSWER_TOKENS):
            given = {"input_ids": texts[:, -1:], "use_cache_branch": np.array([step > 0])}
            results = decode(feeds | given)
            logits = results["logits"][:, -1]
            totals = scores[:, None] + logits - np.log(np.exp(logits).sum(1, keepdims=True))
            best = np.argpartition(-totals.ravel(), beams)[:beams]
            origins, tokens = np.divmod(best, logits.shape[1])
            texts, scores = np.column_stack([texts[origins], tokens]), totals.ravel()[best]
            for name in (name for name in pasts if step == 0 or "decoder" in name):
                feeds[name] = results[name.replace("past_key_values", "present")][origins]
        return [int(token) for token in texts[scores.argmax()]]

    def results() -> Iterator[object]:
        random = np.random.default_rng(0)
        for length in _PROMPT_LENGTHS:
            yield answer(random.integers(100, 5000, (1, length)))

    return results


def kokoro(engine: str, path: Path) -> Results:
    """Speaks eight sentences. Only their lengths are compared, since the phases are chaotic."""
    speak, _ = _opened(engine, path)

    def results() -> Iterator[object]:
        random = np.random.default_rng(0)
        voice = {"style": random.normal(0, 0.1, (1, 256)).astype("f"), "speed": np.ones(1, "f")}
        for length in _SENTENCE_LENGTHS:
            ids = np.array([[0, *random.integers(40, 160, length), 0]])
            (sound,) = speak({"input_ids": ids, **voice}).values()
            yield sound.size, bool(np.isfinite(sound).all())

    return results


def ocr(engine: str, folder: Path) -> Results:
    """Reads eight pages of different sizes with PP-OCRv4, in batches of lines of any width."""
    detect, _ = _opened(engine, folder / "ch_PP-OCRv4_det_infer.onnx")
    recognise, _ = _opened(engine, folder / "ch_PP-OCRv4_rec_infer.onnx")

    def results() -> Iterator[object]:
        random = np.random.default_rng(0)
        for _ in range(8):
            page = random.random((1, 3, *32 * random.integers(12, 30, 2)), np.float32)
            shapes = [y.shape for y in detect({"x": page}).values()]
            for lines in (6, 6, random.integers(1, 6)):
                batch = random.random((lines, 3, 48, random.integers(100, 700)), np.float32)
                shapes += [y.shape for y in recognise({"x": batch}).values()]
            yield shapes

    return results


def chat(engine: str, path: Path) -> Results:
    """Holds a chat of four turns. Each token is a result, and the first reads the turn's prompt."""
    import gpuacc

    model = gpuacc.load_language_model(path)

    def results() -> Iterator[object]:
        model.reset()
        text = list[int]()
        for length in (20, 3, 1, 9):
            text += range(100, 100 + length)
            for token in model.generate_tokens(text, max_tokens=16, temperature=0, stop_tokens=()):
                text.append(token)
                yield None

    return results


JOBS: dict[str, Callable[[str, Path], Results]] = {
    "t5": t5,
    "t5 with beams": lambda engine, folder: t5(engine, folder, beams=3),
    "kokoro": kokoro,
    "ocr": ocr,
    "chat": chat,
}


def _memory() -> tuple[int, int]:
    """Returns the process's own resident bytes, and those with mapped files. Only Linux tells."""
    with suppress(OSError):
        rows = dict(row.split(":") for row in Path("/proc/self/status").read_text().splitlines())
        return 1024 * int(rows["RssAnon"].split()[0]), 1024 * int(rows["VmRSS"].split()[0])
    return 0, 0


def main(job: str, engine: str, path: str) -> None:
    own_peak = 0

    def watch() -> None:
        nonlocal own_peak
        while True:
            own_peak = max(own_peak, _memory()[0])
            time.sleep(0.05)

    threading.Thread(target=watch, daemon=True).start()
    times, summaries = [time.perf_counter()], []
    results = JOBS[job](engine, Path(path))
    for _ in range(2):
        for summary in results():
            times.append(time.perf_counter())
            summaries.append(summary)
    first, again = np.diff(times).reshape(2, -1).tolist()
    memory = {"own_peak": own_peak, "resident": _memory()[1]}
    print(json.dumps({"first": first, "again": again, "summaries": summaries, **memory}))


if __name__ == "__main__":
    main(*sys.argv[1:])
