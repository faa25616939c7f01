"""Random windows of poolings and convolutions, against ONNX Runtime wherever it accepts them."""

import numpy as np
import pytest

from gpuacc import ModelError
from tests.support.cases import assert_close
from tests.support.machine import load
from tests.support.onnx_models import OnnxModel, onnx_runtime_outputs

KINDS = ("AveragePool", "Conv", "ConvTranspose", "LpPool", "MaxPool")


def drawn(kind, seed):
    m = OnnxModel(seed=seed)
    random, rank = m.random, 1 + seed % 3

    def numbers(low, high):
        return random.integers(low, high + 1, rank).tolist()

    size, mode = numbers(1, 4), str(random.choice(["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"]))
    options = {"kernel_shape": size, "strides": numbers(1, 4), "auto_pad": mode}
    if mode == "NOTSET":
        options["pads"] = random.integers(0, size * 2).tolist()
    if random.random() < 0.3:
        options["dilations"] = numbers(1, 2)
    elif kind != "LpPool" and random.random() < 0.5:
        m.opset = 17
    inputs = [m.input(1, 2, *numbers(2, 8))]
    if "Pool" in kind:
        options["ceil_mode"] = int(random.integers(2))
    else:
        inputs += [m.weights(2, 2, *size), m.weights(2)]
    if kind == "AveragePool":
        options["count_include_pad"] = int(random.integers(2))
        # With these, ONNX's node tests contradict ONNX Runtime.
        if mode.startswith("SAME") or (options["ceil_mode"] and options["count_include_pad"]):
            options.pop("dilations", None)
    if kind == "ConvTranspose":
        options["output_padding"] = random.integers(0, options["strides"]).tolist()
    m.case(kind, *inputs, **options)
    return m


def assert_sweep_agrees(kind, backend, seeds):
    compared = 0
    for seed in seeds:
        m = drawn(kind, seed)
        try:
            (expected,) = onnx_runtime_outputs(m.content(), m.feeds)
        except Exception:  # Its errors have no common base.
            continue
        (actual,) = load(m.content(), backend).run(m.feeds).values()
        assert_close(actual, expected, str(m.graph.node))
        compared += 1
    assert compared >= len(seeds) // 2


@pytest.mark.parametrize("kind", KINDS)
def test_sweep(kind):
    assert_sweep_agrees(kind, "CpuRef", range(200))


@pytest.mark.exhaustive
@pytest.mark.parametrize("kind", KINDS)
def test_sweep_in_kernels(kind, backend):
    assert_sweep_agrees(kind, backend, range(200, 230))


def test_windows_that_only_onnx_runtime_defines(any_backend):
    m = OnnxModel(17)
    x, strides = m.input(1, 2, 8, 2), [2, 3]
    m.case("MaxPool", x, kernel_shape=[3, 1], strides=strides, auto_pad="VALID", ceil_mode=1)
    m.case("AveragePool", x, kernel_shape=[3, 3], strides=strides, count_include_pad=1)
    m.case("MaxPool", x, kernel_shape=[1, 3])
    m.check(any_backend)


def test_window_far_larger_than_the_image():
    m = OnnxModel()
    m.case("MaxPool", m.fed(np.zeros((1, 1, 2), np.float32)), kernel_shape=[4])
    with pytest.raises(ModelError, match="does not fit"):
        load(m.content(), "CpuRef")
