"""Finds a language model's decoder and reads its configs, in a folder or in a GGUF file."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gpuacc.errors import InputError, ModelError, UnsupportedError
from gpuacc.frontends.decoders import gguf, safetensors, transformers
from gpuacc.frontends.decoders.gguf_file import Gguf
from gpuacc.frontends.decoders.source import DecoderSource
from gpuacc.frontends.file_kinds import refuse_other_kinds
from gpuacc.frontends.hub import WEIGHT_FILES, is_model_file, local_path
from gpuacc.language.decoder import Decoder, Description, Float16Decoder
from gpuacc.language.files import read_json, table, whole
from gpuacc.language.generation_config import from_genai, from_transformers
from gpuacc.language.gguf_text import defaults_of
from gpuacc.language.settings import Defaults
from gpuacc.runtime.model_file import open_cached

_CONFIGS = ("genai_config.json", "config.json")
_MODEL_NAMES = ("model.onnx", "decoder_model_merged.onnx", "decoder_with_past_model.onnx")
_CONTEXT_KEYS = ("context_length", "max_position_embeddings", "n_positions", "max_seq_len")
_JOINED_TABLES = r'(?i)"multi_?rotary_?cache_?concat_?offset": "([1-9]\d{0,9})"'
_MOST_LAYERS = 1024


@dataclass(frozen=True)
class Folder:
    path: Path
    """The folder of the tokenizer's files."""
    model: Path
    description: Description
    context: int | None
    """The most tokens that the model takes, if its config says."""
    defaults: Defaults
    weights: DecoderSource | None = None
    """The decoder that gpuacc builds, where the model is no ONNX file."""
    metadata: Mapping[str, Any] | None = None
    """A GGUF file's metadata, which has the tokenizer. `path` is then that file."""

    @staticmethod
    def read(source: str | os.PathLike[str], bits: int | None = None) -> Folder:
        """Takes a folder, one model file in it, a GGUF file or a Hub name."""
        path = local_path(source, takes_weights=True)
        if file := gguf_in(path):
            return _of_gguf(file, bits)
        names_weights = _is_weights(path)
        path = path.parent if names_weights else path
        places = _places(path)
        home = _first_with(places, *_CONFIGS)
        if home is None:
            raise _no_config(path)
        genai = read_json(home / "genai_config.json")
        config = table(genai, "model") or read_json(home / "config.json")
        if not config:
            raise _no_config(path)
        is_built = names_weights or _has_only_weights(path)
        weights = _built_decoder(path, config, bits) if is_built else None
        if bits is not None and not weights:
            raise InputError(f"{path} is an ONNX model, and `bits` is for safetensors and GGUF")
        config = {**config, **table(config, "text_config"), **_given(config)}
        decoder = table(config, "decoder")
        _refuse_other_runners(decoder, home / "genai_config.json")
        context = _context(config)
        if isinstance(elsewhere := config.get("tokenizer_dir"), str):
            places = [home / elsewhere, *places]
        model, description = path, Description()
        if not weights:
            model = _model_file(path, home, decoder.get("filename")) if path.is_dir() else path
            _refuse_other_kinds(model)
            described = _described_by_genai if decoder else _described_by_transformers
            description = described(decoder or config)
        return Folder(
            _first_with(places, "tokenizer.json") or home,
            model,
            description,
            context,
            _defaults(
                _first_with(places, "generation_config.json") or home, genai, config, context
            ),
            weights,
        )

    def decoder(self, cache: bool = True, precision: str = "fp32") -> Decoder:
        source = open_cached(self.weights or self.model, cache=cache)
        kind = Float16Decoder if precision == "fp16" else Decoder
        return kind(source, self.model, self.description)


def is_language_model(path: Path) -> bool:
    has_config = path.is_dir() and any(path.glob("*config.json"))
    return has_config or _is_weights(path) or bool(gguf_in(path))


def _is_weights(path: Path) -> bool:
    """Whether a path is the safetensors file or index of a folder that describes its model."""
    is_named = path.name.endswith((".safetensors", ".safetensors.index.json"))
    return is_named and path.is_file() and path.with_name("config.json").exists()


def gguf_in(path: Path) -> Path | None:
    """Returns the path if it is a GGUF file, or a folder's one GGUF model if it has no config."""
    if path.is_dir():
        files = [] if _first_with([path], *_CONFIGS) else sorted(path.glob("*.gguf"))
        firsts = [file for file in files if is_model_file(file.name)]
        if len(firsts) > 1:
            raise ModelError(f"{path} has several models; give one: {_listed(firsts, path)}")
        return firsts[0] if firsts else None
    if path.is_file():  # Reading a pipe would use it up.
        with suppress(OSError), path.open("rb") as file:
            return path if file.read(4) == b"GGUF" else None
    return None


def _of_gguf(path: Path, bits: int | None) -> Folder:
    file = Gguf.read(path)
    weights, metadata = gguf.read_decoder(file, bits), file.metadata
    context = _size(gguf.own_keys(metadata), "context_length")
    defaults = defaults_of(metadata, str(path))
    return Folder(path, path, Description(), context, defaults, weights, metadata)


def _has_only_weights(folder: Path) -> bool:
    """Whether a folder has safetensors, and no exported model that takes their place."""
    is_exported = any(folder.glob("*.onnx")) or any(folder.glob("onnx/*.onnx"))
    return bool(_first_with([folder], *WEIGHT_FILES)) and not is_exported


def _built_decoder(folder: Path, config: Mapping[str, Any], bits: int | None) -> DecoderSource:
    return transformers.read_decoder(folder, config, read_json(folder / safetensors.INDEX), bits)


def _places(path: Path) -> list[Path]:
    """Returns the folders in which configs may lie, nearest first.

    Links are not followed, since the Hub's cache links each file to a blob elsewhere.
    """
    if not path.is_dir():
        _refuse_other_kinds(path)
    folder = path if path.is_dir() else path.parent
    above = folder.parent if folder.name not in ("", "..") else folder / ".."
    return [folder, above] if folder.resolve().name == "onnx" else [folder, folder / "onnx"]


def _refuse_other_kinds(path: Path) -> None:
    """Says what a file is, if it is a GGUF file, a Git LFS pointer or the like."""
    try:
        with path.open("rb") as file:
            refuse_other_kinds(file, str(path))
    except OSError as error:
        raise ModelError(f"cannot read {path}: {error.strerror}") from None


def _first_with(places: Iterable[Path], *names: str) -> Path | None:
    return next((place for place in places for name in names if (place / name).exists()), None)


def _given(config: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in config.items() if value is not None}


def _size(config: Mapping[str, Any], *keys: str) -> int | None:
    """Returns the first of these keys' values that is a whole number above 0."""
    sizes = (whole(config.get(key)) for key in keys)
    return next((size for size in sizes if isinstance(size, int) and size > 0), None)


def _no_config(path: Path) -> ModelError:
    if not path.is_dir():
        return ModelError(f"neither genai_config.json nor config.json lies beside {path}")
    if not any(path.glob("*.onnx")):
        _name_other_contents(path)
    return ModelError(f"{path} has neither genai_config.json nor config.json")


def _model_file(folder: Path, home: Path, named: object) -> Path:
    if isinstance(named, str) and _lies_in(home, Path(named)):
        return home / named
    files = [file for pattern in ("*.onnx", "onnx/*.onnx") for file in sorted(folder.glob(pattern))]
    wanted = [str(named)] if named else _MODEL_NAMES
    if usual := [file for name in wanted for file in files if file.name == name]:
        return usual[0]
    if len(files) == 1 and not named:
        return files[0]
    if files:
        has = "several models, and none is" if len(files) > 1 else "no"
        choices = _listed(files, folder)
        raise ModelError(f"{folder} has {has} {wanted[0]}; give the path of one: {choices}")
    _name_other_contents(folder)
    raise ModelError(
        f"{folder} has no {wanted[0]}; export the model with Optimum or onnxruntime-genai's builder"
    )


def _lies_in(folder: Path, relative: Path) -> bool:
    return not (relative.anchor or ".." in relative.parts) and (folder / relative).is_file()


def _name_other_contents(folder: Path) -> None:
    """Raises an error that says what a folder holds in place of a model, if that is known."""
    patterns = ("*/" * depth + "genai_config.json" for depth in (1, 2, 3))
    if inner := [found.parent for pattern in patterns for found in sorted(folder.glob(pattern))]:
        raise ModelError(f"{folder} has its models in folders; give one: {_listed(inner, folder)}")
    for pattern in ("*.gguf", "*.safetensors", "pytorch_model*.bin"):
        for path in sorted(folder.glob(pattern))[:1]:
            _refuse_other_kinds(path)


def _listed(paths: Sequence[Path], folder: Path) -> str:
    return ", ".join(path.relative_to(folder).as_posix() for path in paths)


def _refuse_other_runners(decoder: Mapping[str, Any], origin: Path) -> None:
    """Refuses the decoders of fixed shapes that onnxruntime-genai runs on NPUs."""
    if decoder.get("pipeline"):
        raise UnsupportedError(f"{origin} splits the decoder into a pipeline, which is unsupported")
    window = table(decoder, "sliding_window")
    for key in ("slide_inputs", "slide_key_value_cache"):
        if window and window.get(key, True):
            raise UnsupportedError(
                f"{origin} has a sliding_window with {key}, which is unsupported"
            )


def _context(config: Mapping[str, Any]) -> int | None:
    """Returns the context length, limited to the positions that the model's graph can handle.

    Some execution providers are told where the long rotary tables start, and the graph built for
    them cannot reach those tables.
    """
    decoder = table(config, "decoder")
    providers = table(decoder, "session_options").get("provider_options")
    offset = re.search(_JOINED_TABLES, json.dumps(providers))
    if offset and "position_ids" not in table(decoder, "inputs"):
        return int(offset[1])
    return _size(config, *_CONTEXT_KEYS)


def _described_by_genai(decoder: Mapping[str, Any]) -> Description:
    inputs, outputs = table(decoder, "inputs"), table(decoder, "outputs")
    names = {role: name for role, name in {**inputs, **outputs}.items() if isinstance(name, str)}
    caches = {}
    for role, past in names.items():
        if role.startswith("past") and (present := names.get(role.replace("past", "present", 1))):
            for layer in map(str, range(_MOST_LAYERS)):
                caches[past.replace("%d", layer)] = present.replace("%d", layer)
    return Description(
        names,
        caches,
        _size(decoder, "num_key_value_heads", "num_attention_heads"),
        _size(decoder, "head_size"),
    )


def _described_by_transformers(config: Mapping[str, Any]) -> Description:
    width, heads = (
        _size(config, "hidden_size", "n_embd"),
        _size(config, "num_attention_heads", "n_head"),
    )
    rope = {**config, **table(config, "rope_scaling"), **table(config, "rope_parameters")}
    is_long_rope = any(rope.get(key) in ("longrope", "su") for key in ("type", "rope_type"))
    return Description(
        heads=_size(config, "num_key_value_heads") or heads,
        head_size=_size(config, "head_dim") or (width and heads and width // heads),
        short_rope_length=_size(rope, "original_max_position_embeddings") if is_long_rope else None,
    )


def _defaults(
    folder: Path, genai: Mapping[str, Any], config: Mapping[str, Any], context: int | None
) -> Defaults:
    """Reads the default settings from genai_config.json, generation_config.json or config.json.

    The first of these files that has settings is used.
    """
    end = {"eos_token_id": config.get("eos_token_id")}
    if search := table(genai, "search"):
        return from_genai(end | _given(search), "genai_config.json", context)
    if generation := read_json(folder / "generation_config.json"):
        merged = generation if generation.get("eos_token_id") is not None else generation | end
        return from_transformers(merged, "generation_config.json", context)
    return from_transformers(_given(config), "config.json", context)
