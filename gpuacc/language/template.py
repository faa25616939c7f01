"""Renders chat messages with a model's Jinja template, as transformers does."""

from __future__ import annotations

import json
import secrets
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from functools import lru_cache
from typing import Any, NoReturn, TypeAlias

from jinja2 import Template, nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

from gpuacc.errors import InputError, ModelError

Messages: TypeAlias = Sequence[Mapping[str, Any]]

_LONGEST_RENDERING = 2**24


class ChatTemplate:
    """A model's chat templates.

    `sources` are the templates by name, and `roles` the special tokens that they may use, such as
    `bos_token`.
    """

    def __init__(self, origin: str, sources: Mapping[str, str], roles: Mapping[str, Any]) -> None:
        self._origin, self.sources, self._roles = origin, sources, roles

    def render(self, messages: Messages, /, **options: Any) -> str:
        """Renders messages as text. Options are template variables or `apply_chat_template`'s."""
        check_messages(messages)
        for name in ("tools", "documents"):
            if not (options.get(name) is None or _is_list_of_dicts(options[name])):
                raise InputError(f"{name} is a list of dicts")
        source = self._source(options.pop("chat_template", None), options.get("tools") is not None)
        is_continued = options.pop("continue_final_message", False)
        if is_continued and options.get("add_generation_prompt"):
            raise InputError("continue_final_message and add_generation_prompt exclude each other")
        defaults = {"tools": None, "documents": None, "add_generation_prompt": not is_continued}
        variables = {**self._roles, **defaults, **options}

        def rendered(turns: Messages) -> str:
            try:
                return self._run(source, {**variables, "messages": turns})
            except (InputError, ModelError):
                # Many templates take only plain messages, and need `bos_token` and `eos_token`.
                ends = {"bos_token": "", "eos_token": ""}
                return self._run(source, {**ends, **variables, "messages": [*map(_plain, turns)]})

        return _left_open(rendered, messages) if is_continued else rendered(messages)

    def _source(self, asked: str | None, has_tools: bool) -> str:
        if asked is not None:
            return self.sources.get(asked, asked)
        if not self.sources:
            raise ModelError(f"{self._origin} has no chat template; give the prompt as a string")
        name = "tool_use" if has_tools and "tool_use" in self.sources else "default"
        if name not in self.sources:
            raise InputError(
                f"{self._origin} has no default chat template; set the template option "
                f"chat_template to one of {', '.join(self.sources)}"
            )
        return self.sources[name]

    def _run(self, source: str, variables: Mapping[str, Any]) -> str:
        try:
            text = ""
            for piece in _compiled(source).generate(variables):
                if len(text := text + piece) > _LONGEST_RENDERING:
                    raise OverflowError("its text does not end")
        except InputError:
            raise
        except Exception as error:  # A template is a program, and may fail in any way.
            raise ModelError(f"the chat template of {self._origin} failed: {error}") from None
        return text


def check_messages(messages: Any) -> None:
    if not (_is_list_of_dicts(messages) and all(map(_is_message, messages))):
        raise InputError("a prompt is a string, or a list of dicts with a role and a content")
    for message in messages:
        content = message.get("content")
        for part in () if isinstance(content, str | None) else content:
            kind = str(part.get("type"))
            if any(medium in kind for medium in ("image", "audio", "video", "file")):
                raise InputError(
                    f"a message has a part of type {kind!r}; the model reads only text"
                )


def _is_list_of_dicts(value: Any) -> bool:
    is_list = isinstance(value, Sequence) and not isinstance(value, str | bytes)
    return is_list and all(isinstance(item, Mapping) for item in value)


def _is_message(message: Mapping[str, Any]) -> bool:
    content = message.get("content")
    if not isinstance(message.get("role"), str):
        return False
    if content is None:  # An assistant may only call tools, or only think.
        return len(message) > 1
    return isinstance(content, str) or _is_list_of_dicts(content)


def _plain(message: Mapping[str, Any]) -> dict[str, Any]:
    """Simplifies an OpenAI-style message: content becomes a string, and tool arguments a dict."""
    plain, content = dict(message), message.get("content") or ""
    if not isinstance(content, str) and all(isinstance(part.get("text"), str) for part in content):
        content = "".join(part["text"] for part in content)
    plain["content"] = content
    with suppress(LookupError, TypeError, ValueError):  # Other forms of call are left unchanged.
        plain["tool_calls"] = [
            {
                **call,
                "function": {
                    **call["function"],
                    "arguments": _parsed(call["function"]["arguments"]),
                },
            }
            for call in message["tool_calls"]
        ]
    return plain


def _parsed(arguments: Any) -> Any:
    return json.loads(arguments) if isinstance(arguments, str) else arguments


def _left_open(rendered: Callable[[Messages], str], messages: Messages) -> str:
    """Renders the messages up to the end of the last one's text, so that the model continues it."""
    # The space after the mark shows whether the template trims the text.
    mark = f"end{secrets.randbits(96)}"
    content = messages[-1].get("content") if messages else None
    if isinstance(content, str):
        content += f"{mark} "
    elif content and isinstance(content[-1].get("text"), str):
        content = [*content[:-1], {**content[-1], "text": f"{content[-1]['text']}{mark} "}]
    else:
        raise InputError("continue_final_message needs a last message that ends in text")
    marked = [*messages[:-1], {**messages[-1], "content": content}]
    text, found, rest = rendered(marked).rpartition(mark)
    if not found:
        raise InputError("the chat template leaves out the last message, so it cannot be continued")
    return text if rest.startswith(" ") else text.rstrip()


class _GenerationTag(Extension):
    """`{% generation %}` marks the assistant's words for training, and renders what it holds."""

    tags = {"generation"}  # noqa: RUF012 (Jinja declares it so)

    def parse(self, parser: Parser) -> nodes.Node:
        line = parser.stream.expect("name:generation").lineno
        return nodes.Scope(parser.parse_statements(("name:endgeneration",), True), lineno=line)


def _refuse(message: str) -> NoReturn:
    raise InputError(f"the chat template refuses these messages: {message}")


def _to_json(
    value: Any,
    ensure_ascii: bool = False,
    indent: int | str | None = None,
    separators: tuple[str, str] | None = None,
    sort_keys: bool = False,
) -> str:
    """Replaces Jinja's `tojson`, which escapes HTML and sorts the keys."""
    return json.dumps(
        value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys
    )


def _now(format: str) -> str:
    return datetime.now().strftime(format)


@lru_cache(16)
def _compiled(source: str) -> Template:
    """Compiles a template in a sandbox, with the settings and functions that it was written for."""
    sandbox = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[loopcontrols, _GenerationTag]
    )
    sandbox.globals.update(raise_exception=_refuse, strftime_now=_now)
    sandbox.filters["tojson"] = _to_json
    return sandbox.from_string(source)
