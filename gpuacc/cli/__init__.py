"""The `gpuacc` command."""

from __future__ import annotations

import atexit
import gc
import io
import os
import sys
import warnings
from contextlib import suppress

import typer

from gpuacc.cli.bench import bench
from gpuacc.cli.check import check
from gpuacc.cli.compare import compare
from gpuacc.cli.devices import devices
from gpuacc.cli.run import run
from gpuacc.cli.support import support
from gpuacc.cli.terminal import complain
from gpuacc.cli.tune import tune
from gpuacc.errors import GpuAccError, UnsupportedError

app = typer.Typer(
    help="Runs TFLite and ONNX models on any OpenCL device.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (devices, check, support, run, compare, bench, tune):
    app.command()(command)


def main() -> None:
    """Exits with 0 when done, 1 when the answer is no, and 2 for bad input or no device."""
    warnings.showwarning = lambda message, *_, **__: complain("warning", str(message))
    if isinstance(sys.stdout, io.TextIOWrapper):  # A pipe on Windows cannot hold every name.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="gpuacc")
    except GpuAccError as error:
        complain("error", str(error))
        sys.exit(1 if isinstance(error, UnsupportedError) else 2)


def start() -> None:
    """`main`, in a process of its own."""
    # Most objects live as long as the command does, and looking through them is a tenth of it.
    gc.freeze()
    gc.set_threshold(100_000)
    try:
        main()
    except SystemExit as stop:
        # Taking the interpreter and the drivers' compilers apart would be another tenth.
        atexit._run_exitfuncs()
        with suppress(BrokenPipeError):
            sys.stdout.flush()
        os._exit(int(stop.code or 0))
