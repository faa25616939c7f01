"""The JSON schemas that hold an answer to a tool call, or to a request's response format."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from gpuacc.errors import InputError
from gpuacc.serve.errors import ApiError
from gpuacc.serve.requests import ChatRequest, Function

if TYPE_CHECKING:
    from gpuacc.language.text import Text

_Schema = dict[str, Any]


def answer_schema(request: ChatRequest, text: Text) -> _Schema | None:
    """Returns the schema of a whole answer, if it has one. Refuses what cannot be enforced."""
    tools, response = request.callable_tools.values(), request.response_schema
    for tool in tools:
        if tool.strict and (problem := _problem(arguments_schema(tool), text)):
            raise ApiError(400, f"the strict tool {tool.name}: {problem}", "tools")
    if response is not None and (problem := _problem(response, text)):
        raise ApiError(400, problem, "response_format")
    if not tools or (response is None and not request.must_call):
        return response
    forms = [_call_schema(tool, text) for tool in tools]
    if response is not None and not request.must_call:
        forms.append(_embedded(response, "response"))
    return {"anyOf": forms}


def arguments_schema(tool: Function) -> _Schema:
    return tool.parameters | {"type": "object"}


def _call_schema(tool: Function, text: Text) -> _Schema:
    arguments = arguments_schema(tool)
    if _problem(arguments, text):  # Only a strict tool is promised arguments that fit.
        arguments = {"type": "object"}
    properties = {
        "name": {"const": tool.name},
        "arguments": _embedded(arguments, f"tool:{tool.name}"),
    }
    closed = {"required": [*properties], "additionalProperties": False}
    return {"type": "object", "properties": properties, **closed}


def _embedded(schema: _Schema, name: str) -> _Schema:
    """Gives a schema an id, so that its references still point within it as a part of another."""
    return {"$id": f"urn:gpuacc:{name}", **schema}


def _problem(schema: _Schema, text: Text) -> str | None:
    try:
        text.schemas.require_valid(schema)
    except InputError as error:
        return str(error)
    return None
