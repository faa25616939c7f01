import numpy as np
import pytest

from gpuacc import layers
from tests.support.cases import I8, Cases
from tests.support.machine import load


def test_normalizations(backend):
    t = Cases()
    x = t.input((2, 5, 6, 19))
    t.case(layers.LayerNormalization(axis=2), x, t.constant((19,)), t.input((6, 19)))
    t.case(layers.LayerNormalization(), t.fed(300 * t.feeds["x0"].astype(np.float16)))
    t.case(layers.InstanceNormalization(layout="NCHW"), x, t.constant((5,)), t.constant(()))
    t.case(layers.L2Normalization(axis=1), x)
    t.case(layers.Normalization(size=4, alpha=0.3, beta=0.75), x)
    t.case(layers.Normalization(size=3, axes=(1, 2)), x)
    t.case(layers.LogSoftmax(axis=1, beta=2), x)
    t.check(backend)


def test_rankings_and_running_totals(backend):
    t = Cases()
    x, quants = t.input((3, 40, 5)), t.input((2, 700), "int8", I8)
    t.feeds["x0"][1, [7, 20], 2] = np.nan
    t.case(layers.ArgMinMax("min", 1, keep_dims=True), x)
    t.case(layers.ArgMinMax("max", last=True), quants)
    t.case(layers.TopK(40, axis=1), x)
    t.case(layers.TopK(9, largest=False, index_type="int64"), quants)
    t.case(layers.CumSum(1, exclusive=True, reverse=True), x)
    t.case(layers.CumSum(0, operation="mul"), t.input((4, 9), "int16"))
    t.case(layers.Reduce("prod", (0,)), x)
    t.case(layers.Reduce("all", (1,)), t.input((40, 2), "bool"))
    t.check(backend)


@pytest.mark.large
def test_a_long_running_sum_keeps_its_precision(backend):
    t = Cases()
    t.case(layers.CumSum(), t.fed(np.full(30_000, 0.1, np.float32)))
    t.check(backend)


def test_the_lowest_index_wins_an_argmax_tie(backend):
    t = Cases()
    for length, index_type in ((1000, "int32"), (1001, "int64"), (1000, "int64"), (1001, "int32")):
        scores = np.zeros((1, length), np.float32)
        scores[0, [613, 999]] = 1
        t.case(layers.ArgMinMax("max", index_type=index_type), t.fed(scores))
    assert [y.tolist() for y in load(t.net, backend).run(t.feeds).values()] == [[613]] * 4
