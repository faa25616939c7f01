"""`gpuacc export` of a language model, and the `run` program that it writes."""

import json
import os
import subprocess

import numpy as np
import pytest

from tests.export.harness import SANITIZED
from tests.export.language_harness import ENVIRONMENT
from tests.support import checkpoints
from tests.support.bigrams import bigram, on_cpuref, write
from tests.support.commands import command
from tests.support.gguf_files import converted, write_file
from tests.support.machine import device_for
from tests.support.onnx_models import parsed

TABLE = np.random.default_rng(0).standard_normal((6, 6)) - [0, 0, 0, 0, 0, 2]
GENERATION = {"do_sample": True, "temperature": 1.5, "top_k": 4, "repetition_penalty": 1.2}


@pytest.fixture
def export(monkeypatch, capsys, tmp_path):
    def exported(*words, device=("--profile", "mali-g610")):
        return command(monkeypatch, capsys, "export", *words, "--output", tmp_path / "out", *device)

    return exported


def bigram_folder(folder, **generation):
    files = {"model.onnx": bigram(TABLE), "config.json": {"max_position_embeddings": 64}}
    return write(folder, files | {"generation_config.json": generation})


def test_run_writes_pythons_tokens_with_the_models_own_settings(export, tmp_path):
    source = bigram_folder(tmp_path / "Tiny-0.1B", **GENERATION, eos_token_id=5, max_new_tokens=30)
    device, model = device_for("CpuAcc"), on_cpuref(source)
    assert export(source, device=("--backends", "CpuAcc", "--device", device.index)).status == 0
    out = tmp_path / "out"
    assert (out / "tiny_0_1b.h").exists()
    subprocess.run(["make", "-s", "-C", out, f"CFLAGS={SANITIZED}"], check=True)

    def run(*words, text=""):
        words = [out / "run", "--device", device.profile.name, *map(str, words)]
        environment = os.environ | ENVIRONMENT
        return subprocess.run(words, input=text, capture_output=True, text=True, env=environment)

    def tokens(*words, text=""):
        done = run(*words, text=text)
        assert done.returncode == 0, done.stderr
        return [*map(int, done.stdout.split())]

    expected = [*model.generate_tokens([1, 2], seed=7)]
    assert len(expected) == 30
    assert tokens("--seed", 7, "-", text="[1, 2]\n") == expected
    ended = [*model.generate_tokens([3], seed=1, top_k=0, temperature=9, max_tokens=60)]
    assert len(ended) < 60
    assert tokens("--seed", 1, "--top-k", 0, "--temperature", 9, "--max-tokens", 60, 3) == ended
    assert len(tokens("--temperature", 0, *[0] * 60)) == 5
    for words, message in (
        ((), "usage"),
        (("-",), "the prompt is empty"),
        (("1", "x"), "not a whole number from 0 on: x"),
        (("2147483648",), "too large"),
        (("6",), "token 6, at position 0, is out of range"),
    ):
        done = run(*words)
        assert (done.returncode, done.stdout) == (2, "")
        assert message in done.stderr


def test_every_source_is_a_language_model(export, tmp_path):
    folder = checkpoints.write("llama", tmp_path / "weights")
    gguf = write_file(tmp_path / "model.gguf", *converted("llama"))
    onnx_file = bigram_folder(tmp_path / "exported") / "model.onnx"
    sizes = []
    for words, vocabulary, context in (
        ([folder], 24, 64),
        ([folder / "model.safetensors", "--bits", 4, "--context", 32], 24, 32),
        ([gguf, "--context", 1000], 24, 64),
        ([onnx_file, "--context", 1], 6, 1),
    ):
        said = json.loads(export(*words, "--name", "net", "--json").out)
        assert (said["vocabulary"], said["context"]) == (vocabulary, context)
        header = (tmp_path / "out" / "net.h").read_text()
        assert "net_feed" in header
        assert 'Input 0, "input_ids"' in header
        sizes.append((tmp_path / "out" / "net.weights").stat().st_size)
    assert sizes[1] < sizes[0] - 20_000


def test_other_exports_carry_no_language_calls(export, tmp_path):
    source = bigram_folder(tmp_path / "exported")
    (source / "square.onnx").write_bytes(parsed("(float[3] x) => (float[3] y) { y = Mul(x, x) }"))
    for words in ([source / "square.onnx"], [source / "model.onnx", "--shape", "tokens=3"]):
        assert export(*words, "--name", "net").status == 0
        assert "net_run" in (tmp_path / "out" / "net.h").read_text()
        assert not (tmp_path / "out" / "gpuacc_language.h").exists()


def test_options_that_do_not_apply_are_refused(export, tmp_path):
    source = bigram_folder(tmp_path / "exported")
    (tmp_path / "square.onnx").write_bytes(parsed("(float[3] x) => (float[3] y) { y = Mul(x, x) }"))
    for words, message in (
        ([source, "--shape", "tokens=3"], "takes no inputs or --shape"),
        ([source / "model.onnx", "--bits", 4], "is for safetensors and GGUF"),
        ([tmp_path / "square.onnx", "--bits", 4], "--bits is for language models"),
        ([tmp_path / "square.onnx", "--context", 4], "language models, and neither genai_config"),
    ):
        done = export(*words)
        assert done.status == 2
        assert message in done.err
    assert not (tmp_path / "out").exists()


@pytest.mark.filterwarnings("default::gpuacc.GpuAccWarning")
def test_settings_that_the_library_does_not_apply_are_named(export, tmp_path):
    done = export(bigram_folder(tmp_path / "odd", no_repeat_ngram_size=3, num_beams=4, typical_p=1))
    assert done.status == 0
    assert "sets no_repeat_ngram_size, num_beams, which the C library does not apply" in done.err
    done = export(bigram_folder(tmp_path / "bad", do_sample=True, temperature="1}; oops"))
    assert done.status == 2
    assert "temperature is" in done.err
