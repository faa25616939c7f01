"""Recurrent layers that become loops, and the integer arithmetic of gates."""

import numpy as np

from gpuacc.layers import Lstm
from gpuacc.layers.cell_parts import FixedPoint
from tests.support.cases import Cases


def test_a_loop_has_the_same_kernels_at_any_length(backend):
    def launches(steps):
        t, layer = Cases(), Lstm(layer_norm=True)
        shapes = [(1, 10), (1, 10), *layer.shapes(3, 10, 10).values()]
        t.case(layer, t.input((steps, 1, 3)), *map(t.constant, shapes))
        model = t.check(backend)
        assert model.launches > steps
        return [executable.launches for executable in model.executables]

    short, long = launches(12), launches(200)
    assert short == long


def test_division_by_a_root_at_every_size(backend):
    t = Cases()
    variances = np.int32([0, *(2**bits + step for bits in range(1, 31) for step in (-1, 0))])
    values = t.fed(np.int32([[2**25], [-12345]]))
    t.case(FixedPoint("divide_by_root"), values, t.fed(variances), t.fed(np.int32(4)))
    t.check(backend)
    exact = t.feeds["x0"] / np.sqrt(np.where(variances, variances, 4))
    np.testing.assert_allclose(*t.expected().values(), exact, 1e-4, 1)
