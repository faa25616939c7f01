"""Converts between text or chat messages and tokens, using the files that transformers saves."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gpuacc.errors import InputError, ModelError, missing_extra
from gpuacc.language.files import read_json, read_text
from gpuacc.language.gguf_text import templates_of, vocabulary_of

try:
    from gpuacc.language.template import ChatTemplate, Messages, check_messages
    from gpuacc.language.tokenizer import Tokenizer
    from gpuacc.language.tokenizer_config import read_vocabulary
except ImportError as error:
    raise missing_extra("text", error, "language") from None

if TYPE_CHECKING:
    from gpuacc.language.schemas import Schemas


class Text:
    """A tokenizer and a chat template. They come from a folder, or from a GGUF file."""

    def __init__(self, path: Path, metadata: Mapping[str, Any] | None = None) -> None:
        if metadata is None:
            vocabulary, templates = read_vocabulary(path), _templates(path)
        else:
            vocabulary, templates = vocabulary_of(metadata, str(path)), templates_of(metadata)
        self._vocabulary, self.tokenizer = vocabulary, Tokenizer(vocabulary)
        self.template = ChatTemplate(str(path), templates, vocabulary.roles)

    @cached_property
    def schemas(self) -> Schemas:
        """The compiler of JSON schemas for this tokenizer, which takes up to a second to make."""
        from gpuacc.language.schemas import Schemas

        return Schemas(self._vocabulary)

    def encode(self, prompt: str | Messages, /, **options: Any) -> list[int]:
        """Returns the tokens of a string, or of messages with their template's options."""
        if isinstance(prompt, str):
            if given := [name for name, value in options.items() if value is not None]:
                raise InputError(f"{given[0]} is for the chat template, which only messages use")
            return self.tokenizer.encode(prompt, is_whole=True)
        check_messages(prompt)
        # A message, a tool or a document that names a special token must not end its own turn.
        options |= {n: self._quoted(options[n]) for n in ("tools", "documents") if n in options}
        text = self.template.render(self._quoted(prompt), **options)
        return self.tokenizer.encode(text, is_whole=False)

    def decode(
        self, tokens: Iterable[int], prompt: Sequence[int] = (), shown: Collection[str] = ()
    ) -> Iterator[str]:
        """Yields the text in whole characters. After a `prompt`, a leading space is kept.

        Special tokens are left out, except for those whose names are in `shown`.
        """
        return self.tokenizer.decode(tokens, prompt, shown)

    def through_stop(
        self, tokens: Iterable[int], prompt: Sequence[int], stops: Sequence[str]
    ) -> Iterator[int]:
        """Yields the tokens up to and including the one that completes a stop string."""
        longest, recent = max(map(len, stops)), ""
        for token, piece in self.tokenizer.pieces(tokens, prompt):
            yield token
            recent = recent[-longest:] + piece
            if any(stop in recent for stop in stops):
                return

    def _quoted(self, value: Any, is_continued: bool = False) -> Any:
        """Returns a copy in which the tokenizer reads every string as plain text."""
        if isinstance(value, str):
            return self.tokenizer.quoted(value, is_continued)
        if isinstance(value, Mapping):
            return {
                self._quoted(key): self._quoted(item, is_continued and key == "text")
                for key, item in value.items()
            }
        if isinstance(value, list | tuple):
            last = len(value) - 1
            return [
                self._quoted(x, n < last and isinstance(x, Mapping)) for n, x in enumerate(value)
            ]
        return value


def _templates(folder: Path) -> dict[str, str]:
    """Returns the templates by name. Files of their own take the place of those in a config."""
    files = {path.stem: path for path in sorted(folder.glob("additional_chat_templates/*.jinja"))}
    files["default"] = folder / "chat_template.jinja"
    if sources := {name: text for name, path in files.items() if (text := read_text(path))}:
        return sources
    configs = (read_json(folder / name) for name in ("tokenizer_config.json", "chat_template.json"))
    match next(filter(None, (config.get("chat_template") for config in configs)), {}):
        case str(source):
            return {"default": source}
        case dict(sources):
            return sources
        case list(items) if all(
            isinstance(x, dict) and {"name", "template"} <= {*x} for x in items
        ):
            return {str(item["name"]): item["template"] for item in items}
    raise ModelError(f"the chat_template of {folder} is neither a string nor a list of named ones")
