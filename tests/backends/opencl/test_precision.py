"""What `precision="fp16"` keeps in float32, by default and on request."""

import numpy as np
import pytest

from gpuacc import InputError
from gpuacc.backends.opencl.compiler.families import weighted
from gpuacc.backends.opencl.compiler.families.gemm import winograd
from gpuacc.backends.opencl.compiler.plan import Plan
from gpuacc.backends.opencl.compiler.target import Target
from gpuacc.layers import (
    Activation,
    Cast,
    Convolution2d,
    DepthwiseConvolution2d,
    ElementwiseBinary,
    FullyConnected,
    Reduce,
    Softmax,
)
from tests.support.cases import Cases
from tests.support.machine import device_for, gpu_profile, load
from tests.support.onnx_models import OnnxModel

ADD, SUB, MUL = map(ElementwiseBinary, ("add", "sub", "mul"))


def test_sums_masks_and_scores_survive_between_kernels():
    """Each value beyond float16's range has two readers, so that it must lie in memory."""
    t = Cases()

    def number(value):
        return t.net.constant(np.float32(value))

    total = t.add(Reduce("sum", (1, 2)), t.fed(np.full((1, 112, 112, 4), 8, np.float32)))
    shifted = t.add(ADD, total, number(1))
    squares = t.add(Activation("square"), t.fed(np.float32([[300, 400, 500, 600]])))
    mask = t.add(MUL, t.fed(np.float32([[0, 0, 1, 1], [1, 1, 1, 1]])), number(-1e9))
    big = t.fed(np.full((2, 4), 300, np.float32))
    product = t.add(FullyConnected(), big, t.net.constant(np.full((4, 4), 100, np.float32)))
    scores = t.add(SUB, t.input((2, 4)), number(3000))
    for n in (1, 2):
        t.case(MUL, shifted, number(n / 12544))
        t.case(Reduce("mean", (1,), keep_dims=n == 1), squares)
        t.case(Softmax(), t.add(ADD, mask, t.fed(np.zeros((2, 4), np.float32))))
        t.case(MUL, product, number(n / 1000))
        t.case(Softmax(beta=n), scores)
    t.check("GpuAcc", 1e-3, precision="fp16")


def convolutions():
    t = Cases()
    x = t.input((1, 4, 6, 6))
    for name in "abcd":
        x = t.add(Convolution2d(layout="NCHW"), x, t.constant((4, 4, 1, 1)), name=name)
    t.net.output("y", x)
    return t.net


@pytest.mark.parametrize(
    ("kept", "halves"),
    [
        ("", {"a": 2, "b": 3, "c": 3, "d": 2}),
        ("b", {"a": 1, "b": 0, "c": 2, "d": 2}),
    ],
)
def test_a_kept_layer_has_float32_input_weights_and_output(kept, halves, monkeypatch):
    monkeypatch.setattr(weighted, "FEWEST_HALVED_WEIGHTS", 0)
    target = Target(gpu_profile(), for_cpu=False, half_storage=True, keep_float32=frozenset(kept))
    plan = Plan.of(convolutions(), target)
    assert halves == {
        kernel.origins[0]: sum(plan.lowered.storage(t) == np.float16 for t in kernel.tensors)
        for kernel in plan.kernels
        if kernel.name.startswith("gemm")
    }


def test_an_unknown_layer_cannot_be_kept():
    with pytest.raises(InputError, match="no layer named 'bb'; is it 'b'"):
        load(convolutions(), "CpuRef", precision="fp16", keep_float32="bb")
    m = OnnxModel()
    m.case("Relu", m.fed(np.ones(2, np.float32), ["n"]))
    dynamic = load(m.content(), "CpuRef", keep_float32=["absent"])
    with pytest.raises(InputError, match="no layer named 'absent'"):
        dynamic.run(m.feeds)


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_weights_that_a_file_holds_in_float16_stay_so_on_a_gpu(precision, monkeypatch):
    monkeypatch.setattr(winograd, "_FEWEST_CHANNELS_ON_GPU", 1)
    monkeypatch.setattr(winograd, "_wins_on_gpu", lambda *_: True)
    t, padding = Cases(), ((1, 1), (1, 1))
    for layer, shape in [
        (Convolution2d(), (8, 1, 1, 8)),
        (Convolution2d(padding=padding), (8, 3, 3, 8)),
        (DepthwiseConvolution2d(), (1, 5, 5, 8)),
    ]:
        weights = t.add(Cast(np.float32), t.constant(shape, "float16"))
        t.case(layer, t.input((1, 12, 12, 8)), weights)
    plan = Plan.of(t.net, Target.of("GpuAcc", device_for("GpuAcc").profile, precision))
    constants = {x for kernel in plan.kernels for x in kernel.tensors if x.is_static}
    assert [x.info.dtype for x in constants if x.info.rank == 4] == [np.float16] * 3
    t.check("GpuAcc", precision=precision)
