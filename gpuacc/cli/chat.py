"""`gpuacc chat`."""

from __future__ import annotations

import re
import statistics
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from gpuacc.cli import options
from gpuacc.cli.pipes import write_utf8_to_pipes
from gpuacc.cli.questions import questions
from gpuacc.cli.terminal import complain, plain_lines, show_compiling
from gpuacc.errors import InputError

if TYPE_CHECKING:
    from gpuacc.language.conversation import Conversation
    from gpuacc.language.settings import Settings

_FROM_CONFIG = "Default: the model's own."
_HELP = """\
/clear  Forgets the conversation, but for the system message
/help   Shows this
/exit   Ends the chat, as Ctrl-D does

Ctrl-C ends an answer. The arrow keys edit a line, and bring back earlier ones.
End a line with \\ to go on in the next."""


def chat(
    folder: Annotated[Path, typer.Argument(metavar="MODEL", help=options.LANGUAGE_MODEL)],
    prompt: Annotated[str | None, typer.Option(help="Answers this, and ends.")] = None,
    system: Annotated[str | None, typer.Option(help="The system message.")] = None,
    max_tokens: Annotated[
        int | None,
        typer.Option(min=1, help="Tokens in one answer. Default: the model's own, or 512."),
    ] = None,
    temperature: Annotated[float | None, typer.Option(help=f"0 is greedy. {_FROM_CONFIG}")] = None,
    top_k: Annotated[int | None, typer.Option(help=_FROM_CONFIG)] = None,
    top_p: Annotated[float | None, typer.Option(help=_FROM_CONFIG)] = None,
    min_p: Annotated[float | None, typer.Option(help=_FROM_CONFIG)] = None,
    repetition_penalty: Annotated[float | None, typer.Option(help=_FROM_CONFIG)] = None,
    stop: Annotated[list[str] | None, typer.Option(help="Ends an answer. May be repeated.")] = None,
    seed: Annotated[int | None, typer.Option(help="Makes sampling repeatable.")] = None,
    context: options.Context = None,
    history: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="Keeps typed questions for the arrow keys of later chats."
        ),
    ] = None,
    backends: options.Backends = None,
    device: options.DeviceName = None,
    precision: options.Precision = "fp32",
    bits: options.Bits = None,
) -> None:
    """Talks with a language model. Ctrl-C ends an answer, and /help lists the commands.

    \b
    Example: gpuacc chat hf://HuggingFaceTB/SmolLM2-135M-Instruct --prompt "Why is the sky blue?"
    """
    from gpuacc.language import load_language_model
    from gpuacc.language.conversation import Conversation

    model = load_language_model(
        folder,
        bits=bits,
        context=context,
        backends=options.parse_backends(backends),
        device=device,
        precision=precision,
        progress=show_compiling if sys.stderr.isatty() else None,
    )
    sampling: dict[str, Any] = {
        "temperature": temperature,
        "top_k": top_k,
        "top_p": top_p,
        "min_p": min_p,
        "repetition_penalty": repetition_penalty,
        "stop": stop or None,
        "seed": seed,
    }
    settings = model.defaults.under(sampling | {"max_tokens": max_tokens})
    conversation = Conversation(model, system, _say_dropped)
    if not conversation.has_template and system is not None:
        raise InputError(f"{folder} has no chat template, so it takes no system message")
    write_utf8_to_pipes()
    if prompt is not None:
        _answer(conversation, prompt, settings, sampling)
        return
    if sys.stdin.isatty():
        print("Type /help for the commands, or /exit to leave.", file=sys.stderr)
    for question in _without_commands(questions(history), conversation):
        try:
            conversation.remember(question, _answer(conversation, question, settings, sampling))
        except InputError as error:
            if not sys.stdin.isatty():
                raise
            complain("error", str(error))


def _without_commands(lines: Iterable[str], conversation: Conversation) -> Iterator[str]:
    """Obeys the commands among the lines, and yields the other lines."""
    for line in lines:
        match line.strip():
            case "/exit" | "/quit" | "/bye":
                return
            case "/help" | "/?":
                print(_HELP, flush=True)
            case "/clear":
                conversation.clear()
                print("The conversation is cleared.", file=sys.stderr)
            case word if sys.stdin.isatty() and re.fullmatch("/[a-z]+", word):
                complain("error", f"{word} is no command; /help lists them")
            case _:
                yield line


def _say_dropped(count: int) -> None:
    turns = "turn was" if count == 1 else f"{count} turns were"
    complain("note", f"the context is full, so the oldest {turns} dropped")


def _print_thoughts(pieces: Iterable[str]) -> None:
    """Prints thoughts to standard error, dimly in a terminal, so that a pipe gets only answers."""
    pieces = iter(pieces)
    if (first := next(pieces, None)) is None:
        return
    from rich.console import Console

    console = Console(stderr=True, style="dim", highlight=False, force_terminal=sys.stderr.isatty())
    try:
        for piece in chain(["Thinking: ", first], pieces):
            console.out(plain_lines(piece), end="")
    finally:
        console.out("\n")


def _answer(
    conversation: Conversation, question: str, settings: Settings, sampling: dict[str, Any]
) -> str:
    """Prints the answer as it comes, and then its speed. After Ctrl-C, returns what has come."""
    from gpuacc.language.model import ContextFull
    from gpuacc.language.streams import before_stop
    from gpuacc.language.thoughts import THOUGHT_MARKERS, Thoughts, opened_thought

    ids = conversation.prompt(question)
    most, pieces, moments = settings.most_tokens(len(ids)), list[str](), [time.perf_counter()]
    limit = "--max-tokens"

    def timed() -> Iterator[int]:
        nonlocal most, limit
        try:
            for token in conversation.answer(question, most, sampling):
                moments.append(time.perf_counter())
                yield token
        except ContextFull:
            if len(moments) == 1:
                raise
            most, limit = len(moments) - 1, "the model's context"

    text = conversation.model.text
    written = text.decode(timed(), () if conversation.has_template else ids, THOUGHT_MARKERS)
    thoughts = Thoughts(before_stop(written, settings.stop_strings), opened_thought(text, ids))
    try:
        with suppress(KeyboardInterrupt):
            _print_thoughts(thoughts)
            for piece in thoughts.answer():
                pieces.append(piece)
                print(plain_lines(piece), end="", flush=True)
    finally:
        print(flush=True)
    count = len(moments) - 1
    line = f"{count} tokens" + f", the most that {limit} allows" * (count == most)
    if count:
        line += f"; the first after {moments[1] - moments[0]:.2f} s"
    if count > 1:
        # The median leaves out a token that waited for the compiler.
        pace = statistics.median(b - a for a, b in pairwise(moments[1:]))
        line += f", then {1 / pace:.1f} tokens per second"
    print(line, file=sys.stderr)
    return "".join(pieces)
