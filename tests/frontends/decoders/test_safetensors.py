"""Decoders that are built from safetensors give transformers' logits."""

import json

import gguf
import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

import gpuacc
from gpuacc import InputError, ModelError, UnsupportedError
from gpuacc.frontends.decoders.weights import quantized
from gpuacc.runtime import model_file
from tests.support import checkpoints
from tests.support.bigrams import on_cpuref
from tests.support.cases import relative_l2
from tests.support.checkpoints import CONFIGS, TEXT, expected_logits, weights_of
from tests.support.machine import device_for, exhaustive, python


def assert_right(model, kind):
    for length, expected in expected_logits(kind).items():
        np.testing.assert_allclose(model.logits(TEXT[:length]), expected, 0, 1e-5)


@pytest.mark.parametrize("kind", CONFIGS)
def test_each_family(tmp_path, kind):
    model = on_cpuref(checkpoints.write(kind, tmp_path))
    assert_right(model, kind)
    model.reset()
    for length in range(1, len(TEXT) + 1):
        logits = model.logits(TEXT[:length])
    np.testing.assert_allclose(logits, expected_logits(kind)[len(TEXT)], 0, 1e-5)


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        ("llama", "CpuAcc"),
        *(exhaustive(kind, "GpuAcc") for kind in CONFIGS),
        *(exhaustive(kind, "CpuAcc") for kind in CONFIGS if kind != "llama"),
    ],
)
def test_bfloat16_weights_stay_so_in_kernels(tmp_path, kind, name):
    checkpoints.write(kind, tmp_path, ml_dtypes.bfloat16)
    model = gpuacc.load_language_model(tmp_path, backends=[name], device=device_for(name))
    assert_right(model, kind)
    for executable in model.model.executables:
        large = [c.dtype for c in executable.command.constants if c.nbytes > 1000]
        assert set(large) == {np.dtype(np.uint16)}


def assert_a_second_process_imports_little(path):
    code = f"""import sys, gpuacc
gpuacc.load_language_model({str(path)!r}, backends=["CpuAcc"], device="cpu").logits([1, 2])
print([name for name in ("ml_dtypes", "onnx", "mako") if name in sys.modules])"""
    python("-c", code)
    assert python("-c", code).stdout.strip() == "[]"


def test_a_second_process_imports_no_compiler_and_no_bfloat16(tmp_path):
    assert_a_second_process_imports_little(checkpoints.write("llama", tmp_path, ml_dtypes.bfloat16))


def test_shards_and_the_config_of_transformers_5(tmp_path):
    ropes = {
        "full_attention": {"rope_type": "linear", "factor": 8.0, "rope_theta": 1e6},
        "sliding_attention": {"rope_type": "default", "rope_theta": 1e4},
    }
    text = checkpoints.config_of("gemma3_text") | {"rope_scaling": None, "rope_parameters": ropes}
    text["layer_types"] = ["sliding_attention"] * 5 + ["full_attention"]
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "gemma3", "text_config": text}))
    weights = {f"language_model.{name}": x for name, x in weights_of("gemma3_text").items()}
    weights["vision_tower.patches.weight"] = np.zeros(3, np.float32)
    places = {name: f"part{n % 2}.safetensors" for n, name in enumerate(weights)}
    for shard in {*places.values()}:
        save_file({n: x for n, x in weights.items() if places[n] == shard}, tmp_path / shard)
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))
    assert_right(on_cpuref(tmp_path), "gemma3_text")


@pytest.mark.parametrize(("bits", "least", "most"), [(8, 1e-4, 0.02), (4, 0.02, 0.3)])
def test_weights_are_quantized_as_they_are_loaded(tmp_path, bits, least, most):
    checkpoints.write("qwen2", tmp_path)
    model = gpuacc.load_language_model(tmp_path, bits=bits, backends=["CpuRef"])
    assert least < relative_l2(model.logits(TEXT), expected_logits("qwen2")[len(TEXT)]) < most


def test_four_bits_are_nearer_than_q4_0_and_shrink_no_weights():
    weights = np.random.default_rng(0).standard_normal((600, 64), np.float32)
    weights[0] = 0
    packed, kind = quantized(weights, 4), gguf.GGMLQuantizationType.Q4_0
    ours = packed.format.dequantized(packed.parts[0], packed.parts[1:]).reshape(weights.shape)
    theirs = gguf.quants.dequantize(gguf.quants.quantize(weights, kind), kind)
    assert relative_l2(ours, weights) < 0.96 * relative_l2(theirs, weights)
    assert np.vdot(ours, weights) == pytest.approx(np.vdot(weights, weights), rel=1e-4)


def test_the_cache_tells_configs_and_bits_apart(tmp_path, monkeypatch):
    monkeypatch.setattr(model_file, "private_folder", lambda name: tmp_path)

    def folder_of(bits=None, **changes):
        checkpoints.write("mistral", tmp_path, **changes)
        model = gpuacc.load_language_model(tmp_path, bits=bits, backends=["CpuRef"])
        return model.model._source.adapted.folder

    assert len({folder_of(), folder_of(), folder_of(4), folder_of(rope_theta=501.0)}) == 3


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"model_type": "mixtral"}, UnsupportedError, "'mixtral'; gpuacc builds llama"),
        ({"rope_scaling": {"rope_type": "dynamic"}}, UnsupportedError, "'dynamic'"),
        ({"hidden_act": "relu"}, UnsupportedError, "hidden_act is 'relu'"),
        ({"quantization_config": {"bits": 4}}, UnsupportedError, "another tool quantized"),
        ({"num_hidden_layers": 1}, UnsupportedError, "has the weights blk.1"),
        ({"num_hidden_layers": 3}, ModelError, "lacks the weights blk.2"),
        ({"num_hidden_layers": 10**12}, ModelError, "no weights for"),
        ({"intermediate_size": 65}, ModelError, r"as \[.*describes"),
        ({"num_attention_heads": "4"}, ModelError, "config.json"),
        ({"tie_word_embeddings": False}, ModelError, "lacks lm_head"),
    ],
)
def test_what_cannot_be_built_is_named(tmp_path, changes, error, message):
    with pytest.raises(error, match=message):
        on_cpuref(checkpoints.write("llama", tmp_path, **changes))


def test_files_that_are_not_whole(tmp_path):
    path = checkpoints.write("llama", tmp_path) / "model.safetensors"
    content, model = path.read_bytes(), on_cpuref(tmp_path)
    with pytest.raises(InputError, match="an index"):
        model.logits([24])
    path.write_bytes(content[:-5])
    with pytest.raises(ModelError, match="has changed since"):
        model.model.prepare([[n or 3 for n in x.shape] for x in model.model.inputs.values()])
    with pytest.raises(ModelError, match="cut short"):
        on_cpuref(tmp_path)
    path.write_text("version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(ModelError, match="git lfs pull"):
        on_cpuref(tmp_path)
