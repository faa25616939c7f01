"""Data on which a format's own runtime stops raises an `InputError` that names the layer."""

import numpy as np
import pytest

import gpuacc
from gpuacc.compat import Interpreter
from tests.support.cases import assert_close
from tests.support.machine import load
from tests.support.nnapi_models import results_of
from tests.support.onnx_models import OnnxModel, assert_agrees, onnx_runtime_outputs, parsed
from tests.support.tflite_models import TfliteModel, litert_outputs


def reals(*shape):
    return np.arange(1, 1 + np.prod(shape), dtype=np.float32).reshape(shape) / 4


def longs(*values):
    return np.array(values, np.int64)


def ints(*values):
    return np.array(values, np.int32)


def recurrent(gates):
    weights = reals(1, gates, 1)
    return lambda v: [reals(3, 2, 1), weights, weights, None, ints(v, 1)]


def embedded(v):
    return [ints([0, v]), None, reals(3, 2), reals(2, 2), None, reals(2), reals(2)]


# The operator, its attributes, its operands as a function of one value, and the values that are
# valid and invalid.
ONNX = [
    ("Gather", {"axis": 1}, lambda v: [reals(2, 5), longs(0, v)], (4, -5), (5, -6, 2**32)),
    ("GatherElements", {}, lambda v: [reals(3), ints(v)], (2, -3), (3, -4)),
    ("GatherND", {}, lambda v: [reals(5, 2), longs([4, v])], (1, -2), (2, -3)),
    ("GatherND", {"batch_dims": 1}, lambda v: [reals(1, 3), longs([v])], (2,), (3,)),
    ("ScatterND", {}, lambda v: [reals(2, 5), longs([v, 4]), reals(1)], (1, -2), (2, -3)),
    ("ScatterElements", {}, lambda v: [reals(3), longs(v), reals(1)], (2, -3), (3, -4)),
    ("TensorScatter", {}, lambda v: [reals(1, 4, 1), reals(1, 2, 1), longs(v)], (0, 2), (3, -1)),
    ("ReverseSequence", {}, lambda v: [reals(3, 2), longs(v, 1)], (0, 3), (4, -1)),
    ("RNN", {"hidden_size": 1}, recurrent(1), (0, 3), (4, -1)),
    ("GRU", {"hidden_size": 1}, recurrent(3), (3,), (4,)),
    ("LSTM", {"hidden_size": 1}, recurrent(4), (3,), (4,)),
    ("MaxUnpool", {"kernel_shape": [2]}, lambda v: [reals(1, 1, 1), longs([[v]])], (1,), (2, -1)),
    ("RoiAlign", {}, lambda v: [reals(2, 1, 4, 4), reals(1, 4), longs(v)], (1,), (2, -1)),
    (
        "MaxRoiPool",
        {"pooled_shape": [1, 1]},
        lambda v: [reals(2, 1, 4, 4), np.float32([[v, 0, 0, 2, 2]])],
        (1,),
        (2, -1),
    ),
    (
        "RotaryEmbedding",
        {},
        lambda v: [reals(1, 1, 2, 2), reals(3, 1), reals(3, 1), longs([0, v])],
        (2,),
        (3, -1),
    ),
    ("Attention", {}, lambda v: [*[reals(1, 1, 2, 2)] * 3, *[None] * 3, longs(v)], (2,), (3, -1)),
    ("EmbedLayerNormalization", {}, embedded, (2,), (3, -1)),
    ("Div", {}, lambda v: [longs(7, 8), longs(2, v)], (-3,), (0,)),
    ("Div", {}, lambda v: [np.uint8([7, 8]), np.uint8([v])], (3,), (0,)),
    ("Mod", {}, lambda v: [ints(7, 8), ints(2, v)], (-3,), (0,)),
    ("Range", {}, lambda v: [np.array(n) for n in (0, 4, v)], (2,), (0,)),
    ("Reshape", {}, lambda v: [reals(4), longs(v, 2)], (2,), (3,)),
]


@pytest.mark.parametrize(("kind", "attributes", "operands", "valid", "invalid"), ONNX)
def test_onnx(reference, kind, attributes, operands, valid, invalid):
    m, first = OnnxModel(opset=21 if "Roi" in kind else 24), operands(valid[0])
    names = ["" if x is None else m.fed(x) for x in first]
    is_contrib = kind == "EmbedLayerNormalization"
    m.case(kind, *names, dtype="float32" if is_contrib else first[0].dtype, **attributes)
    if is_contrib:
        m.graph.node[0].domain = "com.microsoft"
        m.graph.node[0].output.append("counts")

    def feeds(value):
        return {name: x for name, x in zip(names, operands(value), strict=True) if name}

    model = assert_agrees(m.content(), reference, *map(feeds, valid))
    for value in invalid:
        with pytest.raises(Exception, match="while running"):
            onnx_runtime_outputs(m.content(), feeds(value))
        with pytest.raises(gpuacc.InputError, match=f"layer '{kind}_0'"):
            model.run(feeds(value))


def quantized(v):
    return np.int8([9, v])


TFLITE = [
    ("GATHER", {"options": "GatherOptions"}, lambda v: [reals(3), ints(v)], (0, 2), (3, -1)),
    ("GATHER_ND", {}, lambda v: [reals(3, 2), ints([v, 1])], (0, 2), (3, -1)),
    ("EMBEDDING_LOOKUP", {}, lambda v: [ints(v), reals(3, 2)], (2,), (3, -1)),
    (
        "EMBEDDING_LOOKUP_SPARSE",
        {"options": "EmbeddingLookupSparseOptions"},
        lambda v: [ints(v), ints([0, 0]), ints(2, 2), reals(1), reals(3, 1)],
        (2,),
        (3, -1),
    ),
    ("SCATTER_ND", {}, lambda v: [ints([v]), reals(1), ints(3)], (2,), (3, -1)),
    (
        "SPARSE_TO_DENSE",
        {"options": "SparseToDenseOptions"},
        lambda v: [ints(v), ints(3), reals(1), np.zeros((), np.float32)],
        (2,),
        (3, -1),
    ),
    ("UNSORTED_SEGMENT_SUM", {}, lambda v: [reals(2), ints(0, v), ints(3)], (2, -7), (3,)),
    ("SEGMENT_SUM", {}, lambda v: [reals(3), ints(0, 1, v)], (1, 2), (0, 3)),
    ("SEGMENT_SUM", {}, lambda v: [reals(2), ints(v, v)], (0,), (1, -1)),
    (
        "REVERSE_SEQUENCE",
        {"options": "ReverseSequenceOptions", "seqDim": 1},
        lambda v: [reals(2, 3), ints(v, 1)],
        (3, -1),
        (4,),
    ),
    ("DIV", {"options": "DivOptions"}, lambda v: [ints(7, 8), ints(2, v)], (-3,), (0,)),
    ("DIV", {"options": "DivOptions"}, lambda v: [quantized(9), quantized(v)], (0,), (3,)),
    ("FLOOR_DIV", {}, lambda v: [reals(2), np.float32([2, v])], (-3,), (0,)),
    ("FLOOR_MOD", {}, lambda v: [ints(7, 8), ints(2, v)], (-3,), (0,)),
    ("POW", {}, lambda v: [ints(2), ints(v)], (0,), (-1,)),
    ("SQRT", {}, lambda v: [quantized(v)], (3,), (2,)),
    ("RSQRT", {}, lambda v: [quantized(v)], (3,), (2,)),
    ("RANGE", {}, lambda v: [np.array(n, np.int32) for n in (0, 4, v)], (2,), (0, -1)),
]


@pytest.mark.parametrize(("kind", "options", "operands", "valid", "invalid"), TFLITE)
def test_tflite(reference, kind, options, operands, valid, invalid):
    m, first = TfliteModel(), operands(valid[0])
    dtype = np.float32 if any(x.dtype.kind == "f" for x in first) else first[0].dtype
    qparams = (0.1, 3) if dtype == np.int8 else None
    m.op(kind, [m.fed(x, qparams) for x in first], dtype, qparams, **options)
    model = load(m.content(), reference)
    for value in invalid:
        with pytest.raises(RuntimeError, match="failed to invoke"):
            litert_outputs(m.content(), operands(value))
        with pytest.raises(gpuacc.InputError, match=f"layer '{kind}_0'"):
            model.run(operands(value))
    for value in valid:
        (result,) = model.run(operands(value)).values()
        assert_close(result, *litert_outputs(m.content(), operands(value)))


def region(box=(0, 0, 8, 6), image=0):
    return [reals(1, 3, 4, 1), np.float32([box]), ints(image), 1, 1, 2.0, 2.0, False]


@pytest.mark.parametrize(
    ("kind", "operands", "problem"),
    [
        ("GATHER", [reals(3), 0, ints(3)], "an index"),
        ("GATHER", [reals(3), 0, ints(-1)], "an index"),
        ("EMBEDDING_LOOKUP", [ints(3), reals(3, 2)], "an index"),
        ("ROI_POOLING", region(image=1), "an image's index"),
        ("ROI_POOLING", region((0, 0, 8.5, 6)), "off its image"),
        ("ROI_POOLING", region((0, 0, 8, 6.5)), "off its image"),
        ("ROI_POOLING", region((-0.5, 0, 8, 6)), "off its image"),
        ("ROI_POOLING", region((0, 3, 8, 2)), "turned over"),
    ],
)
def test_nnapi(reference, kind, operands, problem):
    with pytest.raises(gpuacc.InputError, match=f"layer '0 {kind}'.*{problem}"):
        results_of(reference, kind, *operands, outputs=["float32"])


def test_an_nnapi_region_may_be_its_whole_image(reference):
    assert results_of(reference, "ROI_POOLING", *region())[0].item() == 3


def test_the_range_follows_a_table_whose_size_changes(any_backend):
    graph = "(float[n] table, int64[1] i) => (float[1] y) { y = Gather(table, i) }"
    model = load(parsed(graph), any_backend)
    for size in (9, 5, 7, 3):
        assert model.run([reals(size), longs(size - 1)])["y"] == size / 4
        with pytest.raises(gpuacc.InputError, match="out of range"):
            model.run([reals(size), longs(size)])


def test_an_invalid_constant_stops_only_the_runs_that_reach_it(reference):
    model = load(
        parsed("""(bool c, float[2] x) => (float y) <int64 past = {2}, int64 last = {1}> {
            y = If(c) <then_branch = a () => (float u) { u = Gather(x, past) },
                       else_branch = b () => (float v) { v = Gather(x, last) }>
        }"""),
        reference,
    )
    with pytest.raises(gpuacc.InputError, match=r"out of range \[-2, 1\]"):
        model.run([np.array(True), reals(2)])
    assert model.run([np.array(False), reals(2)])["y"] == 0.5


def test_a_refused_run_leaves_the_state(any_backend):
    m = TfliteModel()
    picked = m.op("EMBEDDING_LOOKUP", [m.fed(ints(0)), m.constant(reals(3, 2))], "float32")
    weights = [m.constant(reals(2, 2)), m.constant(reals(2, 2)), m.constant(reals(2))]
    m.op("RNN", [picked, *weights, m.variable((1, 2), "float32")], "float32", None, "RNNOptions")
    model, undisturbed = (load(m.content(), any_backend) for _ in range(2))
    for token in (1, 2):
        with pytest.raises(gpuacc.InputError):
            model.run(ints(3))
        np.testing.assert_equal(model.run(ints(token)), undisturbed.run(ints(token)))


def test_the_interpreter_raises_what_litert_does():
    m = TfliteModel()
    m.op("EMBEDDING_LOOKUP", [tokens := m.fed(ints(0)), m.constant(reals(3, 2))], "float32")
    interpreter = Interpreter(model_content=m.content(), backends=["CpuRef"])
    interpreter.allocate_tensors()
    interpreter.set_tensor(tokens, ints(3))
    with pytest.raises(RuntimeError, match="out of range"):
        interpreter.invoke()


@pytest.mark.parametrize("axis", [{"axis": 0}, {}])
def test_compress_ignores_the_rest_of_a_long_condition(reference, axis):
    m = OnnxModel()
    m.case("Compress", m.input(3, 1), m.fed(np.array([1, 0, 1, 1, 1], bool)), **axis)
    m.check(reference)
