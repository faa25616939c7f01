"""Hub names, against a mock of the Hub's library."""

from pathlib import Path
from types import SimpleNamespace

import huggingface_hub.errors
import pytest

import gpuacc
from gpuacc import InputError, ModelError
from gpuacc.frontends.hub import local_path
from tests.support.onnx_models import parsed

CHAT = [
    *("README.md", "config.json", "tokenizer.json", "model.safetensors", "training_args.bin"),
    *("onnx/model.onnx", "onnx/model.onnx_data", "onnx/model_q4.onnx"),
]
SHARDED = ["model.safetensors.index.json", "model-1-of-1.safetensors", "consolidated.safetensors"]
EXPORTED = ["cpu/genai_config.json", "cpu/phi.onnx", "cpu/phi.onnx.data", "cuda/phi.onnx"]
SHARDS = [f"big-0000{n}-of-00002.gguf" for n in (1, 2)]


@pytest.fixture
def hub(monkeypatch, tmp_path):
    hub = SimpleNamespace(files=[], fetched=[], error=None)

    def model_info(name):
        if hub.error:
            raise hub.error
        return SimpleNamespace(siblings=[SimpleNamespace(rfilename=file) for file in hub.files])

    def snapshot_download(name, allow_patterns, local_files_only=False):
        if local_files_only and not hub.fetched:
            raise huggingface_hub.errors.LocalEntryNotFoundError("nothing")
        hub.fetched += allow_patterns
        for file in allow_patterns:
            (tmp_path / file).parent.mkdir(exist_ok=True)
            (tmp_path / file).write_bytes(parsed("(float[2] x) => (float[2] y) {y = Neg(x)}"))
        return tmp_path

    monkeypatch.setattr(huggingface_hub, "model_info", model_info)
    monkeypatch.setattr(huggingface_hub, "snapshot_download", snapshot_download)
    return hub


@pytest.mark.parametrize(
    ("files", "path", "model", "fetched"),
    [
        (CHAT, "", "model.safetensors", CHAT[1:4]),
        (SHARDED, "", SHARDED[0], SHARDED[:-1]),
        (EXPORTED, "/cpu", "cpu", EXPORTED[:-1]),
        (CHAT, "/onnx/model.onnx", "onnx/model.onnx", [*CHAT[1:3], *CHAT[5:7]]),
        (["README.md", "mmproj-f16.gguf", *SHARDS], "", SHARDS[0], SHARDS),
        (["q4.gguf", "q8.gguf"], "/q8.gguf", "q8.gguf", ["q8.gguf"]),
    ],
)
def test_only_the_models_files_are_fetched(hub, tmp_path, files, path, model, fetched):
    hub.files = files
    assert local_path(Path(f"hf://own/name{path}"), takes_weights=True) == tmp_path / model
    assert sorted(hub.fetched) == sorted(fetched)


def test_a_model_that_was_fetched_loads_with_no_network(hub):
    hub.files, hub.error = ["tiny.onnx"], ConnectionError("no route")
    with pytest.raises(ModelError, match="cannot fetch own/name: no route"):
        gpuacc.load("hf://own/name", backends=["CpuRef"])
    for hub.error in (None, ConnectionError("no route")):
        assert list(gpuacc.load("hf://own/name", backends=["CpuRef"]).outputs) == ["y"]


def test_errors_say_what_to_do(hub):
    hub.files = CHAT
    with pytest.raises(ModelError, match=r"(?s)several.*hf://own/name/onnx/model_q4.onnx"):
        gpuacc.load("hf://own/name")
    with pytest.raises(ModelError, match="holds none"):
        gpuacc.load("hf://own/name/other.onnx")
    with pytest.raises(InputError, match="OWNER/NAME"):
        gpuacc.load("hf://name")
    hub.error = huggingface_hub.errors.GatedRepoError.__new__(huggingface_hub.errors.GatedRepoError)
    with pytest.raises(ModelError, match=r"gated.*hf auth login"):
        gpuacc.load("hf://own/name")
    assert not hub.fetched
