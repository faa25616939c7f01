"""The folder that onnxruntime-genai's builder or Optimum writes for a decoder."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gpuacc.errors import ModelError

_MODEL_NAMES = ("model.onnx", "decoder_model_merged.onnx")
_CONTEXT_KEYS = ("context_length", "max_position_embeddings", "n_positions")


@dataclass(frozen=True)
class Folder:
    path: Path
    model: Path
    context: int | None
    """The most tokens that the model takes, if its config says."""
    stop_tokens: frozenset[int]
    sampling: Mapping[str, Any]
    """The `temperature`, `top_k` and `top_p` that its authors chose."""

    @staticmethod
    def read(path: Path) -> Folder:
        if not path.is_dir():
            raise ModelError(f"{path} is not a folder; give the one that holds the exported model")
        genai = read_json(path / "genai_config.json")
        config = _table(genai, "model") or read_json(path / "config.json")
        if not config:
            raise ModelError(f"{path} has neither genai_config.json nor config.json")
        search = _table(genai, "search") or read_json(path / "generation_config.json")
        stops = search.get("eos_token_id", config.get("eos_token_id"))
        stops = stops if isinstance(stops, list) else [stops]
        contexts = (config.get(key) for key in _CONTEXT_KEYS)
        chosen = {
            k: search[k] for k in ("temperature", "top_k", "top_p") if search.get(k) is not None
        }
        return Folder(
            path,
            _model_file(path, _table(config, "decoder").get("filename")),
            next((size for size in contexts if isinstance(size, int)), None),
            frozenset(token for token in stops if isinstance(token, int)),
            {"temperature": 1.0} | chosen
            if search.get("do_sample")
            else chosen | {"temperature": 0},
        )


def read_text(path: Path) -> str | None:
    """`None` if there is no such file."""
    try:
        return path.read_text("utf-8-sig")
    except FileNotFoundError:
        return None
    except (OSError, UnicodeError) as error:
        raise ModelError(f"cannot read {path}: {error}") from None


def read_json(path: Path) -> dict[str, Any]:
    """Empty if there is no such file."""
    try:
        document = json.loads("{}" if (text := read_text(path)) is None else text)
    except (ValueError, RecursionError) as error:
        raise ModelError(f"{path} is not valid JSON: {error}") from None
    if not isinstance(document, dict):
        raise ModelError(f"{path} does not hold a JSON object")
    return document


def _table(document: Mapping[str, Any], key: str) -> Mapping[str, Any]:
    return value if isinstance(value := document.get(key), dict) else {}


def _model_file(folder: Path, named: object) -> Path:
    files = sorted(file for pattern in ("*.onnx", "onnx/*.onnx") for file in folder.glob(pattern))
    wanted = [named] if named else _MODEL_NAMES
    if usual := [file for file in files if file.name in wanted] or files * (not named):
        if len(usual) == 1 or usual[0].name in wanted:
            return usual[0]
        names = ", ".join(str(file.relative_to(folder)) for file in usual)
        raise ModelError(f"{folder} has several models, and none is model.onnx: {names}")
    raise ModelError(
        f"{folder} has no {wanted[0]}; export the model with Optimum or onnxruntime-genai's builder"
    )
