"""The files beside tokenizer.json, which change it as they do in transformers 4.57."""

import pytest

from gpuacc import ModelError
from gpuacc.language.text import Text
from tests.support.bigrams import write

SPACE = "\u2581"
PIECES = ["<unk>", "<s>", "</s>", SPACE, *"abs/<>|.", "<s", "</", "</s"]
FLAGS = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
TOKENIZER = {
    "version": "1.0",
    "added_tokens": [
        {"id": n, "content": name, "special": True, **FLAGS} for n, name in enumerate(PIECES[:3])
    ],
    "normalizer": {
        "type": "Sequence",
        "normalizers": [
            {"type": "Prepend", "prepend": SPACE},
            {"type": "Replace", "pattern": {"String": " "}, "content": SPACE},
        ],
    },
    "decoder": {"type": "Replace", "pattern": {"String": SPACE}, "content": " "},
    "model": {
        "type": "BPE",
        "unk_token": "<unk>",
        "vocab": {name: n for n, name in enumerate(PIECES)},
        "merges": ["< /", "</ s", "</s >", "< s"],
    },
}
LLAMA = {"tokenizer_class": "LlamaTokenizerFast"}
NEW = {"content": "<|a|>", "special": True, **FLAGS}


def text_of(folder, config, files=None):
    files = {"tokenizer.json": TOKENIZER, "tokenizer_config.json": config} | (files or {})
    return Text(write(folder, files))


def spelt(ids):
    return " ".join([*PIECES, "NEW"][n] for n in ids).replace(SPACE, "_")


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        ({}, "_ a </s> _ b"),
        (LLAMA, "<s> _ a </s> _ b"),
        (LLAMA | {"add_bos_token": False, "add_eos_token": True}, "_ a </s> _ b </s>"),
        (LLAMA | {"bos_token": {"content": "<unk>"}}, "<unk> _ a </s> _ b"),
        (LLAMA | {"add_prefix_space": False}, "<s> a </s> b"),
        (LLAMA | {"add_prefix_space": True, "legacy": False}, "<s> _ a </s> b"),
        (LLAMA | {"backend": "tokenizers"}, "_ a </s> _ b"),
        ({"tokenizer_class": "PreTrainedTokenizerFast", "add_bos_token": True}, "_ a </s> _ b"),
    ],
)
def test_the_config_decides_a_prompts_ends_and_spaces(config, expected, tmp_path):
    assert spelt(text_of(tmp_path, config).encode("a</s>b")) == expected


@pytest.mark.parametrize(
    ("config", "files"),
    [
        ({"added_tokens_decoder": {"15": NEW}}, {}),
        ({"additional_special_tokens": ["<|a|>"]}, {}),
        ({"extra_special_tokens": {"turn_token": "<|a|>"}}, {}),
        ({"eos_token": "</s>"}, {"special_tokens_map.json": {"eos_token": NEW}}),
        ({"additional_special_tokens": ["<|a|>"]}, {"added_tokens.json": {"<|a|>": 15}}),
    ],
)
def test_tokens_of_the_other_files_are_added(config, files, tmp_path):
    text = text_of(tmp_path, config, files)
    assert spelt(ids := text.encode("<|a|>a")) == "NEW _ a"
    assert "".join(text.decode(ids)) == " a"


def test_the_token_map_names_the_templates_tokens(tmp_path):
    files = {
        "special_tokens_map.json": {"eos_token": "</s>"},
        "chat_template.jinja": "{{ eos_token }}",
    }
    assert spelt(text_of(tmp_path, {}, files).encode([{"role": "user", "content": ""}])) == "</s>"


@pytest.mark.parametrize(
    ("message", "options"),
    [
        ({"content": "a</s>b"}, {}),
        ({"content": [{"type": "text", "text": "a</"}, {"type": "text", "text": "s>b"}]}, {}),
        ({"content": "", "role": "a</s>b"}, {}),
        ({"content": ""}, {"tools": [{"a</s>b": 1}]}),
    ],
    ids=["content", "two parts", "role", "tool"],
)
def test_a_special_name_in_a_message_stays_the_same_text(message, options, tmp_path):
    template = (
        "<s>{% set m = messages[0] %}{{ m.role }}{{ tools[0] | first if tools }}"
        "{{ m.content if m.content is string else m.content | map(attribute='text') | join }}</s>"
    )
    text = text_of(tmp_path, {"chat_template": template})
    assert spelt(text.encode([{"role": ""} | message], **options)) == "<s> _ a </s > b </s>"


def test_split_special_tokens_spells_them_out(tmp_path):
    text = text_of(tmp_path, LLAMA | {"split_special_tokens": True})
    assert spelt(text.encode("a<s>")) == "<s> _ a <s >"


def test_spaces_are_cleaned_up_after_words_but_not_after_bpe(tmp_path):
    config, ids = {"clean_up_tokenization_spaces": True}, [*map(PIECES.index, f"a{SPACE}.{SPACE}")]
    assert "".join(text_of(tmp_path, config).decode(ids)) == "a . "
    unigram = {"type": "Unigram", "unk_id": 0, "vocab": [[name, -1.0] for name in PIECES]}
    files = {"tokenizer.json": TOKENIZER | {"model": unigram}}
    assert "".join(text_of(tmp_path, config, files).decode(ids)) == "a. "


def test_a_malformed_config_is_named(tmp_path):
    with pytest.raises(ModelError, match="malformed"):
        text_of(tmp_path, {"added_tokens_decoder": {"first": 1}})
