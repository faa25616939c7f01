"""Where a device's division is rough, whole quotients are still whole."""

import importlib

import numpy as np
import pytest

from gpuacc.layers import (
    Activation,
    Cast,
    ElementwiseBinary,
    ElementwiseUnary,
    LayerNormalization,
    Reduce,
)
from tests.support.cases import Cases
from tests.support.machine import load

pytestmark = pytest.mark.usefixtures("rough_division")
DIVISORS = np.arange(1, 130, dtype=np.float32)
MULTIPLES = DIVISORS * np.arange(-64, 65, dtype=np.float32)[:, None]


def check_exactly(t, backend):
    results = load(t.net, backend).run(t.feeds)
    for name, expected in t.expected().items():
        np.testing.assert_array_equal(results[name], expected, name)


def test_the_stand_in_does_miss_whole_quotients(monkeypatch):
    # The families register themselves with `lower`.
    importlib.import_module(
        "gpuacc.backends.opencl.compiler.families"
    )  # They register with `lower`.
    monkeypatch.setattr("gpuacc.backends.opencl.compiler.lowering.lower", lambda *_: None)
    t = Cases()
    t.case(ElementwiseBinary("floor_div"), t.fed(np.float32([41])), t.fed(np.float32([41])))
    assert [*load(t.net, "GpuAcc").run(t.feeds).values()] == [0]


def test_whole_quotients(backend):
    t = Cases()
    x, y = t.fed(MULTIPLES), t.fed(DIVISORS)
    for operation in ("floor_div", "floor_mod", "fmod"):
        t.case(ElementwiseBinary(operation), x, y)
    for divisor in (y, t.net.constant(np.float32(41)), t.net.constant(np.float32(-0.25))):
        t.case(Cast(np.int32), t.add(ElementwiseBinary("div", clamp=(-50, 60)), x, divisor))
    halves = (t.fed(values.astype(np.float16)) for values in (MULTIPLES, DIVISORS))
    t.case(ElementwiseBinary("floor_div"), *halves)
    rows = t.fed(DIVISORS[:, None].repeat(41, 1))
    t.case(Reduce("mean", (1,)), rows)
    t.case(LayerNormalization(epsilon=1e-12), rows)
    check_exactly(t, backend)


def test_quotients_and_roots_are_correctly_rounded(backend):
    t = Cases()
    count = 2001
    exponents = t.random.integers(-60, 60, (2, count))
    x, y = np.ldexp(t.random.uniform(1, 2, (2, count)), exponents).astype(np.float32)
    x[::2] = np.float32(np.arange(0, count, 2) + 0.5) * y[::2]  # As near to a tie as they come.
    y[::3] *= -1
    special = np.float32([0, -0.0, np.inf, -np.inf, np.nan, 1, 2 - 2**-23, -4])
    x = np.concatenate([x, special.repeat(8), np.float32([3e38, 3e38])])
    y = np.concatenate([y, np.tile(special, 8), np.float32([1e38, 0.1])])
    t.case(ElementwiseBinary("div"), t.fed(x), t.fed(y))
    t.case(ElementwiseUnary("reciprocal"), t.fed(y[:-2]))
    t.case(Activation("sqrt"), t.fed(np.concatenate([x, DIVISORS**2])))
    check_exactly(t, backend)
