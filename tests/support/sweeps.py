"""Runs a test's model again with every dimension symbolic, at 0, 1 and other sizes."""

from copy import copy
from functools import partial

from gpuacc.backends.policy import open_backends
from gpuacc.frontends import open_model
from gpuacc.frontends.network import NetworkSource
from tests.support.machine import device_for
from tools.conformance.sweep import EVERY_RESIZING, Sweep, assert_agrees
from tools.conformance.symbolic import TracedModel

asked_sizes = None
"""The value of pytest's option `--sizes`."""


class ResizableNetwork(NetworkSource):
    """The layers of a hand-built network, applied to inputs of any shapes."""

    def trace(self, network, inputs):
        resized = copy(self)
        resized.inputs = {name: tensor.info for name, tensor in inputs.items()}
        return NetworkSource.trace(resized, network, inputs)


def opened(backend):
    """Returns the backend, and CpuRef for layers that have kernels only at some shapes."""
    if backend == "CpuRef":
        return open_backends([backend])
    return open_backends([backend, "CpuRef"], device_for(backend))


def sweep(source, feeds, backend, sizes, resizings=EVERY_RESIZING, tolerance=None):
    """Compares with CpuRef at the feeds' own shapes, then at others, whose runs it counts."""
    model = TracedModel(source, opened(backend), sizes)
    checks = Sweep(source, model.run, partial(assert_agrees, tolerance=tolerance))
    checks.at(feeds)
    assert all(row.backend == backend for row in model.program.placement)
    return checks.around(feeds, " ".join(source.outputs), resizings)


def sweep_if_asked(content, arrays, backend, tolerance=None):
    """`arrays` are the model's inputs in order. `tolerance` is that of the test itself."""
    if asked_sizes:
        source = open_model(content)
        feeds = dict(zip(source.inputs, arrays, strict=True))
        sweep(source, feeds, backend, asked_sizes, tolerance=tolerance)
