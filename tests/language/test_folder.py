"""Finding a decoder and its configs, in folders as builders write them and as the Hub has them."""

import numpy as np
import pytest

import gpuacc
from gpuacc import ModelError, UnsupportedError
from tests.support.bigrams import bigram, on_cpuref, write
from tests.support.onnx_models import OnnxModel

COUNTS, REPEATS = bigram(np.roll(np.eye(6), 1, 1)), bigram(np.eye(6))
CONFIG = {"config.json": {"model_type": "llama"}}
POINTER = "version https://git-lfs.github.com/spec/v1\n"


def tokens(path):
    return list(on_cpuref(path).generate_tokens([0], max_tokens=3))


def genai(**decoder):
    return {"genai_config.json": {"model": {"context_length": 64, "decoder": decoder}}}


def test_one_file_of_several_loads_with_its_repositorys_configs(tmp_path, monkeypatch):
    files = {"onnx/model_q4.onnx": COUNTS, "onnx/model_fp16.onnx": REPEATS}
    write(tmp_path, files | CONFIG | {"generation_config.json": {"eos_token_id": 3}})
    assert tokens(tmp_path / "onnx/model_q4.onnx") == [1, 2]
    with pytest.raises(ModelError, match=r"several models.*onnx/model_fp16.onnx, onnx/model_q4"):
        on_cpuref(tmp_path)
    monkeypatch.chdir(tmp_path / "onnx")
    assert tokens("model_fp16.onnx") == [0, 0, 0]


def test_a_model_may_be_kept_out_of_the_cache(tmp_path, monkeypatch):
    (modules := tmp_path / "modules").mkdir()
    monkeypatch.setattr("gpuacc.runtime.model_file.private_folder", lambda name: modules)
    folder = write(tmp_path / "model", CONFIG | {"model.onnx": COUNTS})
    for cache in (False, True):
        model = gpuacc.load_language_model(folder, cache=cache, backends=["CpuRef"])
        assert (model.logits([0]).argmax(), any(modules.iterdir())) == (1, cache)


def test_a_link_into_the_hubs_blobs_keeps_its_folder(tmp_path):
    snapshot = write(tmp_path / "snapshot", CONFIG)
    write(tmp_path, {"blobs/ab12": COUNTS})
    try:
        (snapshot / "model.onnx").symlink_to(tmp_path / "blobs/ab12")
    except OSError:
        pytest.skip("this account cannot make links")
    assert tokens(snapshot / "model.onnx") == tokens(snapshot) == [1, 2, 3]


@pytest.mark.parametrize(
    "files",
    [
        CONFIG | {"onnx/model.onnx": COUNTS, "onnx/model_q4.onnx": REPEATS},
        CONFIG | {"decoder_model_merged.onnx": COUNTS, "decoder_model.onnx": REPEATS},
        genai(filename="cpu/int4.onnx") | {"cpu/int4.onnx": COUNTS, "model.onnx": REPEATS},
        {"onnx/config.json": {"n_positions": 9}, "onnx/only.onnx": COUNTS},
    ],
)
def test_a_folder_gives_its_usual_model(files, tmp_path):
    assert tokens(write(tmp_path, files)) == [1, 2, 3]


@pytest.mark.parametrize(
    "config",
    [
        {"config.json": {"max_position_embeddings": 1024.0}},
        {"config.json": '\ufeff{"n_positions": 1024}'},
        {"config.json": {"text_config": {"max_position_embeddings": 1024}}},
        {"genai_config.json": {"model": {"context_length": 1024.0}}},
    ],
)
def test_the_context_is_found(config, tmp_path):
    assert on_cpuref(write(tmp_path, config | {"model.onnx": COUNTS})).context == 1024


def test_long_tables_that_only_a_provider_reaches_end_the_context(tmp_path):
    options = {"provider_options": [{"webgpu": {"multiRotaryCacheConcatOffset": "16"}}]}
    assert (
        on_cpuref(write(tmp_path, genai(session_options=options) | {"model.onnx": COUNTS})).context
        == 16
    )


@pytest.mark.parametrize(
    ("files", "given", "message"),
    [
        ({}, "", "neither genai_config.json nor config.json"),
        ({"model.onnx": COUNTS}, "model.onnx", "config.json lies beside"),
        ({}, "absent", "cannot read"),
        ({"config.json": "{"}, "", "config.json is not valid JSON"),
        (CONFIG, "", "has no model.onnx"),
        ({"cpu/int4/genai_config.json": {}} | CONFIG, "", "give one: cpu/int4"),
        ({"model.gguf": "GGUF\3"}, "model.gguf", "header is cut short"),
        ({"model.gguf": "GGUF\3"}, "", "header is cut short"),
        (CONFIG | {"model.safetensors": "\2" + "\0" * 7 + "{}"}, "", "lacks lm_head"),
        (CONFIG | {"model.onnx": POINTER}, "", "is a Git LFS pointer"),
        ({"config.json": POINTER}, "", "is a Git LFS pointer"),
        ({"config.json": "<!DOCTYPE html>"}, "", "is a web page"),
    ],
)
def test_what_is_wrong_with_a_folder_is_named(files, given, message, tmp_path):
    with pytest.raises(ModelError, match=message):
        on_cpuref(write(tmp_path, files) / given)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (CONFIG, "takes 'x0', so it is no plain text decoder"),
        (genai(pipeline=[{}]), "pipeline"),
        (genai(sliding_window={"window_size": 64}), "slide_inputs"),
    ],
)
def test_other_kinds_of_model_are_refused_by_name(config, message, tmp_path):
    m = OnnxModel()
    m.case("Relu", m.input(2))
    with pytest.raises(UnsupportedError, match=message):
        on_cpuref(write(tmp_path, config | {"model.onnx": m.proto()}))
