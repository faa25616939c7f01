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
from gpuacc.cli.terminal import complain, plain
from gpuacc.errors import InputError

if TYPE_CHECKING:
    from gpuacc.language import LanguageModel
    from gpuacc.language.text import Messages

_FROM_CONFIG = "Default: the model's own."


def chat(
    folder: Annotated[Path, typer.Argument(help="An exported ONNX decoder, with its tokenizer.")],
    prompt: Annotated[str | None, typer.Option(help="Answers this, and ends.")] = None,
    system: Annotated[str | None, typer.Option(help="The system message.")] = None,
    max_tokens: Annotated[int, typer.Option(min=1, help="The most in one answer.")] = 512,
    temperature: Annotated[float | None, typer.Option(help=f"0 is greedy. {_FROM_CONFIG}")] = None,
    top_k: Annotated[int | None, typer.Option(help=_FROM_CONFIG)] = None,
    top_p: Annotated[float | None, typer.Option(help=_FROM_CONFIG)] = None,
    seed: Annotated[int | None, typer.Option(help="Makes sampling repeatable.")] = None,
    backends: options.Backends = None,
    device: options.DeviceName = None,
    precision: options.Precision = "fp32",
) -> None:
    """Talks with a language model. Ctrl-C ends an answer, and Ctrl-D the chat.

    \b
    Example: gpuacc chat smollm2 --prompt "Why is the sky blue?"
    """
    from gpuacc.language import load_language_model

    model = load_language_model(
        folder,
        backends=options.parse_backends(backends),
        device=device,
        precision=precision,
        progress=_show_compiling if sys.stderr.isatty() else None,
    )
    sampling: dict[str, Any] = {
        "temperature": temperature,
        "top_k": top_k,
        "top_p": top_p,
        "seed": seed,
    }
    model.generate_tokens([0], **sampling)  # Checks them before a question is typed.
    has_template = bool(model.text.template)
    if system is not None and not has_template:
        raise InputError(f"{folder} has no chat template, so it takes no system message")
    messages = [] if system is None else [{"role": "system", "content": system}]
    for question in _questions() if prompt is None else [prompt]:
        asked = [*messages, {"role": "user", "content": question}]
        try:
            answer = _answer(model, asked if has_template else question, max_tokens, sampling)
        except InputError as error:
            if prompt is not None or not sys.stdin.isatty():
                raise
            complain("error", f"{error}; the chat starts anew")
            messages = messages[: system is not None]
        else:
            messages = [*asked, {"role": "assistant", "content": answer}]


def _questions() -> Iterator[str]:
    is_terminal = sys.stdin.isatty()
    with suppress(ImportError):
        import readline  # noqa: F401 (it gives `input` editing and history)
    with suppress(EOFError, KeyboardInterrupt):
        while True:
            if (line := input("> " * is_terminal)).strip():
                yield line
    print(end="\n" * is_terminal)


def _answer(
    model: LanguageModel, prompt: str | Messages, max_tokens: int, sampling: dict[str, Any]
) -> str:
    """Prints it as it comes, and then the speed. After Ctrl-C it is what has come."""
    ids, pieces, moments = model.text.encode(prompt), list[str](), [time.perf_counter()]

    def timed() -> Iterator[int]:
        for token in model.generate_tokens(ids, max_tokens=max_tokens, **sampling):
            moments.append(time.perf_counter())
            yield token

    try:
        with suppress(KeyboardInterrupt):
            for piece in model.text.decode(timed(), ids if isinstance(prompt, str) else ()):
                pieces.append(piece)
                print("".join(c if c in "\n\t" else plain(c) for c in piece), end="", flush=True)
    finally:
        print(flush=True)
    count = len(moments) - 1
    line = f"{count} tokens" + ", the most that --max-tokens allows" * (count == max_tokens)
    if count:
        line += f"; the first after {moments[1] - moments[0]:.2f} s"
    if count > 1:
        # The median leaves out a token that waited for the compiler.
        pace = statistics.median(b - a for a, b in pairwise(moments[1:]))
        line += f", then {1 / pace:.1f} tokens per second"
    print(line, file=sys.stderr)
    return "".join(pieces)


def _show_compiling(done: int, total: int) -> None:
    """After the text so far, and gone once it is done."""
    note = f" [compiling kernel {done + 1} of {total}]" * (done < total)
    print(f"\x1b[K{note}" + "\b" * len(note), end="", file=sys.stderr, flush=True)
