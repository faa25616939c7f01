"""Exports a language model, and calls its library through `language_app.c`."""

import os
import subprocess
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from gpuacc.backends.policy import open_backends
from gpuacc.export import export_language_model
from gpuacc.language.folder import Folder
from tests.export.harness import SANITIZED, SANITIZER_OPTIONS
from tests.support.machine import device_for

BAD_ARGUMENT, INVALID_DATA, OUT_OF_MEMORY, CONTEXT_FULL = 1, 6, 7, 9
# Other tests cover the self-test, which takes longer than these models do.
ENVIRONMENT = {"ASAN_OPTIONS": SANITIZER_OPTIONS, "GPUACC_TRUST_DEVICE": "1"}
_APP = Path(__file__).with_name("language_app.c")


class Failure(Exception):
    def __init__(self, status, message):
        super().__init__(message)
        self.status = status


class Library:
    """A running app. A call that gives an error raises `Failure`."""

    def __init__(self, process, compiled):
        self._process, self.compiled = process, compiled

    def call(self, *words):
        print(*words, file=self._process.stdin, flush=True)
        result, status, message = self._process.stdout.readline().split("|", 2)
        if int(status):
            raise Failure(int(status), message)
        return [*map(float, result.split())]

    def feed(self, tokens):
        self.call("feed", len(tokens), *tokens)

    def logits(self):
        return np.float32(self.call("logits"))

    def length(self):
        return self.call("length")[0]

    def sample(self, repetition_penalty=0, temperature=0, top_k=0, top_p=0, min_p=0):
        return int(*self.call("sample", repetition_penalty, temperature, top_k, top_p, min_p))


@contextmanager
def running(source, folder, backend="CpuAcc", context=None, bits=None, precision="fp32"):
    (opened,) = open_backends([backend], device_for(backend), precision, ())
    compiled = export_language_model(Folder.read(source, bits), opened, folder, "net", context)
    command = ["cc", "-std=c99", *SANITIZED.split(), "-I.", _APP, "-ldl", "-lm", "-o", "app"]
    subprocess.run(command, cwd=folder, check=True)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    command = [folder / "app", opened.device.profile.name]
    with subprocess.Popen(command, cwd=folder, env=os.environ | ENVIRONMENT, **pipes) as process:
        yield Library(process, compiled)
    assert process.returncode == 0
