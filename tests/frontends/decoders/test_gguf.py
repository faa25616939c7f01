"""GGUF files: their tensor types, their decoders and their tokenizers."""

import json
import sys
from unittest.mock import Mock

import gguf
import numpy as np
import pytest
from gguf import GGMLQuantizationType as Type

import gpuacc
from gpuacc import GpuAccError, ModelError, UnsupportedError
from gpuacc.frontends.decoders.gguf_file import Gguf
from gpuacc.frontends.decoders.gguf_types import TYPES
from gpuacc.language.text import Text
from gpuacc.layers import BlockFullyConnected, DequantizeBlocks, Gather
from tests.frontends.decoders.test_safetensors import (
    assert_a_second_process_imports_little,
    assert_right,
)
from tests.support.bigrams import on_cpuref
from tests.support.cases import Cases
from tests.support.checkpoints import CONFIGS, TEXT
from tests.support.commands import command
from tests.support.gguf_files import BYTE_TOKENS, converted, random_blocks, write_file
from tests.support.machine import device_for, exhaustive
from tests.support.schedules import EVERY_FEATURE, has_cpu_kernels, run_with

PACKED = [Type(code) for code, kind in TYPES.items() if kind.format]
SHAPE = (19, 512)


@pytest.mark.parametrize("kind", PACKED, ids=lambda kind: kind.name)
def test_a_type_unpacks_as_the_gguf_package_does_and_stays_small(kind):
    blocks = random_blocks(kind, SHAPE, np.random.default_rng(0))
    weights = TYPES[kind].read(blocks.ravel(), SHAPE)
    actual = weights.format.dequantized(weights.parts[0], weights.parts[1:])
    np.testing.assert_array_equal(actual, gguf.quants.dequantize(blocks, kind))
    assert TYPES[kind].name == kind.name
    assert sum(part.nbytes for part in weights.parts) <= 1.05 * blocks.nbytes


@pytest.mark.parametrize(
    "kinds", [[Type.Q2_K, Type.Q5_K, Type.IQ4_XS], exhaustive(PACKED)], ids=["some", "all"]
)
@pytest.mark.parametrize("name", ["CpuAcc", "GpuAcc", exhaustive("GpuAcc with dots")])
def test_types_stay_packed_in_kernels(name, kinds):
    t = Cases()
    for kind in kinds:
        weights = TYPES[kind].read(random_blocks(kind, SHAPE, t.random).ravel(), SHAPE)
        codes, scales, *tables = weights.parts
        parts = [t.net.constant(part) for part in (codes, scales.astype(np.float32), *tables)]
        for rows in (1, 5):
            # Whole numbers, of which one in 16 is 127, lose nothing when they are quantized.
            x = t.random.integers(-127, 128, (rows, SHAPE[1])).astype(np.float32)
            x[:, ::16] = 127
            layer = BlockFullyConnected(format=weights.format, may_round_input=True)
            t.case(layer, t.fed(x), *parts)
        tokens = t.fed(np.int32([18, 2]))
        rows = (t.add(Gather(0), part, tokens) for part in parts)
        t.case(DequantizeBlocks(format=weights.format), *rows)
    kernels = run_with(t, name.split()[0], **EVERY_FEATURE if "dots" in name else {})
    gemms = [kernel for kernel in kernels if kernel.name.startswith(("gemv_int", "gemm_int"))]
    assert len(gemms) == 2 * len(kinds)
    if name == "CpuAcc" and has_cpu_kernels() and device_for(name).profile.cpu_features:
        assert all(kernel.schedule.dot for kernel in gemms)


@pytest.mark.parametrize("kind", CONFIGS)
def test_each_family(tmp_path, kind):
    assert_right(on_cpuref(write_file(tmp_path / "model.gguf", *converted(kind))), kind)


def test_a_second_process_imports_no_compiler_and_no_bfloat16(tmp_path):
    assert_a_second_process_imports_little(write_file(tmp_path / "model.gguf", *converted("llama")))


def test_shards_are_read_from_any_of_them_and_from_their_folder(tmp_path):
    write_file(tmp_path / "model.gguf", *converted("qwen3"), split_max_tensors=10)
    assert_right(on_cpuref(tmp_path / "model-00002-of-00003.gguf"), "qwen3")
    assert_right(on_cpuref(tmp_path), "qwen3")
    (tmp_path / "model-00003-of-00003.gguf").unlink()
    with pytest.raises(ModelError, match=r"cannot read .*00003-of"):
        on_cpuref(tmp_path)


def test_a_quantized_file_gives_the_logits_of_its_dequantized_weights(tmp_path):
    name, keys, tensors = converted("llama")
    packed = {n: gguf.quants.quantize(x, Type.Q5_1) for n, x in tensors.items() if x.ndim == 2}
    reals = {n: gguf.quants.dequantize(x, Type.Q5_1) for n, x in packed.items()}
    typed = {n: (x, Type.Q5_1) for n, x in packed.items()}
    actual, expected = (
        on_cpuref(write_file(tmp_path / f"{n}.gguf", name, keys, tensors | own)).logits(TEXT)
        for n, own in enumerate((typed, reals))
    )
    np.testing.assert_allclose(actual, expected, 0, 1e-5)


def with_text(tmp_path, **tokenizer):
    name, keys, tensors = converted("llama")
    tensors["token_embd.weight"] = np.resize(tensors["token_embd.weight"], (300, 32))
    keys |= {f"tokenizer.ggml.{key}": value for key, value in tokenizer.items()}
    keys["tokenizer.chat_template"] = "{{ bos_token }}{{ messages[0].content }}<|im_end|>"
    return write_file(tmp_path / "model.gguf", name, keys, tensors)


def byte_level(tmp_path, pre):
    tokens = [*BYTE_TOKENS, "12", "123", "1234", "<s>", "<|im_end|>"]
    kinds = [1] * 259 + [3, 3]
    merges = ["1 2", "12 3", "123 4"]
    options = {"tokens": tokens, "token_type": kinds, "merges": merges, "bos_token_id": 259}
    return with_text(tmp_path, model="gpt2", pre=pre, **options)


@pytest.mark.parametrize(
    ("pre", "pieces"),
    [("llama-bpe", ["<s>", "123", "4"]), ("qwen2", [*"1234"]), ("gpt-2", ["1234"])],
)
def test_each_pre_tokenizer_cuts_digits_its_own_way(tmp_path, pre, pieces):
    tokens = [*BYTE_TOKENS, "12", "123", "1234", "<s>"]
    assert [tokens[n] for n in on_cpuref(byte_level(tmp_path, pre)).tokenize("1234")] == pieces


def test_the_template_and_the_end_tokens_come_from_the_file(tmp_path, monkeypatch, capsys):
    model = on_cpuref(path := byte_level(tmp_path, "qwen2"))
    ids = model.tokenize([{"role": "user", "content": "é <s>"}])
    assert (ids[0], ids[-1], "".join(model.text.decode(ids))) == (259, 260, "é <s>")
    assert (model.context, model.defaults.values["stop_tokens"]) == (64, [260])
    chat = ["chat", path, "--prompt", "hi", "--max-tokens", 2, "--backends", "CpuRef"]
    assert not command(monkeypatch, capsys, *chat).status
    done = command(monkeypatch, capsys, "support", path, "--profile", "mali-g610", "--json")
    assert not done.status and json.loads(done.out)


def test_sentence_pieces_join_by_their_scores(tmp_path):
    pieces = {"▁": -9.0, "a": -9.0, "b": -9.0, "ab": -2.0, "▁a": -1.0, "bb": -3.0}
    tokens = ["<s>", *(f"<0x{n:02X}>" for n in range(256)), *pieces]
    options = {"scores": [0.0] * 257 + [*pieces.values()], "token_type": [3] + [6] * 256 + [1] * 6}
    model = on_cpuref(with_text(tmp_path, model="llama", tokens=tokens, bos_token_id=0, **options))
    ids = model.tokenize("abbabé")
    assert [tokens[n] for n in ids] == ["<s>", "▁a", "bb", "ab", "<0xC3>", "<0xA9>"]
    assert "".join(model.text.decode(ids)) == "abbabé"


def test_what_is_unknown_is_refused_by_name(tmp_path):
    name, keys, tensors = converted("llama")
    odd = {"output.weight": (np.zeros((24, 17), np.uint8), Type.MXFP4)}
    files = {
        "architecture 'mamba'": ("mamba", keys, tensors),
        "llama.expert_count": (name, keys | {"expert_count": 8}, tensors),
        "type MXFP4": (name, keys, tensors | odd),
        "blk.0.attn_sinks": (name, keys, tensors | {"blk.0.attn_sinks": np.zeros(4, "f4")}),
    }
    for n, (message, content) in enumerate(files.items()):
        with pytest.raises(UnsupportedError, match=message):
            on_cpuref(write_file(tmp_path / f"{n}.gguf", *content))
    with pytest.raises(UnsupportedError, match="pre-tokenizer 'novel'"):
        on_cpuref(byte_level(tmp_path, "novel")).tokenize("a")
    with pytest.raises(ModelError, match="GGUF file; run it with `gpuacc chat`"):
        gpuacc.load(tmp_path / "model.gguf")


@pytest.mark.parametrize(
    "change",
    [{"scores": 1}, {"scores": ["a"]}, {"eos_token_id": ["a"]}, {"tokens": "a"}, {"token_type": 1}],
)
def test_a_tokenizers_key_of_another_type_is_refused(tmp_path, change):
    keys = {"model": "llama", "tokens": ["a"], "scores": [0.0], "token_type": [1]}
    with pytest.raises(ModelError, match="is damaged"):
        on_cpuref(with_text(tmp_path, **keys | change)).tokenize("a")


def test_a_large_vocabulary_is_not_kept_as_python_objects(tmp_path):
    pairs = [(first, second) for first in BYTE_TOKENS for second in BYTE_TOKENS[:128]]
    tokens = [*BYTE_TOKENS, *map("".join, pairs)]
    keys = {"tokens": tokens, "merges": [*map(" ".join, pairs)], "token_type": [1] * len(tokens)}
    path = with_text(tmp_path, model="gpt2", pre="gpt-2", **keys)
    before = sys.getallocatedblocks()
    text = Text(path, metadata := Gguf.read(path).metadata)
    assert sys.getallocatedblocks() - before < len(metadata["tokenizer.ggml.tokens"]) / 10
    assert [tokens[n] for n in text.encode("ab")] == ["ab"]


def test_a_panic_of_the_tokenizers_package_is_a_model_error(tmp_path, monkeypatch):
    panic = type("PanicException", (BaseException,), {})("the table is full")
    monkeypatch.setattr("tokenizers.Tokenizer", Mock(**{"from_str.side_effect": panic}))
    with pytest.raises(ModelError, match="not a tokenizer: the table is full"):
        on_cpuref(byte_level(tmp_path, "qwen2")).tokenize("a")


def test_a_kind_of_tokenizer_that_is_a_list_is_refused(tmp_path):
    with pytest.raises(UnsupportedError, match="unsupported tokenizer"):
        on_cpuref(with_text(tmp_path, model=[1, 2])).tokenize("a")


def test_a_count_of_shards_that_is_a_list_is_refused(tmp_path):
    path = write_file(tmp_path / "model.gguf", "split", {"count": [1, 2]}, {})
    with pytest.raises(ModelError, match="count of shards"):
        on_cpuref(path)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("count", [150, exhaustive(5000)])
def test_a_damaged_file_is_read_or_refused(tmp_path, count):
    content, random = byte_level(tmp_path, "qwen2").read_bytes(), np.random.default_rng(0)
    header, refused = content.index(b"rope_freqs") + 50, 0
    for n in range(count):
        changed = bytearray(content[: random.integers(len(content))] if n % 10 == 0 else content)
        # Half of the changes fall on the keys, which come before the long lists of the tokenizer.
        changed[random.integers(min(len(changed), header if n % 2 else 600))] = random.integers(256)
        (path := tmp_path / f"{n}.gguf").write_bytes(changed)
        try:
            model = on_cpuref(path)
            model.logits(model.tokenize("hello"))
        except GpuAccError:
            refused += 1
    assert count / 2 < refused < count
