"""The `gpuacc` command."""

from __future__ import annotations

import atexit
import gc
import io
import os
import sys
import warnings
from collections.abc import Iterable
from contextlib import suppress
from importlib import import_module

import typer

from gpuacc.cli.terminal import complain
from gpuacc.errors import GpuAccError, UnsupportedError

COMMANDS = (
    "devices",
    "check",
    "calibrate",
    "support",
    "run",
    "chat",
    "serve",
    "compare",
    "bench",
    "tune",
    "export",
)
"""The subcommands. Each is a function in the module of the same name."""


def application(names: Iterable[str] = COMMANDS) -> typer.Typer:
    app = typer.Typer(
        help="Runs TFLite and ONNX models on any OpenCL device.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        callback=lambda: None,  # Without a callback, typer would not expect a lone command's name.
    )
    for name in names:
        app.command()(getattr(import_module(f"gpuacc.cli.{name}"), name))
    return app


def main() -> None:
    """Exits with 0 when done, 1 when the answer is no, and 2 for bad input or no device."""
    warnings.showwarning = lambda message, *_, **__: complain("warning", str(message))
    if isinstance(sys.stdout, io.TextIOWrapper):  # A Windows pipe cannot encode every name.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        # Import only the command that was asked for.
        application(set(sys.argv[1:2]).intersection(COMMANDS) or COMMANDS)(prog_name="gpuacc")
    except GpuAccError as error:
        complain("error", str(error))
        sys.exit(1 if isinstance(error, UnsupportedError) else 2)


def start() -> None:
    """Runs `main` as a process, with little garbage collection and no interpreter teardown."""
    # Most objects live until the command ends, and scanning them would take a tenth of its time.
    gc.freeze()
    gc.set_threshold(100_000)
    try:
        main()
    except SystemExit as stop:
        # Tearing down the interpreter and the drivers' compilers would take another tenth.
        atexit._run_exitfuncs()
        with suppress(BrokenPipeError):
            sys.stdout.flush()
        os._exit(int(stop.code or 0))
