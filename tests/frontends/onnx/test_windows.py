"""Random windows of poolings and convolutions, against ONNX Runtime wherever it accepts them."""

import numpy as np
import pytest

from gpuacc import ModelError
from tests.support.cases import assert_close
from tests.support.machine import exhaustive, load
from tests.support.onnx_models import OnnxModel, assert_agrees, onnx_runtime_outputs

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


def test_windows_that_only_onnx_runtime_defines(reference_and_kernels):
    m = OnnxModel(17)
    x, strides = m.input(1, 2, 8, 2), [2, 3]
    m.case("MaxPool", x, kernel_shape=[3, 1], strides=strides, auto_pad="VALID", ceil_mode=1)
    m.case("AveragePool", x, kernel_shape=[3, 3], strides=strides, count_include_pad=1)
    m.case("MaxPool", x, kernel_shape=[1, 3])
    m.check(reference_and_kernels)


def test_window_far_larger_than_the_image():
    m = OnnxModel()
    m.case("MaxPool", m.fed(np.zeros((1, 1, 2), np.float32)), kernel_shape=[4])
    with pytest.raises(ModelError, match="does not fit"):
        load(m.content(), "CpuRef")


def vast_windows(shape=None):
    """Poolings whose windows reach far past the image, as in Hugging Face's EfficientNet."""
    m = OnnxModel()
    x = m.fed(m.random.standard_normal((1, 4, 7, 6), np.float32), shape)
    whole = {"kernel_shape": [1280, 1280], "strides": [1280, 1280], "ceil_mode": 1}
    m.case("AveragePool", x, **whole)
    m.case("AveragePool", x, count_include_pad=1, **whole)
    m.case("MaxPool", x, kernel_shape=[1281, 1281], auto_pad="SAME_UPPER")
    m.case(
        "MaxPool",
        x,
        kernel_shape=[641, 9],
        dilations=[2, 3],
        pads=[640, 8] * 2,
        strides=[2, 9],
        ceil_mode=1,
    )
    m.case("AveragePool", x, kernel_shape=[12, 999], pads=[9, 996, 2, 1], count_include_pad=1)
    m.case("LpPool", x, kernel_shape=[1280, 1280], pads=[1277, 2, 0, 1274])
    return m


def test_windows_larger_than_the_image(reference_and_kernels):
    vast_windows().check(reference_and_kernels)


@pytest.mark.parametrize("backend", ["CpuRef", exhaustive("GpuAcc")])
def test_windows_larger_than_images_of_any_size(backend):
    m = vast_windows([1, 4, "height", "width"])
    sizes = [(7, 6), (5, 9), (8, 11), (14, 4)]
    runs = ({"x0": m.random.standard_normal((1, 4, *size), np.float32)} for size in sizes)
    assert_agrees(m.content(), backend, *runs)
