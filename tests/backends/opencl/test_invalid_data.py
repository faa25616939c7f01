"""`Require`, and the buffer in which its kernels report."""

import numpy as np
import pytest

import gpuacc
from gpuacc import layers as L
from tests.support.cases import Cases
from tests.support.machine import load


def test_the_first_check_to_fail_is_named_and_the_model_goes_on(any_backend):
    cases = Cases()
    x = cases.fed(np.zeros(37, np.int64))
    wide = cases.add(L.Require("wide", -9, 9), x, x)
    narrow = cases.add(L.Require("narrow", 0, 5), wide, wide)
    cases.net.output("y", narrow)
    model = load(cases.net, any_backend)
    valid = np.arange(37) % 5
    for place, value, message in [(3, 5, "narrow"), (36, -1, "narrow"), (20, 2**32, "wide")]:
        with pytest.raises(gpuacc.InputError, match=f"^{message}$"):
            model.run(np.where(np.arange(37) == place, value, valid))
        np.testing.assert_array_equal(model.run(valid)["y"], valid)


def test_elements_that_nothing_reads_are_checked_too(any_backend):
    cases = Cases()
    x = cases.input((3, 8))
    checked = cases.add(L.Require("false"), x, cases.fed(np.array([[True], [True], [False]])))
    cases.net.output("y", cases.add(L.Slice((0, 0), (1, 8)), checked))
    with pytest.raises(gpuacc.InputError, match="false"):
        load(cases.net, any_backend).run(cases.feeds)


def test_an_invalid_constant_fails_the_run_and_not_the_load(any_backend):
    net = gpuacc.Network()
    seven = net.constant(np.int32(7))
    net.output("y", net.add(L.Require("seven", 0, 7), seven, seven))
    model = load(net, any_backend)
    with pytest.raises(gpuacc.InputError, match="seven"):
        model.run({})
