"""Reads tokenizer.json, and changes it as transformers does for the files that lie beside it.

transformers 4 does that on each load. Version 5 saves the changed tokenizer, and marks its config
with the key `backend`.
"""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from gpuacc.errors import ModelError, UnsupportedError
from gpuacc.language.files import read_json, table
from gpuacc.language.vocabulary import Vocabulary, definition_of, surrounded

_Json = dict[str, Any]
_SPACE = "\u2581"
_LISTS = ("additional_special_tokens", "extra_special_tokens")
_USUAL_ROLES = tuple(f"{role}_token" for role in ("bos", "eos", "unk", "sep", "pad", "cls", "mask"))
_CLEANS_UP_BPE = "clean_up_tokenization_spaces_for_bpe_even_though_it_will_corrupt_output"


@dataclass(frozen=True)
class _Family:
    """What a tokenizer class of transformers adds to the files."""

    model_types: tuple[str, ...] = ()
    """The models that get this class when the config names none."""
    roles: Mapping[str, str] = field(default_factory=dict)
    adds_bos: bool | None = None
    """The default of `add_bos_token`, or `None` if the class ignores it and `add_eos_token`."""


def _roles(**names: str) -> dict[str, str]:
    return {f"{role}_token": name for role, name in names.items()}


_END = "<|endoftext|>"
_LLAMA = _Family(
    ("llama", "mistral", "mixtral", "phi3"), _roles(bos="<s>", eos="</s>", unk="<unk>"), True
)
_GPT2_ROLES = _roles(bos=_END, eos=_END, unk=_END)
_FAMILIES = {
    "Llama": _LLAMA,
    "CodeLlama": _Family((), _LLAMA.roles, True),
    "Gemma": _Family(
        ("gemma", "gemma2", "gemma3", "gemma3_text"),
        _roles(bos="<bos>", eos="<eos>", unk="<unk>", pad="<pad>"),
        True,
    ),
    "Cohere": _Family(
        ("cohere", "cohere2"), _roles(bos="<BOS_TOKEN>", eos="<|END_OF_TURN_TOKEN|>"), True
    ),
    "GPTNeoX": _Family(("gpt_neox", "olmo", "stablelm"), _GPT2_ROLES, False),
    "GPT2": _Family(("gpt2", "gpt_neo", "gptj"), _GPT2_ROLES),
    "CodeGen": _Family(("codegen", "phi"), _GPT2_ROLES),
    "Qwen2": _Family(("qwen2", "qwen3"), _roles(eos=_END, unk=_END, pad=_END)),
}


def read_vocabulary(folder: Path) -> Vocabulary:
    path = folder / "tokenizer.json"
    if not (document := read_json(path)):
        raise ModelError(f"{folder} has no tokenizer.json; copy it from the original model")
    try:
        return _configured(document, folder)
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise ModelError(f"{path} or a config beside it is malformed ({error!r})") from None


def _configured(document: _Json, folder: Path) -> Vocabulary:
    config = read_json(folder / "tokenizer_config.json")
    family = _family(config, folder)
    ids = _Ids(document)
    # Use a class's default token only if the vocabulary has it.
    config = {role: name for role, name in family.roles.items() if name in ids} | config
    if "added_tokens_decoder" in config:
        listed = {int(n): token for n, token in table(config, "added_tokens_decoder").items()}
    else:  # Older versions kept these tokens in two more files.
        config = _with_token_map(config, read_json(folder / "special_tokens_map.json"))
        more = read_json(folder / "added_tokens.json").items()
        listed = {int(n): {"content": name} for name, n in more if not ids.is_added(name)}
    roles = _given_roles(config)
    special = [*_special_tokens(config, roles)]
    names = {_name(token) for token in special}
    for _, token in sorted(listed.items()):
        ids.add(token | {"special": token.get("special") or token["content"] in names})
    for token in special:
        if not ids.is_added(_name(token)):
            ids.add((token if isinstance(token, dict) else {"content": token}) | {"special": True})
    document["added_tokens"] = ids.added_tokens()

    named: _Json = {role: _name(token) for role, token in roles.items()}
    if others := config.get("additional_special_tokens"):
        named["additional_special_tokens"] = [*map(_name, others)]
    if "backend" not in config:
        _set_prefix_space(document, config, family)
        _set_ends(document, config, family, named, ids)
    if config.get("fix_mistral_regex") and "p{Lu}" not in json.dumps(document.get("pre_tokenizer")):
        raise UnsupportedError(
            f"{folder}'s tokenizer_config.json sets fix_mistral_regex, which is unsupported; "
            "load the tokenizer with transformers, and save it again"
        )
    # BPE keeps every space, so transformers 5 no longer cleans up after it.
    is_bpe = "merges" in document["model"] and not config.get(_CLEANS_UP_BPE)
    return Vocabulary(
        str(folder / "tokenizer.json"),
        definition_of(document),
        document["added_tokens"],
        named,
        splits_special_tokens=bool(config.get("split_special_tokens")),
        cleans_up_spaces=bool(config.get("clean_up_tokenization_spaces")) and not is_bpe,
    )


class _Ids:
    """The ids of a tokenizer's tokens, while more are added."""

    def __init__(self, document: _Json) -> None:
        vocabulary = document["model"]["vocab"]
        if not isinstance(vocabulary, dict):
            vocabulary = {name: n for n, (name, _) in enumerate(vocabulary)}
        self._added = {token["content"]: token for token in document.get("added_tokens") or ()}
        self._ids = vocabulary | {name: token["id"] for name, token in self._added.items()}
        self._next = max(self._ids.values(), default=-1) + 1

    def __contains__(self, name: str) -> bool:
        return name in self._ids

    def __getitem__(self, name: str) -> int:
        return int(self._ids[name])

    def is_added(self, name: str) -> bool:
        return name in self._added

    def add(self, token: _Json) -> None:
        """Adds a token or sets its flags. A new one gets the next id, whichever its file says."""
        name, is_special = token["content"], bool(token.get("special"))
        if not name:
            return
        if name not in self._ids:
            self._ids[name] = self._next
            self._next += 1
        flags = {flag: bool(token.get(flag)) for flag in ("single_word", "lstrip", "rstrip")}
        flags |= {
            "normalized": bool(token.get("normalized", not is_special)),
            "special": is_special,
        }
        self._added[name] = {"id": self._ids[name], "content": name, **flags}

    def added_tokens(self) -> list[_Json]:
        return sorted(self._added.values(), key=lambda token: token["id"])


def _family(config: _Json, folder: Path) -> _Family:
    name = config.get("tokenizer_class")
    model = {} if name else read_json(folder / "config.json")
    if name := name or model.get("tokenizer_class"):
        return _FAMILIES.get(name.removesuffix("Fast").removesuffix("Tokenizer"), _Family())
    matching = (f for f in _FAMILIES.values() if model.get("model_type") in f.model_types)
    return next(matching, _Family())


def _with_token_map(config: _Json, token_map: _Json) -> _Json:
    """Merges special_tokens_map.json into the config, joining their lists of extra tokens."""
    key = "additional_special_tokens"
    by_name = {_name(token): token for part in (config, token_map) for token in part.get(key) or ()}
    return config | token_map | {key: [*by_name.values()]}


def _given_roles(config: _Json) -> _Json:
    """Returns the token of each role, which is a name or a dict with a name and flags."""
    own = {role: config[role] for role in config if role.endswith("_token")}
    roles = {role: config.get(role) for role in _USUAL_ROLES} | own
    roles |= table(config, "extra_special_tokens")
    return {role: token for role, token in roles.items() if token and isinstance(token, str | dict)}


def _special_tokens(config: _Json, roles: _Json) -> Iterator[Any]:
    """Yields the tokens that the config makes special, in the order in which they get ids."""
    yield from (roles[role] for role in _USUAL_ROLES if role in roles)
    for key in _LISTS:
        tokens = config.get(key) or ()
        yield from tokens.values() if isinstance(tokens, dict) else tokens


def _name(token: Any) -> str:
    return str(token["content"] if isinstance(token, dict) else token)


def _set_ends(document: _Json, config: _Json, family: _Family, named: _Json, ids: _Ids) -> None:
    """Applies `add_bos_token` and `add_eos_token`, which override the tokenizer's own choice."""
    if family.adds_bos is None:
        return
    ends = {}
    for role, default in (("bos_token", family.adds_bos), ("eos_token", False)):
        is_added = config.get(f"add_{role}", default and role in named)
        if is_added and role not in named:
            raise ModelError(f"tokenizer_config.json sets add_{role}, but has no {role}")
        ends[role] = [named[role]] if is_added else []
    document["post_processor"] = surrounded(ends["bos_token"], ends["eos_token"], ids.__getitem__)


def _set_prefix_space(document: _Json, config: _Json, family: _Family) -> None:
    """Applies `add_prefix_space`, and for a SentencePiece tokenizer also `legacy`."""
    adds_space, splitter = config.get("add_prefix_space", False), table(document, "pre_tokenizer")
    if adds_space is None:
        return
    if splitter.get("type") == "ByteLevel":
        document["pre_tokenizer"] = {**splitter, "add_prefix_space": bool(adds_space)}
    steps = json.dumps([document.get("normalizer"), splitter], ensure_ascii=False)
    if not (family is _LLAMA and "add_prefix_space" in config and _SPACE in steps):
        return
    # transformers builds such a tokenizer anew from its SentencePiece model.
    if config.get("legacy") is not False:
        replace = {"type": "Replace", "pattern": {"String": " "}, "content": _SPACE}
        prepend = [{"type": "Prepend", "prepend": _SPACE}] if adds_space else []
        document["normalizer"] = {"type": "Sequence", "normalizers": [*prepend, replace]}
        document["pre_tokenizer"] = None
    else:
        document["normalizer"] = None
        document["pre_tokenizer"] = {
            "type": "Metaspace",
            "replacement": _SPACE,
            "prepend_scheme": "first" if adds_space else "never",
            "split": False,
        }
    strip = [{"type": "Strip", "content": " ", "start": 1, "stop": 0}] if adds_space else []
    restore = {"type": "Replace", "pattern": {"String": _SPACE}, "content": " "}
    decoders = [restore, {"type": "ByteFallback"}, {"type": "Fuse"}, *strip]
    document["decoder"] = {"type": "Sequence", "decoders": decoders}
