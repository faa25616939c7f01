"""Calls are inlined, up to a limit that is checked before the work. Loops are not unrolled."""

import numpy as np
import pytest
from onnx import helper

from gpuacc import GpuAccError, InputError, Network, UnsupportedError, nnapi
from gpuacc.frontends import open_model
from gpuacc.frontends.onnx import file
from gpuacc.frontends.tflite.file import StoredOperator
from gpuacc.graph import limits
from gpuacc.module import control
from tests.support.machine import load
from tests.support.onnx_models import OnnxModel, parsed
from tests.support.tflite_models import TfliteModel


@pytest.fixture
def layers(monkeypatch):
    """Those that were translated."""
    added, add_node = [], Network.add_node

    def counted(network, layer, *rest, **named):
        added.append(layer)
        return add_node(network, layer, *rest, **named)

    monkeypatch.setattr(Network, "add_node", counted)
    return added


def translated(content):
    source = open_model(content)
    values = {name: np.ones(info.shape, info.dtype) for name, info in source.inputs.items()}
    return source.build(source.usual_shapes, values)


def run(content):
    model = load(content, "CpuRef")
    return model.run([np.ones(info.shape, info.dtype) for info in model.inputs.values()])


def loop(trips, work, level="", going="Identity(c@)"):
    """`work` makes b from a, and the loop makes y from x. An inner loop has another `level`."""
    result, start = ("b", "a") if level else ("y", "x")
    text = f"""{result} = Loop({trips}, , {start}) <body = body@
        (int64 i@, bool c@, float[2] a@) => (bool d@, float[2] b@) {{ d@ = {going}  {work} }}>"""
    return text.replace("@", level)


def onnx_model(work, functions="", **counts):
    constants = " ".join(f"{name} = Constant<value_int = {n}>()" for name, n in counts.items())
    return parsed(f"(float[2] x, bool flag) => (float[2] y) {{ {constants} {work} }} {functions}")


def nested_loops(n):
    return onnx_model(loop("n", loop("n", "b1 = Neg(a1)", "1")), n=n)


def nested_conditions(n):
    return onnx_model(loop("", loop("", "b1 = Neg(a1)", "1", "Less(i1, n)"), "", "Less(i, n)"), n=n)


def nested_scans(n):
    return parsed(f"""(float[2] x, float[{n}, {n}, 2] rows) => (float[2] y) {{
        y = Scan(x, rows) <num_scan_inputs = 1, body = outer (a, row) => (b) {{
            b = Scan(a, row) <num_scan_inputs = 1, body = inner (s, e) => (t) {{ t = Add(s, e) }}>
        }}> }}""")


def doubling(depth):
    heading = '<domain: "own", opset_import: ["": 21, "own": 1]>'
    calls = ["Neg", *(f"own.F{level}" for level in range(depth))]
    return " ".join(
        f"{heading} F{level} (x) => (y) {{ t = {call}(x)  y = {call}(t) }}"
        for level, call in enumerate(calls)
    )


def doubling_functions(n):
    return onnx_model(f"y = own.F{n}(x)", doubling(n))


def branch_on_the_data(n, other="Neg"):
    sides = f"then_branch = a () => (p) {{ p = own.F{n}(x) }}, "
    sides += f"else_branch = b () => (q) {{ q = {other}(x) }}"
    return onnx_model(f"y = If(flag) <{sides}>", doubling(n))


def counts_from_shapes(n):
    count = "shape = Shape(a)  half = Squeeze(shape)  m = Mul(half, quarter)"
    return onnx_model(loop("n", count + " " + loop("m", "b1 = Neg(a1)", "1")), n=n, quarter=5)


def add_while(m, x, n, work):
    condition, body = m.subgraph(), m.subgraph()
    turn, _ = condition.input((), "int32"), condition.input((2,), "float32")
    condition.op("LESS", [turn, condition.ints(n)], "bool")
    turn, carried = body.input((), "int32"), body.input((2,), "float32")
    following = body.op("ADD", [turn, body.ints(1)], "int32", None, "AddOptions")
    body.graph.outputs = [following, work(body, carried)]
    graphs = {"condSubgraphIndex": condition.number, "bodySubgraphIndex": body.number}
    results = [("int32", None), ("float32", None)]
    return m.ops("WHILE", [m.ints(0), x], results, "WhileOptions", **graphs)[1]


def negated(m, x):
    return m.op("NEG", [x], "float32")


def nested_whiles(n):
    m = TfliteModel()
    add_while(m, m.input((2,), "float32"), n, lambda body, x: add_while(body, x, n, negated))
    return m.content()


def doubling_subgraphs(n):
    m = graph = TfliteModel()
    for _ in range(n):
        inner, x = m.subgraph(), graph.input((2,), "float32")
        callee = {"decompositionSubgraphIndex": inner.number}
        for _ in range(2):
            x = graph.op(
                "STABLEHLO_COMPOSITE", [x], "float32", None, "StableHLOCompositeOptions", **callee
            )
        graph.graph.outputs, graph = [x], inner
    negated(graph, graph.input((2,), "float32"))
    return m.content()


@pytest.mark.parametrize("model", [doubling_functions, doubling_subgraphs])
def test_the_refusal_comes_before_the_work(layers, model):
    with pytest.raises(UnsupportedError, match="250,000 layers"):
        translated(model(30))
    assert not layers


@pytest.mark.parametrize("model", [doubling_functions, doubling_subgraphs, nested_loops])
@pytest.mark.parametrize("counted", ["steps", "operators"])
def test_a_model_at_a_limit_is_not_refused(monkeypatch, model, counted):
    content = model(5)
    tally = translated(content).tally
    monkeypatch.setattr(limits, f"MOST_{counted.upper()}", getattr(tally, counted))
    assert translated(content).tally == tally
    monkeypatch.setattr(limits, f"MOST_{counted.upper()}", getattr(tally, counted) - 1)
    with pytest.raises(UnsupportedError, match="expands to over"):
        translated(content)


@pytest.mark.parametrize("model", [nested_loops, nested_scans, nested_whiles])
def test_a_loop_may_take_every_iteration(monkeypatch, model):
    monkeypatch.setattr(control, "MOST_ITERATIONS", 4)
    assert run(model(4))
    with pytest.raises(InputError, match="more than 4 iterations"):
        run(model(5))


def test_a_branch_that_is_too_long_matters_only_if_it_is_taken():
    model = load(branch_on_the_data(40), "CpuRef")
    assert model.run([np.ones(2, np.float32), False])["y"].tolist() == [-1, -1]
    with pytest.raises(UnsupportedError, match="250,000 layers"):
        model.run([np.ones(2, np.float32), True])


@pytest.mark.parametrize("model", [nested_loops, nested_scans, branch_on_the_data, nested_whiles])
def test_damaged_loops_give_a_model_or_an_error(monkeypatch, model):
    monkeypatch.setattr(limits, "MOST_STEPS", 200)
    monkeypatch.setattr(control, "MOST_ITERATIONS", 100)
    content, refused = model(2), 0
    for position in range(0, len(content), 1 + len(content) // 600):
        damaged = bytearray(content)
        damaged[position] ^= 0x41
        try:
            translated(bytes(damaged))
        except GpuAccError:
            refused += 1
    assert refused > 20


def test_a_long_file_is_refused_before_its_operators_are_read(monkeypatch):
    monkeypatch.setattr(limits, "MOST_STEPS", 100)
    onnx, tflite, android = OnnxModel(), TfliteModel(), nnapi.Model()
    x, y = onnx.input(2), tflite.input((2,), "float32")
    operands = [android.add_operand("TENSOR_FLOAT32", [2]) for _ in range(102)]
    for position in range(101):
        onnx.graph.node.append(helper.make_node("Neg", [x], [x := f"t{position}"]))
        y = negated(tflite, y)
        android.add_operation("NEG", [operands[position]], [operands[position + 1]])
    onnx.case("Neg", x)
    android.identify_inputs_and_outputs(operands[:1], operands[-1:])
    for reader in (file.Node, StoredOperator):
        monkeypatch.setattr(reader, "__init__", lambda *_: pytest.fail("an operator was read"))
    for content in (onnx.content(), tflite.content()):
        with pytest.raises(UnsupportedError, match="over 100 layers"):
            open_model(content)
    with pytest.raises(UnsupportedError, match="over 100 layers"):
        android.finish()
