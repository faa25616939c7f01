"""Answers that are held to a JSON schema."""

import json

import pytest

from gpuacc import InputError, UnsupportedError
from tests.support.bigrams import byte_bigram, on_cpuref, write

SCHEMA = {
    "type": "object",
    "properties": {
        "word": {"type": "string", "maxLength": 5},
        "counts": {"type": "array", "items": {"enum": [1, 20]}, "minItems": 1, "maxItems": 3},
    },
    "required": ["word", "counts"],
    "additionalProperties": False,
}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return on_cpuref(byte_bigram(tmp_path_factory.mktemp("tiny")))


@pytest.mark.parametrize("stop_tokens", [None, ()])
def test_every_sample_fits(model, stop_tokens):
    options = {"json_schema": SCHEMA, "temperature": 30, "top_k": 0, "stop_tokens": stop_tokens}
    answers = ["".join(model.generate("a", seed=seed, **options)) for seed in range(4)]
    for value in map(json.loads, answers):
        assert [*value] == ["word", "counts"] and len(value["word"]) <= 5
        assert 1 <= len(value["counts"]) <= 3 and {*value["counts"]} <= {1, 20}
    assert len({*answers}) == 4


def test_a_stop_token_is_allowed_only_after_a_whole_value(model):
    eager = [([token], 100) for token in model.defaults.values["stop_tokens"]]
    schema = {"type": "integer", "minimum": 100}
    assert len("".join(model.generate("a", json_schema=schema, sequence_bias=eager))) == 3


def test_openais_wrapper_is_taken(model):
    wrapped = {"name": "word", "schema": {"const": "é"}}
    assert "".join(model.generate("a", json_schema=wrapped)) == '"é"'


@pytest.mark.parametrize(
    ("schema", "message"),
    [
        ({"type": "text"}, "Invalid type"),
        ({"uniqueItems": True, "x-guidance": {"lenient": True}}, "uniqueItems"),
        ({"$ref": "other.json"}, "other.json"),
        ({"const": {1}}, "not valid JSON"),
    ],
)
def test_a_schema_that_cannot_be_enforced_is_refused_at_once(model, schema, message):
    with pytest.raises(InputError, match=message):
        model.generate("a", json_schema=schema)


def test_tokenizers_of_other_kinds(tmp_path):
    def answer(decoder):
        pieces = {piece: n for n, piece in enumerate(["\u2581", *'ab",[]'])}
        spaces = {"type": "Replace", "pattern": {"String": " "}, "content": "\u2581"}
        model = {"type": "BPE", "vocab": pieces, "merges": []}
        tokenizer = {"normalizer": spaces, "decoder": decoder, "model": model}
        files = {"tokenizer.json": tokenizer, "tokenizer_config.json": {}}
        loaded = on_cpuref(write(byte_bigram(tmp_path), files))
        return "".join(loaded.generate("a", json_schema={"const": ["a b", "b"]}))

    assert answer({"type": "Metaspace", "replacement": "\u2581"}) == '["a b", "b"]'
    with pytest.raises(UnsupportedError, match="byte-level or a SentencePiece"):
        answer({"type": "WordPiece", "prefix": "##", "cleanup": False})
