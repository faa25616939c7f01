"""A CPU keeps whole vectors where layouts and odd sizes would scatter their lanes."""

import numpy as np
import pytest

from gpuacc.layers import Concat, Convolution2d, Pad, Reduce, ScatterNd, Softmax, Transpose
from tests.support.cases import I8, U8, Cases
from tests.support.onnx_models import OnnxModel
from tests.support.schedules import has_cpu_kernels, run_every_candidate, run_with


@pytest.fixture(autouse=True)
def _needs_cpu_kernels():
    if not has_cpu_kernels():
        pytest.skip("CpuAcc has the GPU's kernels on this driver")


def test_transposes_turn_tiles():
    t = Cases()
    t.case(Transpose((0, 2, 3, 1)), t.input((2, 3, 13, 17)))
    t.case(Transpose((0, 3, 1, 2)), t.input((1, 5, 7, 37), "int8", I8))
    t.case(Transpose((1, 0)), t.input((48, 32), "float16"))
    t.case(Concat(1), *(t.add(Transpose((1, 0)), t.input((n, 32), "int32")) for n in (21, 19)))
    assert [kernel.name[:9] for kernel in run_with(t, "CpuAcc", vector_width=16)] == [
        "transpose"
    ] * 4


def test_parts_of_rows_that_vectors_straddle():
    t = Cases()
    t.case(Concat(1), *(t.input((3, n)) for n in (4, 81, 1, 35)))
    for mode in ("constant", "reflect"):
        t.case(Pad(((1, 0), (3, 2)), mode=mode), t.input((3, 50), "uint8", U8))
    assert all("if (within(" in kernel.source for kernel in run_with(t, "CpuAcc"))


def test_a_last_vector_that_overlaps_adds_nothing_twice():
    t = Cases()
    t.case(ScatterNd("add"), t.input((3, 21)), t.fed(np.int32([[1], [1], [2]])), t.input((3, 21)))
    run_every_candidate(t, "CpuAcc")


def test_long_columns_are_reduced_in_pieces():
    t = Cases()
    t.case(Reduce("sum", (1,)), t.input((2, 1009, 300)))
    t.case(Reduce("max", (0,)), t.input((1009, 300), "int8", I8))
    t.case(Reduce("mean", (0, 1)), t.input((400, 400), "uint8", U8))
    assert len(run_with(t, "CpuAcc")) == 6


def test_softmax_down_columns():
    t = Cases()
    x = t.input((2, 5, 35))
    t.feeds["x0"][0, 1, :3] = np.nan, np.inf, -np.inf
    t.case(Softmax(axis=1, beta=0.7), x)
    assert not any(kernel.name.startswith("softmax") for kernel in run_with(t, "CpuAcc"))


@pytest.mark.parametrize(("dtype", "qparams"), [("float32", None), ("int8", I8)])
def test_convolutions_in_runs(dtype, qparams):
    t = Cases()
    wide = t.input((2, 4, 17, 5 if qparams is None else 70), dtype, qparams)
    t.weighted(
        Convolution2d, wide, (19, 2, 3, wide.shape[3]), dilation=(2, 1), padding=((2, 0), (1, 1))
    )
    image = t.input((1, 5, 61, 3), dtype, qparams)
    t.weighted(Convolution2d, image, (8, 3, 5, 3), stride=(2, 2), padding=((1, 1), (2, 3)))
    assert all(kernel.schedule.in_runs for kernel in run_with(t, "CpuAcc"))
    run_every_candidate(t, "CpuAcc")


def test_layers_that_differ_in_their_sizes_share_a_kernel():
    t = Cases()
    for rows, depth in ((240, 24), (120, 40), (360, 72)):
        t.weighted(Convolution2d, t.input((1, 1, rows, depth)), (64, 1, 1, depth))
    assert len({kernel.name for kernel in run_with(t, "CpuAcc")}) == 1
    assert len({kernel.name for kernel in run_with(t, "GpuAcc")}) == 3


def test_group_normalization_leaves_images_channels_last(backend):
    m = OnnxModel()
    image = m.node("Conv", m.input(2, 4, 5, 7), m.weights(12, 4, 1, 1))
    groups = m.node("Reshape", image, m.constant([0, 3, -1]))
    spelled = m.node("InstanceNormalization", groups, m.weights(3), m.weights(3))
    image = m.node("Reshape", spelled, m.constant([2, 12, 5, 7]))
    image = m.node("GroupNormalization", image, m.weights(12), m.weights(12), num_groups=2)
    m.case("Conv", image, m.weights(4, 12, 1, 1))
    (executable,) = m.check(backend).executables
    assert not any(d.code.name.startswith("standardize") for d in executable.command.dispatches)
