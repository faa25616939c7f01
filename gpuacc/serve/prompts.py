"""Turns a chat request's messages and tools into the model's tokens."""

from __future__ import annotations

import json
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from gpuacc.errors import GpuAccError, ModelError
from gpuacc.language import LanguageModel
from gpuacc.serve.errors import ApiError
from gpuacc.serve.requests import ChatRequest, Message, PastCall, Tool

_Json = dict[str, Any]

_TOOLS = """You can call these functions:
<tools>
{}
</tools>
To call one, write its name and its arguments as JSON, like this:
<tool_call>
{{"name": "function_name", "arguments": {{"argument_name": "value"}}}}
</tool_call>"""
_PROBE = "probe_of_tools"


class Prompter:
    def __init__(self, model: LanguageModel) -> None:
        self._model = model
        self._template_shows_tools = _shows_tools(model)

    def tokens(self, request: ChatRequest) -> list[int]:
        messages = [*map(_for_template, request.messages)]
        tools = [*map(_described, request.tools)] if request.callable_tools else []
        options: _Json = dict(request.chat_template_kwargs)
        if not self._template_shows_tools:
            messages = _with_tools_as_text(messages, tools)
        elif tools:
            options["tools"] = tools
        try:
            return self._model.tokenize(messages, **options)
        except ModelError as error:
            raise ApiError(400, str(error), "messages") from None


def _shows_tools(model: LanguageModel) -> bool:
    """Whether the chat template writes tools into the prompt. Many leave them out silently."""
    parameters = {"type": "object", "properties": {}}
    function = {"name": _PROBE, "description": "", "parameters": parameters}
    tools = [{"type": "function", "function": function}]
    with suppress(GpuAccError):
        return _PROBE in model.text.template.render([{"role": "user", "content": "?"}], tools=tools)
    return True


def _described(tool: Tool) -> _Json:
    function = tool.function.model_dump(exclude={"strict"})
    return {"type": "function", "function": function}


def _for_template(message: Message) -> _Json:
    """Returns a message in the form that templates are written for, which is not quite OpenAI's."""
    role = "system" if message.role == "developer" else message.role
    plain: _Json = {"role": role, "content": "".join(part.text for part in message.content or ())}
    if message.tool_calls:
        plain["tool_calls"] = [*map(_with_parsed_arguments, message.tool_calls)]
    others = {"name", "reasoning_content", "tool_call_id"}
    return plain | message.model_dump(include=others, exclude_none=True)


def _with_parsed_arguments(call: PastCall) -> _Json:
    plain = call.model_dump()
    if isinstance(arguments := call.function.arguments, str):
        try:
            plain["function"]["arguments"] = json.loads(arguments or "{}")
        except (ValueError, RecursionError):
            raise ApiError(400, "a tool call's arguments are not valid JSON", "messages") from None
    return plain


def _with_tools_as_text(messages: Sequence[_Json], tools: Sequence[_Json]) -> list[_Json]:
    """Writes tools, calls and results into ordinary turns, in the format of Hermes and Qwen."""
    turns: list[_Json] = []
    for previous, message in zip([{}, *messages], messages, strict=False):
        if message["role"] == "tool":
            result = f"<tool_response>\n{message['content']}\n</tool_response>"
            if previous.get("role") == "tool":  # Templates may insist that roles alternate.
                result = f"{turns.pop()['content']}\n{result}"
            turns.append({"role": "user", "content": result})
            continue
        turn = dict(message)
        calls = (_to_json(call["function"]) for call in turn.pop("tool_calls", ()))
        texts = [turn["content"], *(f"<tool_call>\n{call}\n</tool_call>" for call in calls)]
        turns.append(turn | {"content": "\n".join(filter(None, texts))})
    if tools:  # They join the first message, since some templates refuse a system message.
        listing = _TOOLS.format("\n".join(map(_to_json, tools)))
        turns[0]["content"] = f"{listing}\n\n{turns[0]['content']}"
    return turns


def _to_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
