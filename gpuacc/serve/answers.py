"""Answers a request with the model, as a stream of events. The choices come one after another."""

from __future__ import annotations

import json
import threading
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from gpuacc.language import LanguageModel
from gpuacc.language.model import ContextFull
from gpuacc.language.streams import before_stop
from gpuacc.language.thoughts import THOUGHT_MARKERS, Thoughts, opened_thought
from gpuacc.serve.prompts import Prompter
from gpuacc.serve.requests import ChatRequest, CompletionRequest, Function
from gpuacc.serve.tool_calls import CALL_MARKERS, Call, before_calls, split_calls
from gpuacc.serve.tool_schemas import answer_schema, arguments_schema

_CHAT_TOKENS = 4096
"""Without any limit, a model that repeats itself could keep the queue waiting for hours."""
_COMPLETION_TOKENS = 16
"""This is the default of OpenAI's API."""


@dataclass(frozen=True)
class Piece:
    text: str
    is_thought: bool = False


@dataclass(frozen=True)
class End:
    """The end of a choice. Only a prompt's first choice counts that prompt's tokens."""

    reason: str
    prompt_tokens: int
    cached_tokens: int
    completion_tokens: int


Event: TypeAlias = Piece | Call | End


class Answerer:
    """Its generators run the model, so only one of them may be in use at a time."""

    def __init__(self, model: LanguageModel) -> None:
        self._model, self._prompter = model, Prompter(model)

    def chat(self, request: ChatRequest, cancel: threading.Event) -> Iterator[Event]:
        prompt = self._fitting(self._prompter.tokens(request))
        schema = answer_schema(request, self._model.text)
        for number in range(request.n):
            options = request.options(number) | {"cancel": cancel}
            options["max_tokens"] = request.max_completion_tokens or request.max_tokens
            choice = _Choice(self._model, prompt, options, _CHAT_TOKENS)
            calls = yield from self._chat_choice(request, choice, schema)
            yield from calls
            yield choice.end("tool_calls" if calls else "stop", counts_prompt=number == 0)

    def completion(self, request: CompletionRequest, cancel: threading.Event) -> Iterator[Event]:
        model = self._model
        prompts = [model.tokenize(p) if isinstance(p, str) else p for p in request.prompt]
        for given, prompt in zip(request.prompt, [*map(self._fitting, prompts)], strict=True):
            for number in range(request.n):
                options = request.options(number) | {"cancel": cancel}
                options["max_tokens"] = request.max_tokens
                choice = _Choice(model, prompt, options, _COMPLETION_TOKENS)
                if request.echo:
                    yield Piece(
                        given if isinstance(given, str) else "".join(model.text.decode(given))
                    )
                yield from map(Piece, choice.text(is_continued=True))
                yield choice.end("stop", counts_prompt=number == 0)

    def _fitting(self, prompt: list[int]) -> list[int]:
        if (context := self._model.context) and len(prompt) >= context:
            raise ContextFull(
                f"the prompt has {len(prompt):,} tokens, which leaves no room for an answer in "
                f"the context of {context:,}"
            )
        return prompt

    def _chat_choice(
        self, request: ChatRequest, choice: _Choice, schema: Mapping[str, Any] | None
    ) -> Generator[Piece, None, list[Call]]:
        """Yields the thoughts and the content, and returns the tool calls."""
        tools = request.callable_tools
        is_continued = bool(request.chat_template_kwargs.get("continue_final_message"))
        shown = (*THOUGHT_MARKERS, *(CALL_MARKERS if tools else ()))
        pieces = choice.text(is_continued, shown, schema)
        if schema is None:
            thoughts = Thoughts(pieces, opened_thought(self._model.text, choice.prompt))
            yield from (Piece(text, is_thought=True) for text in thoughts)
            pieces = thoughts.answer()
        if not tools:
            yield from map(Piece, pieces)
            return []
        held = yield from _as_pieces(before_calls(pieces))
        prose, calls = split_calls(held, {name: tool.parameters for name, tool in tools.items()})
        if prose:
            yield Piece(prose)
        return self._strict(calls[: None if request.parallel_tool_calls else 1], tools, choice)

    def _strict(
        self, calls: Sequence[Call], tools: Mapping[str, Function], choice: _Choice
    ) -> list[Call]:
        """Has the model write a strict tool's arguments again, if they do not fit its schema."""
        kept: list[Call] = []
        for call in calls:
            schema = arguments_schema(tool := tools[call.name])
            if not tool.strict or self._model.text.schemas.allows(schema, call.arguments):
                kept.append(call)
                continue
            earlier = "".join(json.dumps(vars(each), ensure_ascii=False) + "\n" for each in kept)
            lead = f'{earlier}{{"name": "{call.name}", "arguments": '
            try:
                kept.append(Call(call.name, json.loads(choice.rewritten(lead, schema))))
            except json.JSONDecodeError:  # The answer's tokens ran out.
                break
        return kept


def _as_pieces(texts: Generator[str, None, str]) -> Generator[Piece, None, str]:
    """Wraps each text as a `Piece`, and keeps the generator's result, which `map` would lose."""
    while True:
        try:
            yield Piece(next(texts))
        except StopIteration as end:
            return str(end.value)


class _Choice:
    """Generates one choice's text, and counts its tokens."""

    def __init__(
        self, model: LanguageModel, prompt: list[int], options: Mapping[str, Any], default: int
    ) -> None:
        self._model, self.prompt, self._options = model, prompt, options
        self._settings = model.defaults.under(options)
        self._most = self._settings.most_tokens(len(prompt), default)
        self._cached = model.cached_tokens(prompt)
        self._count, self._is_cut = 0, False

    def text(
        self, is_continued: bool, shown: Sequence[str] = (), schema: Mapping[str, Any] | None = None
    ) -> Iterator[str]:
        tokens = self._tokens(self.prompt, {"json_schema": schema})
        pieces = self._model.text.decode(tokens, self.prompt if is_continued else (), shown)
        return before_stop(pieces, self._settings.stop_strings)

    def rewritten(self, lead: str, schema: Mapping[str, Any]) -> str:
        """Returns the JSON that the model writes under a schema, in an answer after `lead`."""
        text = self._model.text
        prompt = self.prompt + text.tokenizer.encode(text.tokenizer.quoted(lead), is_whole=False)
        return "".join(text.decode(self._tokens(prompt, {"json_schema": schema, "stop": ()})))

    def end(self, reason: str, counts_prompt: bool) -> End:
        counts = (len(self.prompt), self._cached) if counts_prompt else (0, 0)
        return End("length" if self._is_cut else reason, *counts, self._count)

    def _tokens(self, prompt: list[int], changes: Mapping[str, Any]) -> Iterable[int]:
        most = self._most - self._count
        if context := self._model.context:
            most = min(most, context - len(prompt))
        last = self._count + most
        if most > 0:
            options = {**self._options, **changes, "max_tokens": most}
            for token in self._model.generate_tokens(prompt, **options):
                self._count += 1
                yield token
        # After a stop string no further token is asked for, so this line is not reached.
        self._is_cut = self._count >= last
