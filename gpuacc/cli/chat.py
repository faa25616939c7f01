"""`gpuacc chat`."""

from __future__ import annotations

import statistics
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from gpuacc.cli import options
from gpuacc.cli.pipes import piped_lines, write_utf8_to_pipes
from gpuacc.cli.terminal import complain, plain
from gpuacc.errors import InputError

if TYPE_CHECKING:
    from gpuacc.language.conversation import Conversation
    from gpuacc.language.settings import Settings

_FROM_CONFIG = "Default: the model's own."


def chat(
    folder: Annotated[
        Path, typer.Argument(help="A .gguf file, a model's folder, or hf://OWNER/NAME.")
    ],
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
    backends: options.Backends = None,
    device: options.DeviceName = None,
    precision: options.Precision = "fp32",
    bits: options.Bits = None,
) -> None:
    """Talks with a language model. Ctrl-C ends an answer, and at the prompt ends the chat.

    \b
    Example: gpuacc chat hf://HuggingFaceTB/SmolLM2-135M-Instruct --prompt "Why is the sky blue?"
    """
    from gpuacc.language import load_language_model
    from gpuacc.language.conversation import Conversation

    model = load_language_model(
        folder,
        bits=bits,
        backends=options.parse_backends(backends),
        device=device,
        precision=precision,
        progress=_show_compiling if sys.stderr.isatty() else None,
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
    for question in _questions() if prompt is None else [prompt]:
        try:
            conversation.remember(question, _answer(conversation, question, settings, sampling))
        except InputError as error:
            if prompt is not None or not sys.stdin.isatty():
                raise
            complain("error", str(error))


def _say_dropped(count: int) -> None:
    turns = "turn was" if count == 1 else f"{count} turns were"
    complain("note", f"the context is full, so the oldest {turns} dropped")


def _questions() -> Iterator[str]:
    with suppress(KeyboardInterrupt):
        yield from filter(str.strip, _typed_lines() if sys.stdin.isatty() else piped_lines())


def _typed_lines() -> Iterator[str]:
    with suppress(ImportError):
        import readline  # noqa: F401 (it gives `input` editing and history)
    with suppress(EOFError, KeyboardInterrupt):
        while True:
            yield input("> ")
    print()


def _answer(
    conversation: Conversation, question: str, settings: Settings, sampling: dict[str, Any]
) -> str:
    """Prints the answer as it comes, and then its speed. After Ctrl-C, returns what has come."""
    from gpuacc.language.model import ContextFull
    from gpuacc.language.streams import before_stop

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

    text = conversation.model.text.decode(timed(), () if conversation.has_template else ids)
    try:
        with suppress(KeyboardInterrupt):
            for piece in before_stop(text, settings.stop_strings):
                pieces.append(piece)
                print("".join(c if c in "\n\t" else plain(c) for c in piece), end="", flush=True)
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


def _show_compiling(done: int, total: int) -> None:
    """Shows the compiler's progress after the text so far, and erases it at the end."""
    note = f" [compiling kernel {done + 1} of {total}]" if done < total else ""
    # Spaces erase the last note, since the old console of Windows prints escape sequences.
    width = len(f" [compiling kernel {total} of {total}]")
    print(note.ljust(width) + "\b" * width, end="", file=sys.stderr, flush=True)
