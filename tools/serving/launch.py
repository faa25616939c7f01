"""Starts `gpuacc serve` as a user does."""

from __future__ import annotations

import os
import signal
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import openai


@contextmanager
def served(model: str, options: Sequence[str]) -> Iterator[tuple[openai.OpenAI, int]]:
    """Yields a client of a new server, and the server's process id. Ctrl-C then has to end it."""
    command = [sys.executable, "-m", "gpuacc", "serve", model, "--port", "0", *options]
    environment = {name: value for name, value in os.environ.items() if name != "GPUACC_API_KEY"}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as server:
        assert server.stdout
        try:
            if not (line := server.stdout.readline()):
                sys.exit("the server did not start")
            with openai.OpenAI(base_url=line.split()[-1], api_key="none", max_retries=0) as client:
                yield client, server.pid
        finally:
            server.send_signal(signal.SIGINT)
    if server.returncode != 130:
        sys.exit(f"the server ended with the status {server.returncode}")
