"""A symbolic size may be 1 or 0, where it is computed from other sizes."""

import numpy as np
import pytest

from gpuacc.layers import Rnn
from tests.support.cases import Cases
from tests.support.machine import exhaustive
from tests.support.onnx_models import OnnxModel, assert_agrees, declared, parsed
from tests.support.sweeps import ResizableNetwork, sweep

MASKED_ATTENTION = """
(float[b,4,t,8] q, float[b,4,p,8] past, float[b,n] mask) => (float[b,4,t,8] y)
<int64[2] middle = {%s}> {
    k = Concat<axis=2>(past, q)
    batch = Shape<end=1>(q)
    keys = Shape<start=2, end=3>(k)
    shape = Concat<axis=0>(batch, middle, keys)
    bias = Reshape(mask, shape)
    transposed = Transpose<perm=[0,1,3,2]>(k)
    scores = MatMul(q, transposed)
    masked = Add(scores, bias)
    weights = Softmax(masked)
    y = MatMul(weights, k)
}"""


@pytest.mark.parametrize(
    ("middle", "queries"),
    [("-1, 1", 1), *(exhaustive(*row) for row in (("-1, 1", 9), ("1, -1", 2), ("1, -1", 9)))],
)
def test_a_mask_repeats_along_an_axis_that_is_computed_to_be_one(backend, middle, queries):
    random = np.random.default_rng(0)

    def feeds(past):
        return {
            "q": random.standard_normal((2, 4, queries, 8), np.float32) / 3,
            "past": random.standard_normal((2, 4, past, 8), np.float32) / 3,
            "mask": random.choice(np.float32([0, -1e4]), (2, past + queries), p=(0.7, 0.3)),
        }

    assert_agrees(parsed(MASKED_ATTENTION % middle), backend, *map(feeds, (10, 11, 13)))


def test_an_axis_is_empty_at_the_second_shape(backend):
    content = parsed("""(float[a,b,c] x) => (float total, float[a,b] dots, float[a,b,b] product) {
        total = ReduceSum<keepdims=0>(x)
        dots = Einsum<equation="bij,bij->bi">(x, x)
        transposed = Transpose<perm=[0,2,1]>(x)
        product = MatMul(x, transposed)
    }""")
    shapes = (0, 0, 0), (2, 16, 0), (0, 11, 3), (3, 11, 0)
    assert_agrees(content, backend, *({"x": np.ones(shape, np.float32)} for shape in shapes))


def test_a_kernel_reads_a_constant_that_is_reshaped_to_symbolic_sizes(backend):
    content = parsed("""(float[n,m] x) => (float[n,n] y, float[m,n] matrix)
    <float[12] table = {1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12}, int64[2] order = {1, 0}> {
        shape = Shape(x)
        transposed = Gather(shape, order)
        matrix = Reshape(table, transposed)
        y = MatMul(x, matrix)
    }""")
    random = np.random.default_rng(0)
    runs = ({"x": random.random(shape, np.float32)} for shape in ((3, 4), (2, 6), (4, 3)))
    assert_agrees(content, backend, *runs)


def test_a_recurrent_layer_whose_first_state_fixes_the_batch(backend):
    """No kernel loops over float64, so its steps become a loop that carries the state."""
    t = Cases()
    shapes = (2, 5), (5, 3), (5, 5), (5,)
    t.case(Rnn(), t.input((4, 2, 3), "float64"), *(t.constant(s, "float64") for s in shapes))
    assert sweep(ResizableNetwork(t.net), t.feeds, backend, "open", ["near"])


@pytest.mark.parametrize("scale", [(1, 4), (3, 1), (4,), (1,)])
def test_a_layer_normalization_that_gives_its_mean_broadcasts_its_scale(scale):
    m = OnnxModel()
    m.case("LayerNormalization", m.input(2, 3, 4), m.input(*scale), m.input(3, 1), axis=1)
    m.graph.node[-1].output.append("mean")
    m.graph.output.append(declared("mean", "float32", None))
    m.check("CpuRef")


def test_a_cache_is_given_no_new_rows():
    m = OnnxModel(opset=24)
    m.case("TensorScatter", m.input(2, 1, 4, 5), m.input(2, 1, 0, 5), m.fed(np.int64([1, 2])))
    m.check("CpuRef")
