"""The bodies of requests. An option that the server cannot honour is refused by name."""

from __future__ import annotations

from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    field_validator,
    model_validator,
)
from pydantic_core import from_json

from gpuacc.serve.errors import ApiError

MOST_CHOICES = 16
_WITHOUT_EFFECT = {
    *("user", "metadata", "safety_identifier", "service_tier", "prediction"),
    *("prompt_cache_key", "prompt_cache_options", "prompt_cache_retention"),
}
"""These options concern only billing, monitoring or speed, and are ignored."""
_NEUTRAL = {
    "logprobs": False,
    "top_logprobs": 0,
    "best_of": 1,
    "suffix": "",
    "store": False,
    "modalities": ["text"],
    "verbosity": "medium",
}
"""Unsupported options, each with the value at which it asks for nothing."""
_SERVERS_VARIABLES = {"chat_template", "messages", "tools", "documents", "prompt", "self"}
"""These would replace the template, what the server gives it, or an argument of `tokenize`."""


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def _as_parts(content: Any) -> Any:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


class _Object(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid", frozen=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, given: Any) -> Any:
        """Clients write null for an option that they leave out."""
        if isinstance(given, dict):
            return {key: value for key, value in given.items() if value is not None}
        return given


class _Echoed(_Object):
    """Clients send an answer back with all its fields, and with fields of their own."""

    model_config = ConfigDict(extra="ignore")


class TextPart(_Echoed):
    type: Literal["text"]
    text: str


class CalledFunction(_Echoed):
    name: str
    arguments: str | dict[str, Any] = "{}"


class PastCall(_Echoed):
    id: str = ""
    type: Literal["function"] = "function"
    function: CalledFunction


class Message(_Echoed):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: Annotated[list[TextPart] | None, BeforeValidator(_as_parts)] = None
    name: str | None = None
    reasoning_content: str | None = None
    tool_calls: list[PastCall] = []
    tool_call_id: str | None = None
    audio: None = None
    function_call: None = None

    @model_validator(mode="after")
    def _has_content(self) -> Self:
        if self.content is None and self.role != "assistant":
            raise ValueError(f"a {self.role} message needs a content")
        return self


class Function(_Object):
    name: Annotated[str, Field(pattern=r"^[A-Za-z0-9_.:-]{1,128}$")]
    description: str = ""
    parameters: dict[str, Any] = {"type": "object", "properties": {}, "additionalProperties": False}
    strict: bool = False


class Tool(_Object):
    type: Literal["function"]
    function: Function


class NamedSchema(_Object):
    name: str = ""
    description: str = ""
    definition: Annotated[dict[str, Any], Field(alias="schema")]
    strict: bool = True


class ResponseFormat(_Object):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: NamedSchema | None = None

    @model_validator(mode="after")
    def _has_its_schema(self) -> Self:
        if (self.type == "json_schema") != (self.json_schema is not None):
            raise ValueError("the type json_schema, and no other, takes the key json_schema")
        return self


class StreamOptions(_Object):
    include_usage: bool = False
    include_obfuscation: Literal[False] = False


_Penalty = Annotated[float | None, Field(ge=-2, le=2)]
_Share = Annotated[float | None, Field(ge=0, le=1)]
_Stop = Annotated[str, Field(min_length=1, max_length=256)]
_TokenKey = Annotated[str, Field(pattern=r"^[0-9]{1,9}$")]
_Bias = Annotated[float, Field(ge=-100, le=100)]


class Request(_Object):
    """The options that both kinds of completion take."""

    model: str = ""
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()
    n: Annotated[int, Field(ge=1, le=MOST_CHOICES)] = 1
    max_tokens: Annotated[int | None, Field(ge=1)] = None
    temperature: Annotated[float | None, Field(ge=0, le=2)] = None
    top_p: _Share = None
    top_k: Annotated[int | None, Field(ge=-1)] = None
    min_p: _Share = None
    seed: int | None = None
    stop: Annotated[list[_Stop], Field(max_length=16), BeforeValidator(_listed)] = []
    frequency_penalty: _Penalty = None
    presence_penalty: _Penalty = None
    repetition_penalty: Annotated[float | None, Field(ge=0.01, le=100)] = None
    logit_bias: Annotated[dict[_TokenKey, _Bias], Field(max_length=1024)] = {}

    @classmethod
    def parse(cls, body: bytes) -> Self:
        try:
            given = from_json(body, allow_inf_nan=False, cache_strings=False)
        except ValueError as error:
            raise ApiError(400, f"the body is not valid JSON: {error}") from None
        if not isinstance(given, dict):
            raise ApiError(400, "the body is not a JSON object")
        asked = {key: value for key, value in given.items() if not _asks_nothing(key, value)}
        try:
            return cls.model_validate(asked)
        except ValidationError as error:
            raise _first_problem(error) from None

    def options(self, choice: int) -> dict[str, Any]:
        """Returns the options of `generate` for one of the `n` choices, but for its length."""
        same = ("temperature", "min_p", "frequency_penalty", "presence_penalty")
        options = {name: getattr(self, name) for name in (*same, "repetition_penalty")}
        options["top_p"] = self.top_p or None
        options["top_k"] = 1 if self.top_p == 0 else self.top_k and max(self.top_k, 0)
        options["seed"] = None if self.seed is None else (self.seed + choice) % 2**64
        options["stop"] = self.stop or None
        biases = [([int(token)], bias) for token, bias in self.logit_bias.items()]
        return options | {"sequence_bias": biases or None}


class ChatRequest(Request):
    messages: Annotated[list[Message], Field(min_length=1)]
    max_completion_tokens: Annotated[int | None, Field(ge=1)] = None
    response_format: ResponseFormat = ResponseFormat(type="text")
    tools: Annotated[list[Tool], Field(max_length=128)] = []
    tool_choice: Literal["none", "auto", "required"] | Tool = "auto"
    parallel_tool_calls: bool = True
    chat_template_kwargs: dict[str, bool | int | float | str | None] = {}

    @field_validator("chat_template_kwargs")
    @classmethod
    def _only_variables(cls, variables: dict[str, Any]) -> dict[str, Any]:
        if taken := sorted(variables.keys() & _SERVERS_VARIABLES):
            raise ValueError(f"a request cannot set {taken[0]}")
        return variables

    @model_validator(mode="after")
    def _can_call(self) -> Self:
        if self.must_call and not self.callable_tools:
            raise ApiError(400, "tool_choice asks for a tool that is not in tools", "tool_choice")
        return self

    @property
    def must_call(self) -> bool:
        return self.tool_choice not in ("none", "auto")

    @property
    def callable_tools(self) -> dict[str, Function]:
        """The tools that `tool_choice` allows, by name."""
        tools = {tool.function.name: tool.function for tool in self.tools}
        if isinstance(choice := self.tool_choice, Tool):
            return {name: tool for name, tool in tools.items() if name == choice.function.name}
        return {} if choice == "none" else tools

    @property
    def response_schema(self) -> dict[str, Any] | None:
        if named := self.response_format.json_schema:
            return named.definition
        return {"type": "object"} if self.response_format.type == "json_object" else None


class CompletionRequest(Request):
    prompt: Annotated[list[str | list[int]], Field(min_length=1)]
    echo: bool = False

    @field_validator("prompt", mode="before")
    @classmethod
    def _as_batch(cls, prompt: Any) -> Any:
        is_ids = isinstance(prompt, list) and prompt and isinstance(prompt[0], int)
        return [prompt] if is_ids else _listed(prompt)

    @model_validator(mode="after")
    def _is_bounded(self) -> Self:
        if len(self.prompt) * self.n > MOST_CHOICES:
            raise ApiError(400, f"a request may ask for {MOST_CHOICES} choices in all", "prompt")
        return self


def _asks_nothing(option: str, value: Any) -> bool:
    if option in _NEUTRAL:  # `logprobs=0` asks for something, though it equals false.
        return type(value) is type(_NEUTRAL[option]) and value == _NEUTRAL[option]
    return option in _WITHOUT_EFFECT


def _first_problem(error: ValidationError) -> ApiError:
    problem = error.errors(include_url=False, include_input=False)[0]
    # A location also names the member of a union that was tried, such as `literal['none']`.
    steps = [step for step in problem["loc"] if "[" not in str(step) and step != "str"]
    path = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in steps)[1:]
    if problem["type"] in ("extra_forbidden", "none_required"):
        return ApiError(400, f"{path} is not supported", path, "unsupported_parameter")
    if problem["type"] == "model_type":  # Pydantic's message would name a class of this file.
        return ApiError(400, f"{path}: Input should be an object", path)
    return ApiError(400, f"{path}: {problem['msg'].removeprefix('Value error, ')}", path)
