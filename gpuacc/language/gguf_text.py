"""Makes a tokenizer, chat templates and default settings from a GGUF file's metadata."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpuacc.errors import ModelError, UnsupportedError
from gpuacc.frontends.source import reading
from gpuacc.language.settings import Defaults
from gpuacc.language.vocabulary import Vocabulary, definition_of, surrounded

_Json = dict[str, Any]

_UNKNOWN, _CONTROL, _USER_DEFINED = 2, 3, 4
_SPACE = "\u2581"
_TEMPLATE = "tokenizer.chat_template"
_ROLES = {"bos": "bos", "eos": "eos", "unk": "unknown", "pad": "padding"}
_END_NAMES = {
    *("<|eot_id|>", "<|eom_id|>", "<|end_of_text|>", "<|im_end|>", "<|endoftext|>", "<|end|>"),
    *("<end_of_turn>", "<eos>"),
}
"""A file names one or two tokens that end an answer, though its model may have more."""
_SAMPLING = {"temp": "temperature", "penalty_repeat": "repetition_penalty"}
_SAMPLING |= {name: name for name in ("top_k", "top_p", "min_p")}

_CONTRACTION = "'s|'t|'re|'ve|'m|'ll|'d"
_LEAD, _BLANKS = r"[^\r\n\p{L}\p{N}]?", r"\s*[\r\n]+|\s+(?!\S)|\s+"
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_SIGNS = r" ?[^\s\p{L}\p{N}]+"
_GPT2 = rf"{_CONTRACTION}| ?\p{{L}}+| ?\p{{N}}+|{_SIGNS}|\s+(?!\S)|\s+"


def _plain_words(digits: str) -> str:
    return rf"(?i:{_CONTRACTION})|{_LEAD}\p{{L}}+|{digits}|{_SIGNS}[\r\n]*|{_BLANKS}"


def _cased_words(ending: str, digits: str) -> str:
    words = f"{_LEAD}{_UPPER}*{_LOWER}+{ending}|{_LEAD}{_UPPER}+{_LOWER}*{ending}"
    return rf"{words}|{digits}|{_SIGNS}[\r\n/]*|{_BLANKS}"


@dataclass(frozen=True)
class _Splitter:
    """How a byte-level tokenizer cuts a text into words, before it merges their bytes."""

    patterns: Sequence[str]
    takes_whole_words: bool = False
    """Whether a word that is a token skips the merges. Such tokenizers also start with `bos`."""


_DIGIT, _THREE_DIGITS = r"\p{N}", r"\p{N}{1,3}"
_SPLITTERS = {
    **dict.fromkeys(
        ("llama-bpe", "llama3", "llama-v3", "falcon3"),
        _Splitter([_plain_words(_THREE_DIGITS)], takes_whole_words=True),
    ),
    **dict.fromkeys(("qwen2", "deepseek-r1-qwen"), _Splitter([_plain_words(_DIGIT)])),
    **dict.fromkeys(("smollm", "starcoder", "refact"), _Splitter([_DIGIT, _GPT2])),
    **dict.fromkeys(("dbrx", "smaug-bpe"), _Splitter([_plain_words(_THREE_DIGITS)])),
    "gpt-2": _Splitter([_GPT2]),
    "gpt-4o": _Splitter([_cased_words(f"(?i:{_CONTRACTION})?", _THREE_DIGITS)]),
    "tekken": _Splitter([_cased_words("", _DIGIT)], takes_whole_words=True),
}


def vocabulary_of(metadata: Mapping[str, Any], origin: str) -> Vocabulary:
    keys = _tokenizer_keys(metadata)
    if str(keys.get("model")) not in ("gpt2", "llama"):
        raise UnsupportedError(f"{origin} has the unsupported tokenizer {keys.get('model')!r}")
    with reading(f"the tokenizer of {origin}"):
        tokens = _listed(keys, "tokens")
        ids = {tokens[number]: number for number in reversed(range(len(tokens)))}
        is_bytes = keys["model"] == "gpt2"
        document, adds_bos = _byte_level(keys, ids) if is_bytes else _sentence_piece(keys, ids)
        numbers = {role: keys.get(f"{key}_token_id") for role, key in _ROLES.items()}
        roles = {f"{role}_token": tokens[n] for role, n in numbers.items() if n is not None}
        before, after = (
            [roles[role]] if keys.get(f"add_{role}", usual) and role in roles else []
            for role, usual in (("bos_token", adds_bos), ("eos_token", False))
        )
        document["post_processor"] = surrounded(before, after, ids.__getitem__)
        strips = metadata.get("general.architecture") == "phi3" and not is_bytes
        document["added_tokens"] = _added_tokens(keys, ids, strips)
        return Vocabulary(origin, definition_of(document), document["added_tokens"], roles)


def templates_of(metadata: Mapping[str, Any]) -> dict[str, str]:
    named = {key: text for key, text in metadata.items() if key.startswith(_TEMPLATE)}
    sources = {key.removeprefix(_TEMPLATE)[1:] or "default": text for key, text in named.items()}
    return {name: text for name, text in sources.items() if isinstance(text, str)}


def defaults_of(metadata: Mapping[str, Any], origin: str) -> Defaults:
    keys = _tokenizer_keys(metadata)
    with reading(f"the tokenizer of {origin}"):
        ends = [keys.get(f"{role}_token_id") for role in ("eos", "eot", "eom")]
        ends += [n for n, token in enumerate(keys.get("tokens", ())) if token in _END_NAMES]
        stop_tokens = [token for token in dict.fromkeys(ends) if token is not None]
        others = (f"general.sampling.{key}" for key in ("mirostat", "xtc_probability"))
        unsupported = {key: metadata[key] for key in others if metadata.get(key)}
    sampling = {key: metadata.get(f"general.sampling.{key}") for key in _SAMPLING}
    values = {_SAMPLING[key]: value for key, value in sampling.items() if value is not None}
    values["stop_tokens"] = stop_tokens
    return Defaults(origin, values, unsupported)


def _tokenizer_keys(metadata: Mapping[str, Any]) -> _Json:
    return {key.removeprefix("tokenizer.ggml."): value for key, value in metadata.items()}


def _listed(keys: _Json, name: str) -> list[Any]:
    if not isinstance(keys[name], np.ndarray):
        raise TypeError(f"{name} is not a list")
    return list(keys[name].tolist())


def _byte_level(keys: _Json, ids: Mapping[str, int]) -> tuple[_Json, bool]:
    """Returns the tokenizer, and whether it starts a text with `bos` by default."""
    if not (name := keys.get("pre")):
        raise ModelError("it names no pre-tokenizer; convert the model with a newer llama.cpp")
    if name not in _SPLITTERS:
        known = ", ".join(_SPLITTERS)
        raise UnsupportedError(f"the pre-tokenizer {name!r} is unknown; gpuacc has {known}")
    splitter = _SPLITTERS[name]
    split = {"type": "Split", "behavior": "Isolated", "invert": False}
    to_bytes = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False}
    to_bytes["use_regex"] = False
    steps = [*({**split, "pattern": {"Regex": p}} for p in splitter.patterns), to_bytes]
    model = {"type": "BPE", "vocab": ids, "merges": _listed(keys, "merges")}
    document = {
        "model": model | {"ignore_merges": splitter.takes_whole_words},
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": steps},
        "decoder": to_bytes,
    }
    return document, splitter.takes_whole_words


def _sentence_piece(keys: _Json, ids: Mapping[str, int]) -> tuple[_Json, bool]:
    """SentencePiece joins the pair whose piece has the best score, which is BPE in that order."""
    scores, adds_space = [*map(float, keys["scores"])], bool(keys.get("add_space_prefix", True))
    pieces = sorted(ids, key=lambda piece: -scores[ids[piece]])
    pairs = ((piece[:n], piece[n:]) for piece in pieces for n in range(1, len(piece)))
    merges = [pair for pair in pairs if pair[0] in ids and pair[1] in ids]
    to_mark = {"type": "Replace", "pattern": {"String": " "}, "content": _SPACE}
    to_space = {"type": "Replace", "pattern": {"String": _SPACE}, "content": " "}
    prepend = [{"type": "Prepend", "prepend": _SPACE}] * adds_space
    strip = [{"type": "Strip", "content": " ", "start": 1, "stop": 0}] * adds_space
    decoders = [to_space, {"type": "ByteFallback"}, {"type": "Fuse"}, *strip]
    document = {
        "model": {"type": "BPE", "vocab": ids, "merges": merges, "byte_fallback": True},
        "normalizer": {"type": "Sequence", "normalizers": [*prepend, to_mark]},
        "decoder": {"type": "Sequence", "decoders": decoders},
    }
    return document, True


def _added_tokens(keys: _Json, ids: Mapping[str, int], strips: bool) -> list[_Json]:
    """With `strips`, as in Phi-3, a turn's token takes in the spaces after it."""
    added, kinds = [], _listed(keys, "token_type")
    for token, number in ids.items():
        kind = kinds[number]
        if token and (kind in (_UNKNOWN, _CONTROL, _USER_DEFINED) or token in _END_NAMES):
            flags = dict.fromkeys(("single_word", "lstrip", "normalized"), False)
            flags["special"] = bool(kind != _USER_DEFINED or token in _END_NAMES)
            flags["rstrip"] = strips and token not in ("<unk>", "<s>", "<|endoftext|>")
            added.append({"id": number, "content": token, **flags})
    return sorted(added, key=lambda token: token["id"])
