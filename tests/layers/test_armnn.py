"""Every layer that Arm NN names, and what its special layers do."""

from dataclasses import replace

import numpy as np
import pytest

import gpuacc
from gpuacc import TensorInfo, layers
from gpuacc.layers.armnn import LAYERS
from tests.support import properties
from tests.support.cases import Cases, assert_close
from tests.support.machine import device_for, exhaustive, load

QUERIES = """
    Abs Activation Addition ArgMinMax BatchNormalization BatchToSpaceNd Comparison Concat Constant
    ConvertBf16ToFp32 ConvertFp16ToFp32 ConvertFp32ToBf16 ConvertFp32ToFp16 Convolution2d Debug
    DepthToSpace DepthwiseConvolution Dequantize DetectionPostProcess DilatedDepthwiseConvolution
    Division ElementwiseUnary Equal FakeQuantization Fill Floor FullyConnected Gather Greater Input
    InstanceNormalization L2Normalization LogSoftmax Lstm Maximum Mean MemCopy MemImport Merge
    Merger Minimum Multiplication Normalization Output Pad Permute Pooling2d PreCompiled Prelu QLstm
    Quantize QuantizedLstm Reshape Resize ResizeBilinear Rsqrt Slice Softmax SpaceToBatchNd
    SpaceToDepth Splitter Stack StandIn StridedSlice Subtraction Switch Transpose
    TransposeConvolution2d
"""
LATER = """
    BatchMatMul BroadcastTo Cast ChannelShuffle Convolution3d GatherNd LogicalBinary Pooling3d Rank
    Reduce ReverseV2 ScatterNd Shape Tile UnidirectionalSequenceLstm
"""
TYPES = {
    "ConvertBf16ToFp32": "bfloat16",
    "ConvertFp16ToFp32": "float16",
    "Dequantize": "QAsymmU8",
    "LogicalBinary": "bool",
    "QLstm": "QAsymmS8",
    "QuantizedLstm": "QAsymmU8",
}
RELU, NEGATE = layers.Activation("relu"), layers.ElementwiseUnary("neg")


def checker_of(backend):
    return gpuacc.layer_support(backend, None if backend == "CpuRef" else device_for(backend))


def example(name):
    """A valid one with a result that is not empty, made by way of the map."""
    make = LAYERS[name]
    for number in range(200):
        drawn = properties.draw(make.func, number, TYPES.get(name, "float32"), edgy=False)
        left_open = {k: v for k, v in vars(drawn.layer).items() if k not in make.keywords}
        drawn = replace(drawn, layer=make(**left_open), seed=name)
        infos = [x.info for x in drawn.inputs]
        if drawn.is_accepted(checker_of("CpuRef")) and drawn.layer.outputs(infos)[0].size:
            return drawn
    raise AssertionError(f"no example of {name}")


def test_the_map_has_every_name():
    assert len(QUERIES.split()) == 68
    assert sorted(LAYERS) == sorted(QUERIES.split() + LATER.split())


@pytest.mark.parametrize("backend", [exhaustive("GpuAcc"), "CpuAcc"])
def test_every_name_runs_and_agrees_with_cpuref(backend):
    """PreCompiled and StandIn are tested below. Choosing boxes is left to the host."""
    draws = {name: example(name) for name in LAYERS if name not in ("PreCompiled", "StandIn")}
    boxes = properties.together([draws.pop("DetectionPostProcess")])
    model = gpuacc.load(boxes.net, backends=[backend, "CpuRef"], device=device_for(backend))
    for name, result in model.run(boxes.feeds).items():
        assert_close(result, boxes.expected()[name])
    assert [name for name, d in draws.items() if not d.is_accepted(checker_of(backend))] == []
    properties.check_kernels(draws.values(), backend)


def test_fake_quantization_fill_shape_and_rank(any_backend):
    t = Cases()
    x = t.fed(np.float32([[-9, -1, 0], [0.5, 4.1, 9]]))
    t.case(layers.FakeQuantization(-1, 4.1), x)
    t.case(layers.Fill((1, 2)), t.fed(np.int32(7)))
    t.case(layers.ShapeOf(), x)
    t.case(layers.RankOf(), x)
    results = [result.tolist() for result in load(t.net, any_backend).run(t.feeds).values()]
    assert results == [[[0, 0, 50], [75, 255, 255]], [[7, 7]], [2, 3], 2]


def test_only_the_branch_that_is_taken_runs(any_backend):
    net, seen = gpuacc.Network(), []
    x, predicate = net.input("x", TensorInfo((2,))), net.input("p", TensorInfo((), bool))
    unless, when = net.add_node(layers.Switch(), [x, predicate]).outputs
    watched = net.add(layers.Debug(seen.append), net.add(RELU, when))
    net.output("y", net.add(layers.Merge(), net.add(NEGATE, unless), net.add(NEGATE, watched)))
    model = load(net, any_backend)
    for taken, expected in ((True, [0, -2]), (False, [1, -2]), (True, [0, -2])):
        assert model.run([np.float32([-1, 2]), np.bool_(taken)])["y"].tolist() == expected
    assert [copy.tolist() for copy in seen] == [[0, 2], [0, 2]]
    assert {row.backend for row in model.placement} == {any_backend}


def test_an_output_that_a_switch_cuts_off_is_an_error():
    t = Cases()
    t.case(layers.Switch(), t.input((2,)), t.fed(np.True_))
    with pytest.raises(gpuacc.ModelError, match="a Switch did not take"):
        load(t.net, "CpuRef").run(t.feeds)


def test_debug_cannot_change_the_tensor(any_backend):
    t = Cases()
    t.case(NEGATE, t.add(layers.Debug(lambda copy: copy.fill(9)), t.fed(np.float32([-1, 2]))))
    (result,) = load(t.net, any_backend).run(t.feeds).values()
    assert result.tolist() == [1, -2]


def test_mem_copy_copies_and_mem_import_does_not(backend):
    for layer, launches in ((layers.MemCopy(), 1), (layers.MemImport(), 0)):
        t = Cases()
        t.case(layer, t.input((2,)))
        assert t.check(backend).launches == launches


def test_a_stand_in_is_refused_by_name(any_backend):
    t, info = Cases(), TensorInfo((2,))
    stand_in = layers.StandIn((info,), "Swirl")
    assert "'Swirl'" in checker_of(any_backend).is_supported(stand_in, [info]).reasons[0]
    t.case(RELU, t.add(stand_in, t.constant((2,))))
    with pytest.raises(gpuacc.UnsupportedError, match="Swirl"):
        load(t.net, any_backend)


def test_a_precompiled_network_runs_on_its_own_backend_alone(any_backend):
    inner = Cases()
    inner.case(RELU, inner.input((2,)))
    layer = gpuacc.precompile(inner.net, any_backend, checker_of(any_backend).device)
    t = Cases()
    t.case(NEGATE, t.add(layer, t.add(NEGATE, t.fed(np.float32([-1, 2])))))
    model = load(t.net, any_backend)
    assert [result.tolist() for result in model.run(t.feeds).values()] == [[-1, 0]]
    assert model.launches == (0 if any_backend == "CpuRef" else 3)
    for other in ("CpuRef", "GpuAcc", "CpuAcc"):
        reasons = checker_of(other).is_supported(layer, [TensorInfo((2,))]).reasons
        assert reasons == (() if other == any_backend else (f"it was compiled for {any_backend}",))
    assert not checker_of(any_backend).is_supported(layer, [TensorInfo((3,))])
    elsewhere = replace(layer, device=object())
    assert (
        "another device"
        in checker_of(any_backend).is_supported(elsewhere, layer.operands).reasons[0]
    )
