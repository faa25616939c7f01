"""From text and chat messages to tokens, and back."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any, NoReturn, TypeAlias

from gpuacc.errors import InputError, ModelError
from gpuacc.language.folder import read_json, read_text

try:
    from jinja2.sandbox import ImmutableSandboxedEnvironment
    from tokenizers import Tokenizer
except ImportError as error:
    raise InputError(
        f"text needs the package {error.name}; install gpuacc with its extra, as "
        "`pip install '.[language]'` does in a checkout"
    ) from None

Messages: TypeAlias = Sequence[Mapping[str, Any]]

_BREAK = "\U0010fffe"
"""No text has this character. It marks where a special token's name is cut in two."""
_LONGEST_RENDERING = 2**24


class Text:
    def __init__(self, folder: Path) -> None:
        if not (document := read_json(path := folder / "tokenizer.json")):
            raise ModelError(f"{folder} has no tokenizer.json; copy it from the original model")
        try:
            read: Any = Tokenizer.from_str(
                json.dumps(document | {"truncation": None, "padding": None})
            )
            # Version 1 added this step, and transformers still holds its users to version 0.
            self._tokenizer = read.compile() if hasattr(read, "compile") else read
        except Exception as error:  # The package raises nothing more specific.
            raise ModelError(f"{path} is not a tokenizer: {error}") from None
        self._folder, self._config = folder, read_json(folder / "tokenizer_config.json")
        added = document.get("added_tokens") or ()
        names = (re.escape(token["content"]) for token in added if token.get("special"))
        self._special = re.compile("|".join(names) or "(?!)")
        template = read_text(folder / "chat_template.jinja") or self._config.get("chat_template")
        if isinstance(template, list):
            template = next((t["template"] for t in template if t["name"] == "default"), None)
        self.template: str | None = template

    def encode(self, prompt: str | Messages) -> list[int]:
        is_plain = isinstance(prompt, str)
        pieces = [prompt] if isinstance(prompt, str) else self._rendered(prompt).split(_BREAK)
        try:
            encoded = [self._tokenizer.encode(text, add_special_tokens=is_plain) for text in pieces]
        except (TypeError, UnicodeError):
            raise InputError("the text is not valid Unicode") from None
        return [token for piece in encoded for token in piece.ids]

    def decode(self, tokens: Iterable[int], prompt: Sequence[int] = ()) -> Iterator[str]:
        """Whole characters. After a `prompt`, the first piece keeps its leading space."""
        decode = partial(self._tokenizer.decode, skip_special_tokens=True)
        said, unsaid = list(prompt), []
        for token in tokens:
            unsaid.append(token)
            piece = decode(said + unsaid)[len(decode(said)) :]
            if piece and not piece.endswith("\N{REPLACEMENT CHARACTER}"):
                yield piece
                said, unsaid = unsaid, []

    def _rendered(self, messages: Messages) -> str:
        if not (isinstance(messages, Sequence) and all(map(_is_message, messages))):
            raise InputError("a prompt is a string, or a list of dicts with a role and a content")
        if not self.template:
            raise ModelError(f"{self._folder} has no chat template; give the prompt as a string")
        # A message that names a special token must not end its own turn.
        defused = [
            {**m, "content": self._special.sub(lambda s: s[0][0] + _BREAK + s[0][1:], m["content"])}
            for m in messages
        ]
        tokens = {
            name: value.get("content") if isinstance(value, dict) else value or ""
            for name, value in self._config.items()
            if name.endswith("_token")
        }
        try:
            template = _sandbox().from_string(self.template)
            text = ""
            for piece in template.generate(messages=defused, add_generation_prompt=True, **tokens):
                if len(text := text + piece) > _LONGEST_RENDERING:
                    raise OverflowError("its text does not end")
        except InputError:
            raise
        except Exception as error:  # A template is a program, and may fail in any way.
            raise ModelError(f"the chat template of {self._folder} failed: {error}") from None
        return text


def _is_message(message: object) -> bool:
    keys = ("role", "content")
    return isinstance(message, Mapping) and all(isinstance(message.get(key), str) for key in keys)


def _sandbox() -> ImmutableSandboxedEnvironment:
    """With the settings and the functions that templates are written for."""

    def refuse(message: str) -> NoReturn:
        raise InputError(f"the chat template refuses these messages: {message}")

    sandbox = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    sandbox.globals.update(raise_exception=refuse, strftime_now=datetime.now().strftime)
    sandbox.filters["tojson"] = lambda value, **style: json.dumps(
        value, ensure_ascii=False, **style
    )
    return sandbox
