"""`gpuacc serve`."""

from __future__ import annotations

import gc
import logging
import sys
from pathlib import Path
from typing import Annotated

import typer

from gpuacc.cli import options
from gpuacc.cli.terminal import complain, plain, show_compiling

_USUAL_GC_THRESHOLD = 700


def serve(
    source: Annotated[str, typer.Argument(metavar="MODEL", help=options.LANGUAGE_MODEL)],
    host: Annotated[
        str, typer.Option(help="The address to listen on. Any but loopback needs a key.")
    ] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free port.")] = 8000,
    api_key: Annotated[
        str | None,
        typer.Option(
            metavar="KEY", envvar="GPUACC_API_KEY", help="The key that clients must send."
        ),
    ] = None,
    allow_origin: Annotated[
        list[str] | None,
        typer.Option(
            metavar="URL", help="Lets this site's pages call the server. May be repeated."
        ),
    ] = None,
    queue: Annotated[int, typer.Option(min=0, help="How many requests may wait.")] = 32,
    conversations: Annotated[int, typer.Option(min=1, help="How many keep their caches.")] = 4,
    context: options.Context = None,
    backends: options.Backends = None,
    device: options.DeviceName = None,
    precision: options.Precision = "fp32",
    bits: options.Bits = None,
) -> None:
    """Serves a language model to OpenAI's clients, until Ctrl-C.

    \b
    Example: gpuacc serve hf://HuggingFaceTB/SmolLM2-135M-Instruct --port 8000
    """
    from gpuacc.language import load_language_model
    from gpuacc.serve.access import Access
    from gpuacc.serve.server import Server, warm_up

    access = Access(host, api_key, allow_origin or ())
    # The port is opened first, so that a mistake in it shows before a long download.
    with access.listen(port) as listener:
        model = load_language_model(
            source,
            bits=bits,
            context=context,
            conversations=conversations,
            backends=options.parse_backends(backends),
            device=device,
            precision=precision,
            progress=show_compiling if sys.stderr.isatty() else None,
        )
        name = (
            source.removeprefix("hf://")
            if source.startswith("hf://")
            else Path(source).absolute().name
        )
        server = Server(model, name, access, listener, queue)
        warm_up(model)
        if not model.text.template.sources:
            complain("note", "the model has no chat template, so it serves only /v1/completions")
        logging.basicConfig(format="gpuacc: %(message)s")
        # The other commands are short, and all but turn the collection of garbage off.
        gc.freeze()
        gc.set_threshold(_USUAL_GC_THRESHOLD)
        print(plain(f"Serving {name} at {server.url}"), flush=True)
        server.run([listener])
