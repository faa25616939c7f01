"""Writes an answer's events as OpenAI's response objects, whole or in chunks."""

from __future__ import annotations

import json
import secrets
import string
import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from gpuacc.serve.answers import End, Event, Piece
from gpuacc.serve.tool_calls import Call

_Json = dict[str, Any]


class Writer(ABC):
    """Writes one response."""

    id_prefix: str
    whole_object: str
    chunk_object: str

    def __init__(self, model: str, streams_usage: bool) -> None:
        self._heading = {"id": f"{self.id_prefix}-{_new_id(24)}", "created": int(time.time())}
        self._heading["model"] = model
        self._streams_usage = streams_usage
        self._ends: list[End] = []

    def whole(self, events: Iterable[Event]) -> _Json:
        choices, parts = [], list[Piece | Call]()
        for event in events:
            if isinstance(event, End):
                choices.append(self._choice(self._whole_fields(parts), event))
                parts = []
            else:
                parts.append(event)
        usage = self._usage()
        return {**self._heading, "object": self.whole_object, "choices": choices, "usage": usage}

    def chunks(self, events: Iterable[Event]) -> Iterator[_Json]:
        for event in events:
            for fields in self._chunk_fields(event):
                yield self._chunk([self._choice(fields, None)], None)
            if isinstance(event, End):
                yield self._chunk([self._choice(self._last_fields(), event)], None)

    def last_chunks(self) -> list[_Json]:
        return [self._chunk([], self._usage())] if self._streams_usage else []

    @abstractmethod
    def _whole_fields(self, parts: Sequence[Piece | Call]) -> _Json:
        """Returns the fields that hold a whole choice's text."""

    @abstractmethod
    def _chunk_fields(self, event: Event) -> Iterator[_Json]:
        """Yields the fields of each chunk that an event gives, but for a choice's last."""

    @abstractmethod
    def _last_fields(self) -> _Json:
        """Returns the fields of the chunk that gives the reason for a choice's end."""

    def _choice(self, fields: _Json, end: End | None) -> _Json:
        choice = {"index": len(self._ends), **fields, "logprobs": None}
        if end:
            self._ends.append(end)
        return choice | {"finish_reason": end and end.reason}

    def _chunk(self, choices: list[_Json], usage: _Json | None) -> _Json:
        chunk = {**self._heading, "object": self.chunk_object, "choices": choices}
        return chunk | {"usage": usage} if self._streams_usage else chunk

    def _usage(self) -> _Json:
        read = sum(end.prompt_tokens for end in self._ends)
        written = sum(end.completion_tokens for end in self._ends)
        cached = sum(end.cached_tokens for end in self._ends)
        return {
            "prompt_tokens": read,
            "completion_tokens": written,
            "total_tokens": read + written,
            "prompt_tokens_details": {"cached_tokens": cached},
        }


class ChatWriter(Writer):
    id_prefix, whole_object, chunk_object = "chatcmpl", "chat.completion", "chat.completion.chunk"
    _calls: int | None = None
    """The calls that the current choice has streamed, or `None` before its first chunk."""

    def _whole_fields(self, parts: Sequence[Piece | Call]) -> _Json:
        message: _Json = {"role": "assistant", "content": _text(parts), "refusal": None}
        if thoughts := _text(parts, is_thought=True):
            message["reasoning_content"] = thoughts
        if calls := [_tool_call(part) for part in parts if isinstance(part, Call)]:
            message |= {"content": message["content"] or None, "tool_calls": calls}
        return {"message": message}

    def _chunk_fields(self, event: Event) -> Iterator[_Json]:
        if self._calls is None:
            self._calls = 0
            yield {"delta": {"role": "assistant", "content": ""}}
        if isinstance(event, Piece):
            yield {"delta": {"reasoning_content" if event.is_thought else "content": event.text}}
        elif isinstance(event, Call):
            yield {"delta": {"tool_calls": [{"index": self._calls, **_tool_call(event)}]}}
            self._calls += 1

    def _last_fields(self) -> _Json:
        self._calls = None
        return {"delta": {}}


class CompletionWriter(Writer):
    id_prefix, whole_object, chunk_object = "cmpl", "text_completion", "text_completion"

    def _whole_fields(self, parts: Sequence[Piece | Call]) -> _Json:
        return {"text": _text(parts)}

    def _chunk_fields(self, event: Event) -> Iterator[_Json]:
        if isinstance(event, Piece):
            yield {"text": event.text}

    def _last_fields(self) -> _Json:
        return {"text": ""}


def _text(parts: Iterable[Piece | Call], is_thought: bool = False) -> str:
    return "".join(p.text for p in parts if isinstance(p, Piece) and p.is_thought == is_thought)


def _tool_call(call: Call) -> _Json:
    function = {"name": call.name, "arguments": json.dumps(call.arguments, ensure_ascii=False)}
    # Mistral's templates refuse any id but nine letters and digits.
    return {"id": _new_id(9), "type": "function", "function": function}


def _new_id(length: int) -> str:
    return "".join(secrets.choice(string.ascii_letters + string.digits) for _ in range(length))
