"""The operators on floats and plain integers, and those that only move data, against LiteRT."""

import itertools
import struct

import numpy as np
import pytest
from ai_edge_litert.interpreter import OpResolverType
from flatbuffers import flexbuffers
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.cases import assert_close
from tests.support.machine import load
from tests.support.tflite_models import TfliteModel, litert_outputs, qparams, schema

MOVED = pytest.mark.parametrize("dtype", ["float32", "int8"])
F32 = "float32"


def test_float_functions(reference):
    m = TfliteModel()
    x, y = m.input((3, 1, 5), F32), m.input((4, 5), F32)
    halves, positive = m.fed(np.arange(-6, 6, dtype=F32) / 2), m.op("ABS", [x], F32)
    for kind in ("COS", "EXP", "NEG", "SIN", "SQUARE", "LOG_SOFTMAX", "ZEROS_LIKE"):
        m.op(kind, [x], F32)
    for kind in ("CEIL", "FLOOR", "ROUND", "SIGN"):
        m.op(kind, [halves], F32)
    for kind in ("LOG", "RSQRT", "SQRT"):
        m.op(kind, [positive], F32)
    for kind in ("FLOOR_DIV", "FLOOR_MOD", "POW", "SQUARED_DIFFERENCE"):
        m.op(kind, [positive, y], F32)
    m.op("ATAN2", [x, m.input((3, 1, 5), F32)], F32)
    m.op("ADD_N", [x, positive, x], F32)
    m.op("PRELU", [y, m.input((5,), F32)], F32)
    m.op("L2_NORMALIZATION", [x], F32, None, "L2NormOptions")
    for low, high, bits in ((-0.93, 1.1, 8), (0.2, 1, 4), (-2, 2, 16)):
        m.op("FAKE_QUANT", [y], F32, None, "FakeQuantOptions", min=low, max=high, numBits=bits)
    m.check(reference)


def test_integers_and_logic(reference):
    m = TfliteModel()
    a, b = m.input((6, 1), "int32"), m.fed(np.int32([-7, -1, 3, 31, 40]))
    for kind in ("FLOOR_DIV", "FLOOR_MOD", "BITWISE_XOR", "RIGHT_SHIFT", "MAXIMUM"):
        m.op(kind, [a, b], "int32")
    m.op("DIV", [a, b], "int32", None, "DivOptions")
    m.op("ADD", [a, b], "int32", None, "AddOptions", fusedActivationFunction=1)
    m.op("POW", [b, m.ints(3)], "int32")
    m.op("MEAN", [a, m.ints([0])], "int32", None, "ReducerOptions")
    less, equal = m.op("LESS", [a, b], "bool"), m.op("EQUAL", [b, m.ints(3)], "bool")
    m.op("LOGICAL_NOT", [m.op("LOGICAL_OR", [less, equal], "bool")], "bool")
    m.op("LOGICAL_AND", [less, equal], "bool")
    for kind in ("REDUCE_ANY", "REDUCE_ALL"):
        m.op(kind, [less, m.ints([0])], "bool", None, "ReducerOptions")
    m.op("SELECT_V2", [less, a, b], "int32")
    m.op("SELECT", [equal, m.input((5, 5), F32), m.input((5, 5), F32)], F32)
    m.check(reference)


def test_casts(reference):
    m = TfliteModel()
    x, words = m.fed(np.float32([[-2.7, 0], [0.5, 100]])), m.input((3, 2), "int32")
    for dtype in ("int8", "int32", "int64", "bool", "float16"):
        m.op("CAST", [m.op("CAST", [x], dtype, None, "CastOptions", outDataType=2)], F32)
    m.op("BITCAST", [m.op("BITCAST", [x], "uint8")], "int32")
    m.op("BITCAST", [m.op("BITCAST", [words], "int64")], "int16")
    m.op("BITCAST", [m.op("BITCAST", [x], "uint32")], F32)
    m.check(reference)


@MOVED
def test_movement(reference, dtype):
    m, same = TfliteModel(), qparams(dtype, 0.05, 7)
    x, pair = m.input((4, 6, 2, 8), dtype, same), m.input((2, 3), dtype, same)
    scalar = m.input((), dtype, same)
    m.op("SLICE", [x, m.constant([1, 2, 0, 3]), m.constant([2, -1, 1, 0])], dtype, same)
    m.op("SLICE", [x, m.ints([1, 2, 0, 3]), m.ints([2, -1, 1, 4])], dtype, same)
    m.op("TILE", [pair, m.constant([2, 3])], dtype, same)
    m.op("BROADCAST_TO", [pair, m.ints([2, 2, 3])], dtype, same)
    m.op("REVERSE_V2", [x, m.ints([-3, 2])], dtype, same)
    m.op("PACK", [pair] * 3, dtype, same, "PackOptions", valuesCount=3, axis=-1)
    m.op("FILL", [m.ints([2, 3]), scalar], dtype, same)
    m.op("PADV2", [pair, m.constant([[1, 0], [2, 2]]), scalar], dtype, same)
    m.op("DILATE", [pair, m.ints([3, 2]), scalar], dtype, same)
    m.op("DEPTH_TO_SPACE", [x], dtype, same, "DepthToSpaceOptions", blockSize=2)
    m.op("SPACE_TO_DEPTH", [x], dtype, same, "SpaceToDepthOptions", blockSize=2)
    m.op("SPACE_TO_BATCH_ND", [x, m.ints([2, 3]), m.ints([[1, 1], [0, 1]])], dtype, same)
    m.op("BATCH_TO_SPACE_ND", [x, m.ints([2, 2]), m.ints([[1, 2], [0, 1]])], dtype, same)
    m.op(
        "SPACE_TO_BATCH_ND",
        [m.input((1, 5, 2), dtype, same), m.ints([3]), m.ints([[1, 0]])],
        dtype,
        same,
    )
    m.op("MATRIX_DIAG", [pair], dtype, same)
    m.op("MATRIX_SET_DIAG", [x, m.input((4, 6, 2), dtype, same)], dtype, same)
    two = [(dtype, same)] * 2
    m.ops("UNPACK", [x], two, "UnpackOptions", num=2, axis=-2)
    m.ops("SPLIT", [m.ints(-1), x], two, "SplitOptions", numSplits=2)
    m.ops("SPLIT_V", [x, m.ints([-1, 5]), m.ints(1)], two, "SplitVOptions", numSplits=2)
    m.check(reference)


ENDS = st.integers(-6, 6)
CUTS = st.tuples(ENDS, ENDS, st.sampled_from([1, 2, -1, -3]), st.booleans(), st.booleans())


@settings(max_examples=150, deadline=None, derandomize=True)
@given(st.lists(st.tuples(st.sampled_from("cccsn."), CUTS), min_size=1, max_size=3))
def test_strided_slice(entries):
    """Each entry cuts, shrinks, adds an axis or is an ellipsis, of which only the first counts."""
    kinds = "".join(kind for kind, _ in entries).replace(".", "e", 1).replace(".", "c")
    cuts = [
        (c[0] % 6 - 3, 0, 1, 0, 0) if k == "s" else c
        for k, (_, c) in zip(kinds, entries, strict=True)
    ]
    *vectors, from_first, to_last = zip(*cuts, strict=True)
    flags = {"begin": from_first, "end": to_last}
    for name, kind in (("shrinkAxis", "s"), ("newAxis", "n"), ("ellipsis", "e")):
        flags[name] = [k == kind for k in kinds]
    masks = {
        f"{name}Mask": sum(bit << i for i, bit in enumerate(bits)) for name, bits in flags.items()
    }
    m = TfliteModel()
    operands = [m.input((3, 4, 5), F32), *map(m.ints, vectors)]
    m.op("STRIDED_SLICE", operands, F32, None, "StridedSliceOptions", **masks)
    m.check("CpuRef")


def test_shape_arithmetic_follows_a_resized_input(reference):
    m = TfliteModel()
    x = m.input((3, 5, 4), F32)
    m.graph.tensors[x].shape, m.graph.tensors[x].shapeSignature = [1, 1, 4], [-1, -1, 4]
    shape = m.op("SHAPE", [x], "int32", None, "ShapeOptions", outType=schema.TensorType.INT32)
    operands = [shape, m.ints([1]), m.ints([2]), m.ints([1])]
    length = m.op("STRIDED_SLICE", operands, "int32", None, "StridedSliceOptions", shrinkAxisMask=1)
    wanted = m.op("PACK", [m.ints(-1), length], "int32", None, "PackOptions", valuesCount=2)
    flat = m.op("RESHAPE", [x, wanted], F32)
    positions = m.op("CAST", [m.op("RANGE", [m.ints(0), length, m.ints(1)], "int32")], F32)
    m.op("ADD", [flat, positions], F32, None, "AddOptions")
    m.op("REDUCE_PROD", [shape, m.ints([0])], "int32", None, "ReducerOptions")
    m.op("BROADCAST_ARGS", [shape, m.ints([2, 1, 1, 1])], "int32")
    m.op("RANK", [x], "int32")
    m.op("RANGE", [m.constant(n, dtype=F32) for n in (3, -1, -0.1)], F32)
    m.check(reference)


def test_open_image_sizes_are_not_tried_at_1_by_1():
    m = TfliteModel()
    x = m.input((1, 6, 7, 2), F32)
    m.graph.tensors[x].shape, m.graph.tensors[x].shapeSignature = [1, 1, 1, 2], [-1, -1, -1, 2]
    window = {"filterHeight": 3, "filterWidth": 3, "strideH": 1, "strideW": 1, "padding": 1}
    m.op("MAX_POOL_2D", [x], F32, None, "Pool2DOptions", **window)
    m.check("CpuRef")


def test_slicing_by_offset():
    m = TfliteModel()
    operands = [m.input((6, 7), F32), m.ints([1, 2]), m.ints([3, 4]), m.ints([1, 2])]
    m.op("STRIDED_SLICE", operands, F32, None, "StridedSliceOptions", offset=True)
    m.check("CpuRef")


def test_pixels_that_have_no_quantization(reference):
    m = TfliteModel()
    x, size = m.input((1, 5, 7, 3), "uint8"), m.ints([9, 4])
    m.op("RESIZE_BILINEAR", [x, size], "uint8", None, "ResizeBilinearOptions")
    both = {"alignCorners": True, "halfPixelCenters": True}
    m.op(
        "RESIZE_NEAREST_NEIGHBOR", [x, size], "uint8", None, "ResizeNearestNeighborOptions", **both
    )
    m.check(reference)


@MOVED
def test_indexing(reference, dtype):
    m, same = TfliteModel(), qparams(dtype, 0.05, 7)
    x, places = m.input((2, 5, 3), dtype, same), m.fed(np.int64([[1, 4], [0, 2]]))
    m.op("GATHER", [x, places], dtype, same, "GatherOptions", axis=-2)
    m.op("GATHER", [x, places], dtype, same, "GatherOptions", axis=1, batchDims=-1)
    m.op("GATHER", [x, m.fed(np.array(1, np.int16))], dtype, same, "GatherOptions")
    m.op("GATHER_ND", [x, places], dtype, same)
    m.op("EMBEDDING_LOOKUP", [m.fed(np.int32([1, 1, 0])), x], dtype, same)
    twice, updates = m.fed(np.int32([[1], [3], [1]])), m.input((3, 2), dtype, same)
    m.op("SCATTER_ND", [twice, updates, m.ints([4, 2])], dtype, same)
    values, default = m.input((2,), dtype, same), m.input((), dtype, same)
    m.op(
        "SPARSE_TO_DENSE",
        [places, m.constant([2, 5]), values, default],
        dtype,
        same,
        "SparseToDenseOptions",
    )
    for start in ([0, 1, 1], [5, -2, 0]):
        operands = [x, m.input((2, 2, 1), dtype, same), m.fed(np.int32(start))]
        m.op("DYNAMIC_UPDATE_SLICE", operands, dtype, same)
    for kind, index in (("Max", "int64"), ("Min", "int32")):
        options = {
            "options": f"Arg{kind}Options",
            "outputType": getattr(schema.TensorType, index.upper()),
        }
        m.op(f"ARG_{kind.upper()}", [x, m.ints([-2])], index, **options)
    m.ops("TOPK_V2", [x, m.ints(2)], [(dtype, same), ("int32", None)])
    m.check(reference)


def test_lookups(reference):
    m = TfliteModel()
    rows, table = m.fed(np.int32([3, 0, 3, 1])), m.input((4, 6), F32)
    for scales in (0.1, [0.1, 0.2, 0.3, 0.4]):
        stored = m.constant(m.random.integers(-127, 128, (4, 6), "int8"), (scales, 0))
        m.op("EMBEDDING_LOOKUP", [rows, stored], F32)
    bags, weights = (
        m.fed(np.int32([[0, 0], [2, 0], [2, 1], [3, 0]])),
        m.fed(np.float32([1, 2, 3, 4])),
    )
    for combiner in range(3):
        operands = [rows, bags, m.ints([4, 2]), weights, table]
        m.op(
            "EMBEDDING_LOOKUP_SPARSE",
            operands,
            F32,
            None,
            "EmbeddingLookupSparseOptions",
            combiner=combiner,
        )
    m.ops("HASHTABLE_LOOKUP", [rows, m.ints([-4, 1, 3, 9]), table], [(F32, None), ("uint8", None)])
    for axis in (-1, 0):
        operands = [bags, m.ints(3), m.input((), F32), m.input((), F32)]
        m.op("ONE_HOT", operands, F32, None, "OneHotOptions", axis=axis)
    m.op("BUCKETIZE", [weights], "int32", None, "BucketizeOptions", boundaries=[1.5, 2, 3.5])
    m.op(
        "REVERSE_SEQUENCE",
        [table, m.fed(np.int32([6, 0, 3, 1]))],
        F32,
        None,
        "ReverseSequenceOptions",
        seqDim=1,
    )
    m.check(reference)


def test_hashing():
    m = TfliteModel()
    operands = [m.input((3, 4), F32), m.input((5, 2), "int32"), m.input((5,), F32)]
    for kind in (1, 2):
        m.op("LSH_PROJECTION", operands, "int32", None, "LSHProjectionOptions", type=kind)
    m.check("CpuRef")


def test_reductions(reference):
    m = TfliteModel()
    x = m.input((5, 7), F32)
    m.op("REDUCE_PROD", [x, m.ints([1])], F32, None, "ReducerOptions", keepDims=True)
    m.op("SUM", [x, m.ints([])], F32, None, "ReducerOptions")
    m.op("MEAN", [m.input((), F32), m.ints([0])], F32, None, "ReducerOptions")
    m.op("CUMSUM", [x, m.ints(0)], F32, None, "CumsumOptions", exclusive=True, reverse=True)
    for kind in ("SUM", "PROD", "MAX", "MIN"):
        operands = [x, m.fed(np.int32([2, -1, 0, 2, 0])), m.ints(4)]
        m.op(f"UNSORTED_SEGMENT_{kind}", operands, F32)
    for function in (1, 2, 3, 4):
        operands = [x, m.input((), F32), *map(m.constant, ([2, 3], [2, 1], [1, 2]))]
        m.op("REDUCE_WINDOW", operands, F32, None, "ReduceWindowOptions", reduceFunction=function)
    m.check(reference)


def test_sizes_that_depend_on_the_data(reference):
    m = TfliteModel()
    ids = m.fed(np.int32([0, 0, 1, 2, 2]))
    m.op("SEGMENT_SUM", [m.input((5, 2), F32), ids], F32)
    m.op("WHERE", [m.input((3, 1, 4), "bool")], "int64")
    results = [("int32", None), ("int64", None)]
    options = {"options": "UniqueOptions", "idxOutType": schema.TensorType.INT64}
    m.ops("UNIQUE", [m.fed(np.int32([7, 2, 7, 7, -1, 2]))], results, **options)
    model = load(m.content(), reference)
    for feeds in (m.feeds, [np.ones_like(feed) * (i > 0) for i, feed in enumerate(m.feeds)]):
        expected = litert_outputs(m.content(), feeds)
        for (name, actual), wanted in zip(model.run(feeds).items(), expected, strict=True):
            assert_close(actual, wanted, name)
    assert model.run([np.zeros_like(feed) for feed in m.feeds])["WHERE_1"].shape == (0, 3)


@pytest.mark.parametrize("dtype", [F32, "uint8", "int8"])
def test_transposed_convolution(reference, dtype):
    m = TfliteModel()
    x = m.input((2, 4, 3, 5), dtype, qparams(dtype, 0.05, 4))
    for size, stride, valid, short in itertools.product((1, 3, 4), (1, 2, 3), (0, 1), (0, 1)):
        weights = m.input((6, size, 2, 5), dtype, qparams(dtype, 0.01))
        bias = m.input((6,), F32) if dtype == F32 else m.input((6,), "int32", (0.0005, 0))
        short *= stride > 1
        height = 3 * stride + size + short if valid else 4 * stride - short
        options = {
            "padding": valid,
            "strideH": stride,
            "strideW": 2,
            "fusedActivationFunction": short,
        }
        operands = [m.ints([2, height, 6, 6]), weights, x, bias]
        m.op(
            "TRANSPOSE_CONV",
            operands,
            dtype,
            qparams(dtype, 0.2),
            "TransposeConvOptions",
            **options,
        )
    m.check(reference)


@pytest.mark.parametrize(("size", "mode"), [(2, 1), (3, 1), (4, 1), (3, 2)])
def test_mediapipe_transposed_convolution(size, mode):
    """Only LiteRT's XNNPACK delegate has this operator, so the builtin one is the measure."""
    ours, builtin = TfliteModel(), TfliteModel()
    for m in (ours, builtin):
        x, weights, bias = (m.input(s, F32) for s in ((1, 4, 5, 3), (2, size, size, 3), (2,)))
    ours.op(
        "Convolution2DTransposeBias", [x, weights, bias], F32, None, struct.pack("<3i", mode, 2, 2)
    )
    (actual,) = load(ours.content(), "CpuRef").run(ours.feeds).values()
    shape = [1, 8, 10, 2] if mode == 1 else [1, 6 + size, 8 + size, 2]
    options = {"padding": mode - 1, "strideH": 2, "strideW": 2}
    operands = [builtin.ints(shape), weights, x, bias]
    builtin.op("TRANSPOSE_CONV", operands, F32, None, "TransposeConvOptions", **options)
    assert_close(actual, *litert_outputs(builtin.content(), builtin.feeds))


def test_volumes_and_products(reference):
    m = TfliteModel()
    x, bias = m.input((2, 4, 5, 6, 3), F32), m.input((4,), F32)
    strides = {
        "options": "Conv3DOptions",
        "strideD": 2,
        "strideH": 1,
        "strideW": 3,
        "dilationHFactor": 2,
    }
    for valid, shape in enumerate(([2, 8, 5, 17, 4], [2, 9, 7, 19, 4])):
        m.op("CONV_3D", [x, m.input((3, 2, 2, 3, 4), F32), bias], F32, padding=valid, **strides)
        operands = [m.ints(shape), m.input((3, 2, 3, 4, 3), F32), x, bias]
        m.op("CONV_3D_TRANSPOSE", operands, F32, padding=valid, **strides)
    a, b = m.input((2, 1, 3, 3), F32), m.input((4, 3, 3), F32)
    for first, second in itertools.product((False, True), repeat=2):
        m.op("BATCH_MATMUL", [a, b], F32, None, "BatchMatMulOptions", adjX=first, adjY=second)
        weights = m.constant(m.feeds[-1][0])
        m.op("BATCH_MATMUL", [a, weights], F32, None, "BatchMatMulOptions", adjX=first, adjY=second)
    m.check(reference)


def test_local_response_normalization(reference):
    """LiteRT's reference kernel leaves out the window's last channel; its usual one has it."""
    m = TfliteModel()
    options = {"radius": 2, "bias": 1.5, "alpha": 0.3, "beta": 0.75}
    image = m.input((1, 2, 3, 7), F32)
    m.op(
        "LOCAL_RESPONSE_NORMALIZATION",
        [image],
        F32,
        None,
        "LocalResponseNormalizationOptions",
        **options,
    )
    usual = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    expected = litert_outputs(m.content(), m.feeds, kernels=usual)
    assert_close(*load(m.content(), reference).run(m.feeds).values(), *expected)


def test_seeded_random_numbers_are_those_of_litert(reference):
    m, seeds = TfliteModel(), {"options": "RandomOptions", "seed": -(2**40) - 5, "seed2": 2**35 + 1}
    for kind in ("RANDOM_UNIFORM", "RANDOM_STANDARD_NORMAL"):
        m.op(kind, [m.ints([3, 5])], F32, **seeds)
    logits = m.fed(np.float32([[0, 1, 2, -np.inf], [np.inf, 3, 1, 2]]))
    m.op("MULTINOMIAL", [logits, m.ints(21)], "int64", **seeds)
    m.check(reference, runs=3)


def test_unseeded_random_numbers_differ_between_loads():
    m = TfliteModel()
    m.op("RANDOM_UNIFORM", [m.ints([1000])], F32, None, "RandomOptions")
    first, second = (next(iter(load(m.content(), "CpuRef").run([]).values())) for _ in range(2))
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.2


def test_non_max_suppression():
    m = TfliteModel()
    boxes, scores = m.fed(m.random.random((30, 4), F32)), m.fed(m.random.random(30, F32))
    overlap, threshold, sigma = (m.constant(n, dtype=F32) for n in (0.3, 0.2, 0.5))
    indices, reals = ("int32", None), (F32, None)
    for limit in (4, 40):
        operands = [boxes, scores, m.ints(limit), overlap, threshold]
        m.ops("NON_MAX_SUPPRESSION_V4", operands, [indices, indices])
        m.ops("NON_MAX_SUPPRESSION_V5", [*operands, sigma], [indices, reals, indices])
    m.check("CpuRef")


@pytest.mark.parametrize("regular", [False, True])
@pytest.mark.parametrize("columns", [3, 4])
def test_detection_post_process(regular, columns):
    m = TfliteModel()
    options = {
        f"{axis}_scale": scale for axis, scale in zip("yxhw", (10.0, 9.0, 5.0, 4.0), strict=True)
    } | {
        "max_detections": 8,
        "max_classes_per_detection": 1,
        "detections_per_class": 3,
        "use_regular_nms": regular,
        "nms_score_threshold": 0.1,
        "nms_iou_threshold": 0.4,
        "num_classes": 3,
    }
    scores, anchors = m.random.random((1, 50, columns), F32), m.random.random((50, 4), F32)
    operands = [m.input((1, 50, 4), F32), m.fed(scores), m.constant(anchors)]
    m.ops("TFLite_Detection_PostProcess", operands, [(F32, None)] * 4, flexbuffers.Dumps(options))
    m.check("CpuRef")
