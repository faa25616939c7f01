"""The ways in which a file stores weights, against LiteRT."""

import numpy as np
import pytest

from gpuacc import ModelError
from tests.support.cases import random_array, relative_l2
from tests.support.machine import load
from tests.support.tflite_models import TfliteModel, litert_outputs, schema, table


def sparse(m, dense, block):
    """A matrix in blocks, of which each row keeps those that are not all zero."""
    rows, columns = np.array(dense.shape) // block
    blocks = dense.reshape(rows, block[0], columns, block[1]).swapaxes(1, 2)
    kept = blocks.any((2, 3))
    compressed = table(
        "DimensionMetadata",
        format=schema.DimensionType.SPARSE_CSR,
        arraySegmentsType=schema.SparseIndexVector.Int32Vector,
        arraySegments=table("Int32Vector", values=[0, *kept.sum(1).cumsum().tolist()]),
        arrayIndicesType=schema.SparseIndexVector.Uint8Vector,
        arrayIndices=table("Uint8Vector", values=kept.nonzero()[1].tolist()),
    )
    blocked = [axis for axis in (0, 1) if block[axis] > 1]
    whole = [
        table("DimensionMetadata", denseSize=int(n))
        for n in (rows, *np.take(block, np.int32(blocked)))
    ]
    index = m.constant(blocks[kept])
    m.graph.tensors[index].shape = list(dense.shape)
    m.graph.tensors[index].sparsity = table(
        "SparsityParameters",
        traversalOrder=list(range(2 + len(blocked))),
        blockMap=blocked,
        dimMetadata=[whole[0], compressed, *whole[1:]],
    )
    return index


@pytest.mark.parametrize("dtype", ["float32", "float16", "int8"])
def test_sparse_weights(dtype):
    m = TfliteModel()
    for block in ((1, 1), (1, 4), (2, 4), (3, 1)):
        mask = np.kron(m.random.random(np.array((6, 16)) // block) < 0.4, np.ones(block, bool))
        m.op(
            "DENSIFY",
            [sparse(m, np.where(mask, random_array(m.random, (6, 16), dtype), 0), block)],
            dtype,
        )
    m.check("CpuRef")


def test_sparse_indices_outside_the_tensor():
    m = TfliteModel()
    m.op("DENSIFY", [sparse(m, np.eye(4, dtype=np.float32), (1, 1))], "float32")
    m.graph.tensors[0].sparsity.dimMetadata[1].arrayIndices.values[0] = 4
    with pytest.raises(ModelError, match="sparse indices"):
        load(m.content(), "CpuRef")


def test_four_bit_weights():
    m = TfliteModel()
    weights = m.constant(random_array(m.random, 24, "int8"), (0.1, 0))
    m.graph.tensors[weights].shape, m.graph.tensors[weights].type = [6, 8], schema.TensorType.INT4
    operands = [m.input((3, 8), "int8", (0.1, 3)), weights, -1]
    m.op("FULLY_CONNECTED", operands, "int8", (0.2, 0), "FullyConnectedOptions")
    m.check("CpuRef")


@pytest.mark.parametrize("channels", [1, 8])
def test_dynamic_range_weights_run_in_float(channels):
    m = TfliteModel()
    x, bias = m.input((2, 5, 5, 8), "float32"), m.constant(random_array(m.random, 8, "float32"))

    def weights(shape, axis=0):
        values = random_array(m.random, shape, "int8").clip(min=-127)
        return m.constant(values, (m.random.uniform(0.01, 0.02, channels), 0, axis))

    stride = {"strideH": 1, "strideW": 1}
    m.op("CONV_2D", [x, weights((8, 3, 3, 8)), bias], "float32", None, "Conv2DOptions", **stride)
    options = {"options": "FullyConnectedOptions", "asymmetricQuantizeInputs": True}
    m.op("FULLY_CONNECTED", [x, weights((8, 200)), bias], "float32", **options)
    if channels > 1:
        options = {"options": "DepthwiseConv2DOptions", **stride}
        m.op("DEPTHWISE_CONV_2D", [x, weights((1, 3, 3, 8), 3), bias], "float32", **options)
    results = load(m.content(), "CpuRef").run(m.feeds).values()
    for actual, expected in zip(results, litert_outputs(m.content(), m.feeds), strict=True):
        assert relative_l2(actual, expected) < 2e-2


def test_unused_tensors_of_any_type_do_no_harm():
    m = TfliteModel()
    m.tensor((2,), "string"), m.variable((2,), "complex64")
    m.op("RELU", [m.input((), "float32")], "float32")
    m.check("CpuRef")


@pytest.mark.parametrize("is_blockwise", [False, True])
def test_large_weights_of_float_layers_stay_packed(is_blockwise):
    m = TfliteModel()
    x, values = m.input((1, 256), "float32"), m.random.integers(-8, 8, (256, 256), np.int8)
    scales = m.random.uniform(0.01, 0.1, (256, 8 if is_blockwise else 1)).astype(np.float16)
    if is_blockwise:
        weights = m.constant(values[:, ::2] & 15 | values[:, 1::2] << 4)
        blocks = table(
            "BlockwiseQuantization", scales=m.constant(scales), zeroPoints=-1, blockSize=32
        )
        stored = m.graph.tensors[weights]
        stored.shape, stored.type = [256, 256], schema.TensorType.INT4
        stored.quantization = table("QuantizationParameters", detailsType=2, details=blocks)
    else:
        weights = m.constant(values, (scales.ravel(), 0))
    m.op("FULLY_CONNECTED", [x, weights, -1], "float32", None, "FullyConnectedOptions")
    model, real = (
        load(m.content(), "CpuAcc"),
        values * scales.astype("d").repeat(256 // scales.shape[1], 1),
    )
    (y,) = model.run(m.feeds).values()
    assert relative_l2(y, m.feeds[0] @ real.T) < 1e-6
    assert model.device_bytes < values.size * (0.75 if is_blockwise else 1.25)


def test_old_dynamic_range_weights_are_int8_stored_as_uint8():
    m = TfliteModel()
    weights = m.constant(
        random_array(m.random, (8, 50), "int8").clip(min=-127).view(np.uint8), (0.01, 0)
    )
    m.op(
        "FULLY_CONNECTED",
        [m.input((2, 50), "float32"), weights, -1],
        "float32",
        None,
        "FullyConnectedOptions",
    )
    (actual,) = load(m.content(), "CpuRef").run(m.feeds).values()
    assert relative_l2(actual, *litert_outputs(m.content(), m.feeds)) < 2e-2


@pytest.mark.parametrize("field", ["builtinCode", "deprecatedBuiltinCode"])
def test_an_operator_code_in_either_of_its_fields(field):
    m = TfliteModel()
    m.op("MUL", [m.input((3,), "float32"), m.input((3,), "float32")], "float32", None, "MulOptions")
    setattr(m.model.operatorCodes[0], field, 0)
    m.check("CpuRef")
