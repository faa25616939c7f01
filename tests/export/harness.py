"""Exports a model, builds it as an app's author would, and runs it with no Python."""

import json
import os
import re
import subprocess
from dataclasses import replace

import numpy as np

from gpuacc.backends.opencl import OpenClBackend
from gpuacc.backends.policy import open_backends
from gpuacc.export import export
from gpuacc.frontends import open_model
from tests.support.machine import device_for

# MSVC has no variable-length arrays, and limits the length of strings, as -pedantic does.
WARNINGS = "-Wall -Wextra -Werror -Wvla -pedantic"
SANITIZED = f"-g {WARNINGS} -fsanitize=address,undefined -fno-sanitize-recover=all"
# The driver's compiler leaks, and brings allocators of its own.
SANITIZER_OPTIONS = "detect_leaks=0:alloc_dealloc_mismatch=0"


class Exported:
    def __init__(self, model, feeds, backend, folder, name="net", flags=SANITIZED, claims=None):
        (opened,) = open_backends([backend], device_for(backend), "fp32", ())
        if claims:
            profile = replace(opened.device.profile, **claims)
            opened = OpenClBackend(backend, profile, opened.device)
        self.compiled = export(open_model(model), feeds, opened, folder, name)
        self.folder, self.device = folder, opened.device.profile.name
        built = subprocess.run(["make", "-C", folder, f"CFLAGS={flags}"], capture_output=True)
        assert built.returncode == 0, built.stderr.decode()

    def start(self, feeds, *options, **environment):
        """The finished `run` program."""
        inputs = [self.folder / f"input{n}" for n in range(len(feeds))]
        for n, (path, values) in enumerate(zip(inputs, feeds.values(), strict=True)):
            values.tofile(path)
            options += ("--shape", f"{n}={','.join(map(str, values.shape))}") * bool(values.ndim)
        outputs = [self.folder / f"output{n}" for n in range(len(self.compiled.outputs))]
        command = [self.folder / "run", "--device", self.device, *options, *inputs, *outputs]
        environment = os.environ | {"ASAN_OPTIONS": SANITIZER_OPTIONS} | environment
        return subprocess.run(command, capture_output=True, text=True, env=environment)

    def run(self, feeds, *options, **environment):
        done = self.start(feeds, *options, **environment)
        assert done.returncode == 0, done.stderr
        self.printed = done.stdout
        shapes = map(json.loads, re.findall(r"output \d+: (.*)", done.stdout))
        outputs = zip(self.compiled.outputs.items(), shapes, strict=True)
        return {
            name: np.fromfile(self.folder / f"output{n}", info.dtype).reshape(shape)
            for n, ((name, info), shape) in enumerate(outputs)
        }

    def failure(self, feeds, *options, **environment):
        done = self.start(feeds, *options, **environment)
        assert done.returncode == 2, done.stderr
        return done.stderr


def assert_same(actual, expected):
    assert actual.keys() == expected.keys()
    for name, values in expected.items():
        assert (actual[name].shape, actual[name].dtype) == (values.shape, values.dtype)
        if values.dtype.kind == "f":
            np.testing.assert_allclose(actual[name], values, rtol=1e-4, atol=1e-5)
        else:
            np.testing.assert_array_equal(actual[name], values)
