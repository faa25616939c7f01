"""Every program in the docs of the release still runs, on small stand-ins for its files."""

import re
import shutil
import subprocess

import numpy as np
import onnx
import pytest

import gpuacc
from tests.export.harness import Exported
from tests.support.cases import Cases
from tests.support.decoders import Decoder
from tests.support.machine import ROOT, device_for, load, python
from tests.support.onnx_models import parsed

_TEXT = (ROOT / "tests/released_programs.md").read_text("utf-8")
_BLOCKS = re.findall(r"(?s)## (\S+)\n\n```(\w+)\n(.*?)```", _TEXT)
PROGRAMS = [pytest.param(page, code, id=page) for page, kind, code in _BLOCKS if kind == "python"]
(APP,) = (code for _, kind, code in _BLOCKS if kind == "c")

CLASSIFIER = "(float[1, 8] input) => (float[1, 8] logits) {logits = Relu(input)}"
EMBEDDER = """(float[1, 8] input_ids, float[1, 8] attention_mask) => (float[1, 8] y)
    {y = Mul(input_ids, attention_mask)}"""
ENCODER = "(float[1, 8] audio) => (float[1, 8] features) {features = Neg(audio)}"
DECODER = """(float[1, 8] features, float[1, 8] tokens) => (float[1, 8] logits)
    {logits = Add(features, tokens)}"""

ANDROID = """
#include <stdio.h>
#include <stdlib.h>
#include "mobilenet.h"
typedef struct { char *bytes; long length; } AAsset;
enum { AASSET_MODE_BUFFER };
static AAsset *AAssetManager_open(void *assets, const char *name, int mode) {
    static AAsset asset;
    FILE *file = fopen(name, "rb");
    asset.bytes = malloc(1 << 20);
    asset.length = (long)fread(asset.bytes, 1, 1 << 20, file);
    fclose(file);
    return &asset;
}
#define AAsset_getBuffer(asset) (asset)->bytes
#define AAsset_getLength(asset) (asset)->length
#define AAsset_close(asset) free((asset)->bytes)
#define show_problem(message) return fputs(message, stderr), 1
#define show_scores(data, bytes) fwrite(data, 1, bytes, stdout)
static unsigned char pixels[224 * 224 * 3];
int main(void) {
    void *assets = NULL;
    const char *code_cache_dir = ".";
    for (size_t i = 0; i < sizeof pixels; ++i) pixels[i] = i % 251;
"""


def given_names():
    """What the programs take from the text around them."""
    t, row = Cases(), np.ones((1, 8), np.float32)
    shapes = {"x": (2, 1, 3), "h0": (1, 4), "cell0": (1, 4), "w": (16, 3), "r": (16, 4)}
    names = {name: t.input(shape) for name, shape in (shapes | {"bias": (16,)}).items()}
    names |= {"gpuacc": gpuacc, "onnx": onnx, "layers": gpuacc.layers, "net": t.net}
    names |= {"TensorInfo": gpuacc.TensorInfo, "vocabulary": 9, "ids": t.input((3,), "int32")}
    graphs = {"model": CLASSIFIER, "encoder": ENCODER, "decoder": DECODER}
    names |= {name: load(parsed(graph), "CpuAcc") for name, graph in graphs.items()}
    return names | dict.fromkeys(["image", "images", "audio", "tokens", "mask"], row)


@pytest.mark.filterwarnings("ignore::gpuacc.GpuAccWarning")
@pytest.mark.parametrize(("page", "code"), PROGRAMS)
def test_a_python_program(models, tmp_path, monkeypatch, page, code):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GPUACC_DEVICE", str(device_for("GpuAcc").index))
    names, takes_ids = given_names(), "input_ids" in code
    (tmp_path / "resnet50.onnx").write_bytes(parsed(CLASSIFIER))
    (tmp_path / "model.onnx").write_bytes(parsed(EMBEDDER if takes_ids else CLASSIFIER))
    for name in ("model.tflite", "mobilenet.tflite"):
        shutil.copy(models / "micro_speech_int8.tflite", name)
    if takes_ids:
        names["ids"] = names["mask"]
    if page == "compat.md":
        names["image"] = np.zeros((1, 1960), np.int8)
    if page == "tuning.md":  # A stored result would rename the modules that other tests cache.
        monkeypatch.setenv("GPUACC_CACHE_DIR", str(tmp_path))
    if page == "language-models.md":
        (tmp_path / "smollm2").mkdir()
        Decoder(True).write(tmp_path / "smollm2")
    if "compat.install" in code:  # It changes what the whole process imports.
        library = "import onnxruntime\nTextEmbedding = onnxruntime.InferenceSession"
        (tmp_path / "fastembed.py").write_text(library)
        done = python("-c", code + "print(TextEmbedding.__module__)", cwd=tmp_path)
        assert done.stdout.startswith("gpuacc."), done.stderr
    else:
        exec(code, names)


def test_the_android_app(tmp_path):
    graph = """(uint8[1, 224, 224, 3] pixels) => (float[1, 3] scores) <int64[2] axes = {1, 2}>
        {reals = Cast<to = 1>(pixels)  scores = ReduceMean<keepdims = 0>(reals, axes)}"""
    pixels = (np.arange(224 * 224 * 3) % 251).astype(np.uint8).reshape(1, 224, 224, 3)
    Exported(parsed(graph), {"pixels": pixels}, "GpuAcc", tmp_path, "mobilenet", flags="-O0")
    (tmp_path / "app.c").write_text(ANDROID + APP + "}")
    build = ["cc", "app.c", "mobilenet.c", "-o", "app", "-ldl", "-lm"]
    subprocess.run(build, cwd=tmp_path, check=True)
    done = subprocess.run([tmp_path / "app"], cwd=tmp_path, capture_output=True)
    assert done.returncode == 0, done.stderr
    np.testing.assert_allclose(np.frombuffer(done.stdout, "f4"), pixels.mean((0, 1, 2)), 1e-5)
