"""Finds the tool calls in an answer, in the formats that the usual models write."""

from __future__ import annotations

import ast
import json
import re
from collections.abc import Generator, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeAlias

from gpuacc.language.streams import before_stop, opening

Parameters: TypeAlias = Mapping[str, Mapping[str, Any]]
"""Maps the name of each tool that may be called to the JSON schema of its arguments."""
_Found: TypeAlias = tuple[list[tuple[Any, Any]], int]
"""The names and arguments that some text gives, and where that text ends."""

_TAGS = ("<tool_call>", "<|tool_call|>", "<|tool_call_start|>", "<|python_tag|>", "[TOOL_CALLS]")
_END_TAGS = ("</tool_call>", "<|/tool_call|>", "<|tool_call_end|>", "</function>")
CALL_MARKERS = (*_TAGS, *_END_TAGS, "[ARGS]", "[CALL_ID]")
"""Some tokenizers have these as special tokens, which must then be decoded."""
_STARTS = [gap + tag for tag in (*_TAGS, "<function=") for gap in ("", "\n", "\n\n")]
"""These may start a call anywhere. The line breaks before a call are no part of the content."""
_BARE_STARTS = ("{", "[", "```json")
"""These may start a call only as an answer's first characters."""


def _any_of(*texts: str) -> str:
    return "|".join(map(re.escape, texts))


_START = re.compile(_any_of(*_STARTS))
_BEFORE_CALL = re.compile(rf"(?:\s|{_any_of(*_TAGS, '```json')})*")
_AFTER_CALL = re.compile(rf"(?:\s|;|{_any_of(*_END_TAGS)}|```(?!\w))*")
_NAMED = re.compile(r"<function=([\w.:-]+)>\s*|([\w.:-]+)(?:\[CALL_ID\]\w*)?\[ARGS\]\s*")
_XML_FUNCTION = re.compile(r"<function=([\w.:-]+)>\s*((?:<parameter=.*?)?)</function>", re.DOTALL)
_XML_PARAMETER = re.compile(r"<parameter=([^>]+)>\n?(.*?)\n?</parameter>", re.DOTALL)
_PYTHON_LIST = re.compile(r"\[\s*[\w.]+\(.*\)\s*\]", re.DOTALL)
_CALL_KEYS = {"name", "arguments", "parameters", "type", "id"}
_JSON = json.JSONDecoder(strict=False)


@dataclass(frozen=True)
class Call:
    name: str
    arguments: dict[str, Any]


def before_calls(pieces: Iterator[str]) -> Generator[str, None, str]:
    """Yields the text up to what may be a call. Then reads all the rest, and returns it."""
    start, pieces = opening(pieces, [*_BARE_STARTS, *_STARTS])
    held = "" if start else (yield from before_stop(pieces, _STARTS))
    return held + "".join(pieces)


def split_calls(text: str, tools: Parameters) -> tuple[str, list[Call]]:
    """Returns the text that is no call, and the calls. A broken or unknown call stays text."""
    prose, calls, at = "", list[Call](), 0
    while at < len(text):
        start = _skipped(_BEFORE_CALL, text, at)
        found, end = _calls_at(text, start, tools)
        if found:
            calls += found
            at = _skipped(_AFTER_CALL, text, end)
        else:
            following = _START.search(text, start + 1)
            end = following.start() if following else len(text)
            prose, at = prose + text[at:end], end
    return prose, calls


def _skipped(pattern: re.Pattern[str], text: str, at: int) -> int:
    return match.end() if (match := pattern.match(text, at)) else at


def _calls_at(text: str, at: int, tools: Parameters) -> tuple[list[Call], int]:
    for form in (_json_calls, _named_json, _xml_call, _python_calls):
        with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
            pairs, end = form(text, at, tools)
            if pairs and all(name in tools and isinstance(given, dict) for name, given in pairs):
                json.dumps(pairs, allow_nan=False)  # It raises for NaN, and for Python's sets.
                return [Call(*pair) for pair in pairs], end
    return [], at


def _json_calls(text: str, at: int, tools: Parameters) -> _Found:
    """Reads `{"name": ..., "arguments": ...}` or a list of such, as most models write."""
    value, end = _JSON.raw_decode(text, at)
    pairs = []
    for call in value if isinstance(value, list) else [value]:
        if isinstance(call, dict) and isinstance(call.get("function"), dict):
            call = call["function"]
        if not (isinstance(call, dict) and call.keys() <= _CALL_KEYS):
            return [], at
        given = call.get("arguments", call.get("parameters", {}))
        pairs.append((call.get("name"), _JSON.decode(given) if isinstance(given, str) else given))
    return pairs, end


def _named_json(text: str, at: int, tools: Parameters) -> _Found:
    """Reads Llama 3.1's `<function=name>{...}`, and Mistral's `name[ARGS]{...}`."""
    if not (named := _NAMED.match(text, at)):
        return [], at
    arguments, end = _JSON.raw_decode(text, named.end())
    return [(named[1] or named[2], arguments)], end


def _xml_call(text: str, at: int, tools: Parameters) -> _Found:
    """Reads Qwen3-Coder's tags, where only the tool's schema tells a string from a number."""
    if not (function := _XML_FUNCTION.match(text, at)):
        return [], at
    arguments = dict(_XML_PARAMETER.findall(function[2]))
    for name, value in arguments.items():
        if not _takes_string(tools.get(function[1], {}), name):
            with suppress(ValueError):
                arguments[name] = _JSON.decode({"True": "true", "False": "false"}.get(value, value))
    return [(function[1], arguments)], function.end()


def _takes_string(parameters: Mapping[str, Any], name: str) -> bool:
    with suppress(LookupError, TypeError, AttributeError):
        schema = parameters["properties"][name]
        return any("string" in each.get("type", ()) for each in schema.get("anyOf", [schema]))
    return False


def _python_calls(text: str, at: int, tools: Parameters) -> _Found:
    """Reads `[name(key=value), ...]`, as Llama 3.2 and LFM2 write. No code is run."""
    listed = _PYTHON_LIST.match(text, at)
    if not (listed and isinstance(tree := ast.parse(listed[0], mode="eval").body, ast.List)):
        return [], at
    pairs = []
    for call in tree.elts:
        if not isinstance(call, ast.Call) or call.args or not all(k.arg for k in call.keywords):
            return [], at
        arguments = {keyword.arg: ast.literal_eval(keyword.value) for keyword in call.keywords}
        pairs.append((ast.unparse(call.func), arguments))
    return pairs, listed.end()
