"""TFLite's recurrent operators against LiteRT, over two runs, so that the states count."""

import itertools

import numpy as np
import pytest

import gpuacc
from gpuacc.runtime.inputs import random_input
from tests.support.cases import assert_close, random_array, relative_l2
from tests.support.machine import exhaustive, load
from tests.support.tflite_models import TfliteModel, litert_outputs

BATCH, STEPS, DEPTH, CELLS = 2, 3, 5, 7
RELU, RELU6, TANH = 1, 3, 4
SEQUENCE_LSTM = "UNIDIRECTIONAL_SEQUENCE_LSTM", "UnidirectionalSequenceLSTMOptions"


def floats(m, *shape):
    return m.constant(random_array(m.random, shape, "float32") / 2)


def weights(m, *shape, dtype="int8", scale=0.01):
    values = np.maximum(random_array(m.random, shape, dtype), -np.iinfo(dtype).max)
    return m.constant(values, (scale * m.random.uniform(0.5, 1), 0))


def gates(make, count=4, coupled=False):
    return [-1 if coupled and not gate else make() for gate in range(count)]


def float_lstm(m, *, coupled=False, peephole=False, units=None, depth=DEPTH, matrix=floats):
    """The 17 weights, and the two states."""
    operands = gates(lambda: matrix(m, CELLS, depth), 4, coupled)
    operands += gates(lambda: matrix(m, CELLS, units or CELLS), 4, coupled)
    operands += gates(lambda: floats(m, CELLS) if peephole else -1, 3, coupled)
    operands += gates(lambda: floats(m, CELLS), 4, coupled)
    operands += [floats(m, units, CELLS), floats(m, units)] if units else [-1, -1]
    return operands, [m.variable((BATCH, n), "float32") for n in (units or CELLS, CELLS)]


def integer_lstm(m, x, kind, *, coupled=False, extras=False, units=None, bits=4, **fields):
    """`extras` are peepholes and layer normalization."""
    output = (0.02, 11) if units else (0.008, -3)
    operands = [x, *gates(lambda: weights(m, CELLS, DEPTH), 4, coupled)]
    operands += gates(lambda: weights(m, CELLS, units or CELLS), 4, coupled)
    # LiteRT's integer peepholes are as long as the output, so they need it as wide as the cell.
    peeps = extras and not units
    operands += gates(
        lambda: weights(m, CELLS, dtype="int16", scale=3e-5) if peeps else -1, 3, coupled
    )
    operands += gates(lambda: weights_of_int32(m, CELLS), 4, coupled)
    operands += [weights(m, units, CELLS), weights_of_int32(m, units)] if units else [-1, -1]
    operands += [m.variable((BATCH, units or CELLS), "int8", output)]
    operands += [m.variable((BATCH, CELLS), "int16", (2.0 ** (bits - 15), 0))]
    operands += gates(
        lambda: weights(m, CELLS, dtype="int16", scale=5e-5) if extras else -1, 4, coupled
    )
    m.op(kind[0], operands, "int8", output, kind[1], fusedActivationFunction=TANH, **fields)
    inner = [m.tensor((0,), "int16", (m.random.uniform(4e-4, 9e-4), 0)) for _ in range(4)]
    m.graph.operators[-1].intermediates = [*inner, m.tensor((0,), "int8", (0.008, -3))]


def narrow_lstm(m, x, cells, units, *, coupled=True, gate_scale=1e-4, **fields):
    """With 8-bit gates."""
    (batch, depth), output = m.graph.tensors[x].shape, (0.002 * cells**0.5, 11)
    operands = [x, *gates(lambda: weights(m, cells, depth), 4, coupled)]
    operands += [*gates(lambda: weights(m, cells, units), 4, coupled), -1, -1, -1]
    operands += gates(lambda: weights_of_int32(m, cells), 4, coupled)
    operands += [weights(m, units, cells), weights_of_int32(m, units)]
    operands += [m.variable((batch, units), "int8", output)]
    operands += [m.variable((batch, cells), "int16", (2**-15, 0))]
    operands += gates(lambda: weights(m, cells, dtype="int16", scale=5e-5), 4, coupled)
    m.op("LSTM", operands, "int8", output, "LSTMOptions", fusedActivationFunction=TANH, **fields)
    m.graph.operators[-1].intermediates = [
        m.tensor((0,), dtype, (scale * m.random.uniform(0.5, 1), zero))
        for _ in range(4)
        for dtype, scale, zero in (
            ("int16", gate_scale, 0),
            ("int8", 0.04, m.random.integers(-20, 20)),
            ("int8", 0.02, m.random.integers(-20, 20)),
        )
    ]


def weights_of_int32(m, count):
    return m.constant(random_array(m.random, (count,), "int32") // 8, (1e-4, 0))


def test_float_lstms(any_backend):
    m = TfliteModel()
    operands, states = float_lstm(m, coupled=True, peephole=True, units=4)
    norms = gates(lambda: floats(m, CELLS), coupled=True)
    inputs = [m.input((BATCH, STEPS, DEPTH), "float32"), *operands, *states, *norms]
    options = {"fusedActivationFunction": TANH, "cellClip": 0.7, "projClip": 0.6}
    m.op(SEQUENCE_LSTM[0], inputs, "float32", None, SEQUENCE_LSTM[1], **options)
    operands, states = float_lstm(m)
    inputs = [m.input((BATCH, DEPTH), "float32"), *operands, *states]
    m.op("LSTM", inputs, "float32", None, "LSTMOptions", fusedActivationFunction=RELU6)
    m.check(any_backend, runs=2)


@pytest.mark.parametrize("time_major", [False, True])
@pytest.mark.parametrize("link", ["none", "parallel", "cross"])
def test_bidirectional_operators(link, time_major):
    # LiteRT reads beyond a batch-major LSTM's state if the outputs are merged.
    m, merge = TfliteModel(), time_major and link != "none"
    shape = (STEPS, BATCH, DEPTH) if time_major else (BATCH, STEPS, DEPTH)
    x, second = m.input(shape, "float32"), -1 if link == "none" else m.input(shape, "float32")
    results = [("float32", None)] * (1 if merge else 2)
    options = {"fusedActivationFunction": TANH, "mergeOutputs": merge, "timeMajor": time_major}

    def auxiliary(count):
        return gates(lambda: floats(m, CELLS, DEPTH) if link == "cross" else -1, count)

    (forward, ahead), (backward, behind) = (float_lstm(m, peephole=p, units=3) for p in (0, 1))
    inputs = [x, *forward, *backward, *ahead, *behind, second, *auxiliary(8)]
    m.ops(
        "BIDIRECTIONAL_SEQUENCE_LSTM",
        inputs,
        results,
        "BidirectionalSequenceLSTMOptions",
        **options,
    )
    if link == "parallel" and not time_major:
        second = x  # Here alone, LiteRT's backward RNN reads the first input by mistake.
    inputs = [x, *rnn_operands(m), *rnn_operands(m), second, *auxiliary(2)]
    m.ops(
        "BIDIRECTIONAL_SEQUENCE_RNN", inputs, results, "BidirectionalSequenceRNNOptions", **options
    )
    m.check("CpuRef", runs=2)


def rnn_operands(m):
    state = m.variable((BATCH, CELLS), "float32")
    return floats(m, CELLS, DEPTH), floats(m, CELLS, CELLS), floats(m, CELLS), state


def test_rnns_and_svdf(any_backend):
    m = TfliteModel()
    x, sequence = m.input((BATCH, DEPTH), "float32"), m.input((STEPS, BATCH, DEPTH), "float32")
    m.op("RNN", [x, *rnn_operands(m)], "float32", None, "RNNOptions", fusedActivationFunction=RELU)
    inputs = [sequence, *rnn_operands(m)]
    m.op(
        "UNIDIRECTIONAL_SEQUENCE_RNN", inputs, "float32", None, "SequenceRNNOptions", timeMajor=True
    )
    inputs = [
        x,
        floats(m, 6, DEPTH),
        floats(m, 6, 3),
        floats(m, 3),
        m.variable((BATCH, 18), "float32"),
    ]
    m.op("SVDF", inputs, "float32", None, "SVDFOptions", rank=2, fusedActivationFunction=TANH)
    inputs = [m.input((BATCH, DEPTH), "int8", (0.03, 9)), weights(m, 6, DEPTH)]
    inputs += [weights(m, 6, 3, dtype="int16", scale=4e-5), weights_of_int32(m, 3)]
    inputs += [m.variable((BATCH, 18), "int16", (0.001, 0))]
    m.op("SVDF", inputs, "int8", (0.09, -20), "SVDFOptions", rank=2, fusedActivationFunction=RELU)
    m.check(any_backend, runs=4)


def test_svdf_sums_wrap_in_32_bits(any_backend):
    m = TfliteModel()
    inputs = [m.input((BATCH, DEPTH), "int8", (0.03, 9)), weights(m, 6, DEPTH)]
    inputs += [weights(m, 6, 3, dtype="int16", scale=4e-5), m.constant(np.full(6, 2**31 - 9, "i4"))]
    inputs += [m.variable((BATCH, 18), "int16", (0.001, 0))]
    m.op("SVDF", inputs, "int8", (0.09, -20), "SVDFOptions", rank=1, fusedActivationFunction=RELU)
    m.check(any_backend)


@pytest.mark.parametrize("bits", [0, 3, 6, *map(exhaustive, (1, 2, 4, 5))])
def test_integer_lstms_are_exact(bits):
    m = TfliteModel(seed=bits)
    x, sequence = (m.input((*shape, DEPTH), "int8", (0.02, 5)) for shape in ([BATCH], [BATCH, 40]))
    for coupled in (False, True):
        for extras in (False, True):
            for units in (None, 4):
                options = {"coupled": coupled, "extras": extras, "units": units, "bits": bits}
                clips = {"cellClip": 0.9 * coupled, "projClip": 0.5 * extras * bool(units)}
                integer_lstm(m, x, ("LSTM", "LSTMOptions"), **options, **clips)
                integer_lstm(m, sequence, SEQUENCE_LSTM, **options, **clips)
    m.check("CpuRef", runs=2)


@pytest.mark.parametrize("seed", range(4))
def test_lstms_with_8_bit_gates_are_exact(seed):
    m = TfliteModel(seed)
    x = m.input((50, DEPTH), "int8", (0.02, 5))
    for cells, gate_scale in itertools.product((1, 2, 7, 64, 700), (1e-5, 2e-4, 0.03)):
        clips = {"cellClip": 0.4 * seed, "projClip": 0.1 * (seed % 2)}
        narrow_lstm(m, x, cells, 9, gate_scale=gate_scale, **clips)
    m.check("CpuRef", runs=5)


@pytest.mark.parametrize("backend", ["GpuAcc", "CpuAcc"])
def test_kernels_of_8_bit_gates_are_exact(backend):
    m = TfliteModel()
    narrow_lstm(m, m.input((40, DEPTH), "int8", (0.02, 5)), 37, 9, cellClip=0.6, projClip=0.9)
    m.check(backend, runs=4)


def test_8_bit_gates_need_a_coupled_input_gate():
    m = TfliteModel()
    narrow_lstm(m, m.input((BATCH, DEPTH), "int8", (0.02, 5)), CELLS, 4, coupled=False)
    with pytest.raises(gpuacc.UnsupportedError, match="coupled input gate"):
        load(m.content(), "CpuRef")


@pytest.mark.parametrize(("steps", "is_looped"), [(STEPS, False), (33, True)])
def test_integer_lstm_kernels_are_exact(steps, is_looped):
    m = TfliteModel()
    x = m.input((steps, BATCH, DEPTH), "int8", (0.02, 5))
    integer_lstm(m, x, SEQUENCE_LSTM, coupled=True, extras=True, timeMajor=True, cellClip=0.9)
    integer_lstm(m, x, SEQUENCE_LSTM, units=4, timeMajor=True, projClip=0.5)
    m.check("GpuAcc", runs=2)
    assert (len(load(m.content(), "GpuAcc").executables) > 1) == is_looped


@pytest.mark.parametrize(
    ("dtype", "scale"),
    [("float32", None), *(("uint8", scale) for scale in (0.05, 3 * 2**-7, 0.011, 2**-7, 0.002))],
)
def test_the_basic_lstm_kernel(dtype, scale, any_backend):
    m, shape = TfliteModel(), (4 * CELLS, DEPTH + CELLS)
    if dtype == "float32":
        narrow = wide = (dtype, None)
        matrix, bias = floats(m, *shape), floats(m, 4 * CELLS)
    else:
        narrow, wide = (dtype, (2**-7, 128)), ("int16", (2**-11, 0))
        matrix = m.constant(random_array(m.random, shape, dtype) // 4, (scale, 30))
        bias = m.constant(random_array(m.random, shape[:1], "int32") // 8, (scale / 128, 0))
    h, cell = (m.variable((BATCH, CELLS), *kind) for kind in (narrow, wide))
    inputs = [m.input((BATCH, DEPTH), *narrow), h, matrix, bias, cell]
    options = {"fusedActivationFunction": TANH, "kernelType": 1}
    m.ops("LSTM", inputs, [narrow, wide, narrow, wide], "LSTMOptions", **options)
    del m.graph.outputs[2:]
    m.check(any_backend, runs=3)


def test_dynamic_range_and_diagonal_weights():
    m = TfliteModel()
    x = m.input((BATCH, STEPS, DEPTH), "float32")
    operands, states = float_lstm(m, matrix=weights)
    diagonal, own_states = float_lstm(m)
    diagonal[4:8] = gates(lambda: floats(m, CELLS))
    for inputs in ([x, *operands, *states], [x, *diagonal, *own_states]):
        options = {
            "fusedActivationFunction": TANH,
            "diagonalRecurrentTensors": inputs[1] == diagonal[0],
        }
        m.op(SEQUENCE_LSTM[0], inputs, "float32", None, SEQUENCE_LSTM[1], **options)
    hybrid, exact = load(m.content(), "CpuRef").run(m.feeds).values()
    expected = litert_outputs(m.content(), m.feeds)
    assert relative_l2(hybrid, expected[0]) < 5e-2
    assert_close(exact, expected[1])


def test_a_gate_without_weights_is_an_error():
    m = TfliteModel()
    operands, states = float_lstm(m)
    operands[6] = -1
    inputs = [m.input((BATCH, DEPTH), "float32"), *operands, *states]
    m.op("LSTM", inputs, "float32", None, "LSTMOptions", fusedActivationFunction=TANH)
    with pytest.raises(gpuacc.ModelError, match=r"LSTM.*lacks its recurrent weights"):
        load(m.content(), "CpuRef")


@pytest.mark.parametrize("name", ["mnist_lstm_float", "mnist_lstm_int8", "keyword_svdf_int8"])
def test_real_models(models, name, any_backend):
    content = (models / f"{name}.tflite").read_bytes()
    model = load(content, any_backend)
    feeds = [random_input(info) for info in model.inputs.values()]
    for runs in (1, 2, 3):
        (actual,), (expected,) = model.run(feeds).values(), litert_outputs(content, feeds, runs)
        assert_close(actual, expected, tolerance=1e-4)
